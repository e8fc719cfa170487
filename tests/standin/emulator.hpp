// Enough of CUDA to run gpureg's kernels under g++. Blocks run one after another; within a block
// each thread is a fiber that runs until it meets a barrier or returns.
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define IF_ASAN(...) __VA_ARGS__
#else
#define IF_ASAN(...)
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define IF_TSAN(...) __VA_ARGS__
#else
#define IF_TSAN(...)
#endif

// The sanitizers follow swapcontext, but it makes a system call. Without them, fibers are kept and jump.
constexpr bool SANITIZED = IF_ASAN(true ||) IF_TSAN(true ||) false;

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ thread_local  // one copy for all fibers, and legal after `extern`
#define UNCHECKED __attribute__((no_sanitize("thread"), noinline))

using std::max;
using std::min;

struct float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct Dimensions { unsigned x, y; };
static Dimensions blockIdx, gridDim;
constexpr unsigned SHARED_WORDS = 48 * 256;
alignas(16) thread_local unsigned dynamic_shared[SHARED_WORDS];

namespace emulator {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 1 << 16;
struct Fiber { ucontext_t context; jmp_buf resume; bool started, waiting; void* sanitizer; };

static Fiber fibers[MAX_THREADS], scheduler;
static char* stacks;
static unsigned current, phase;
static bool direct, diverged;
static char arrivals[2];  // only their addresses matter: ThreadSanitizer orders accesses by them
static void (*kernel)();
static void** arguments;

UNCHECKED static Dimensions thread_index() { return {current, 0}; }

UNCHECKED static void swap(Fiber& from, Fiber& to) {
  IF_TSAN(__tsan_switch_to_fiber(to.sanitizer, __tsan_switch_to_fiber_no_sync));
  if (SANITIZED) return void(swapcontext(&from.context, &to.context));
  if (_setjmp(from.resume)) return;
  from.started = true;
  to.started ? _longjmp(to.resume, 1) : void(setcontext(&to.context));
}

// Hands over to the scheduler. What every fiber did before is ordered before what any does after.
UNCHECKED static void pause(bool at_barrier) {
  fibers[current].waiting = at_barrier;
  IF_TSAN(char* arrival = &arrivals[phase % 2]; __tsan_release(arrival));
  swap(fibers[current], scheduler);
  IF_TSAN(__tsan_acquire(arrival));
}

UNCHECKED static void barrier() { direct ? void(diverged = true) : pause(true); }

UNCHECKED static void run_fiber() {
  IF_TSAN(__tsan_acquire(&scheduler));
  for (;;) {
    kernel();
    pause(false);
  }
}

UNCHECKED static void run_block(unsigned threads) {
  for (unsigned t = 0; t < threads; ++t) {
    if (fibers[t].started && !fibers[t].waiting) continue;
    fibers[t].started = false;
    getcontext(&fibers[t].context);
    fibers[t].context.uc_stack = {stacks + t * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&fibers[t].context, run_fiber, 0);
    IF_TSAN(fibers[t].sanitizer = __tsan_create_fiber(0));
  }
  IF_TSAN(scheduler.sanitizer = __tsan_get_current_fiber(); __tsan_release(&scheduler));
  for (unsigned waiting = threads; waiting == threads; ++phase) {
    waiting = 0;
    for (current = 0; current < threads; ++current) {
      swap(scheduler, fibers[current]);
      waiting += fibers[current].waiting;
    }
    diverged |= waiting != 0 && waiting != threads;
  }
  IF_TSAN(__tsan_acquire(&arrivals[(phase - 1) % 2]));
  IF_TSAN(for (unsigned t = 0; t < threads; ++t) __tsan_destroy_fiber(fibers[t].sanitizer));
}

// Returns false if some threads of a block reached a barrier that others did not.
UNCHECKED static bool launch(Dimensions grid, unsigned threads, unsigned shared_bytes, bool barriers) {
  if (!stacks) stacks = (char*)malloc(MAX_THREADS * STACK_BYTES);
  gridDim = grid;
  direct = !barriers;
  diverged = false;
  IF_ASAN(ASAN_UNPOISON_MEMORY_REGION(dynamic_shared, sizeof dynamic_shared));
  IF_ASAN(ASAN_POISON_MEMORY_REGION((char*)dynamic_shared + shared_bytes, sizeof dynamic_shared - shared_bytes));
  for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) {
      memset(dynamic_shared, 0xA5, shared_bytes);  // a card does not clear it either
      if (barriers) run_block(threads);
      else for (current = 0; current < threads; ++current) kernel();
    }
  return !diverged;
}

// A parameter's type as NumPy spells it, with a star for a pointer. A struct is a row of a table.
template <class T>
std::string spelling() {
  if constexpr (std::is_pointer_v<T>) return "*" + spelling<std::remove_cv_t<std::remove_pointer_t<T>>>();
  else if constexpr (std::is_same_v<T, bool>) return "b1";
  else if constexpr (std::is_same_v<T, float2>) return "c8";
  else if constexpr (std::is_class_v<T>) return "row" + std::to_string(sizeof(T));
  else return (std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u") + std::to_string(sizeof(T));
}

template <class... Parameters>
struct Signature {
  static const char* text() {
    static const std::string joined = ((spelling<Parameters>() + " ") + ...);
    return joined.c_str();
  }
  template <size_t... I>
  static void call(void (*function)(Parameters...), std::index_sequence<I...>) {
    function(*(Parameters*)arguments[I]...);
  }
  static void call(void (*function)(Parameters...)) { call(function, std::index_sequence_for<Parameters...>{}); }
};

template <class... Parameters>
Signature<Parameters...> signature_of(void (*)(Parameters...)) { return {}; }

}  // namespace emulator

#define threadIdx (emulator::thread_index())
inline void __syncthreads() { emulator::barrier(); }
inline unsigned atomicAdd(unsigned* to, unsigned n) { return __atomic_fetch_add(to, n, __ATOMIC_RELAXED); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float4 __ldg(const float4* address) { return *address; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

#define EXPORT(name)                                                                               \
  extern "C" const char* name##_signature() { return emulator::signature_of(name).text(); }        \
  extern "C" int name##_launch(unsigned x, unsigned y, unsigned threads, unsigned shared_bytes,    \
                               int barriers, void** arguments) {                                   \
    emulator::arguments = arguments;                                                               \
    emulator::kernel = [] { emulator::signature_of(name).call(name); };                            \
    return emulator::launch({x, y}, threads, shared_bytes, barriers);                              \
  }
