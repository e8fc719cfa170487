// What all kernels share. The host defines THREADS.
// NaN marks a missing value. Axes are in the order x, y[, z]. In a launch over a batch, blockIdx.x
// names the image, and gridDim.y blocks share its pixels.

// A row of ImageBatch.table: contiguous floats, indexed channel, z, y, x.
struct Image {
  float* values;
  long long size[3];

  __device__ unsigned pixels() const { return size[0] * size[1] * size[2]; }
};

struct Point {
  int at[3];

  __device__ Point(unsigned index, const long long (&size)[3]) {
    const unsigned line = index / (unsigned)size[0];
    at[0] = index - line * (unsigned)size[0];
    at[2] = line / (unsigned)size[1];
    at[1] = line - at[2] * (unsigned)size[1];
  }
};

#define FOR_EACH(i, count) \
  for (unsigned i = blockIdx.y * THREADS + threadIdx.x; i < (count); i += gridDim.y * THREADS)

__device__ inline float missing() { return __int_as_float(0x7fc00000); }

// Sums of floats are split over as many blocks as their length alone calls for, so that their bits
// do not depend on what shares the launch.
__device__ inline unsigned slices_of(unsigned length) { return min(length / SLICE_LENGTH + 1, MOST_SLICES); }

// Adds each thread's terms over the block, in a fixed order, into the block's own row of `sums`.
// There are gridDim.y rows for each blockIdx.x, so no float is added atomically.
template <int TERMS>
__device__ inline void write_totals(const float (&own)[TERMS], double* sums) {
  constexpr int LANES = TERMS <= THREADS / 16 ? 16 : 1;  // threads that share the sum of one term
  __shared__ float parts[TERMS][THREADS + 1];            // padded against bank conflicts
  __shared__ double lanes[TERMS][LANES];
#pragma unroll
  for (int term = 0; term < TERMS; ++term) parts[term][threadIdx.x] = own[term];
  __syncthreads();
  for (int task = threadIdx.x; task < TERMS * LANES; task += THREADS) {
    double total = 0;
    for (int i = task % LANES; i < THREADS; i += LANES) total += parts[task / LANES][i];
    lanes[task / LANES][task % LANES] = total;
  }
  __syncthreads();
  for (int term = threadIdx.x; term < TERMS; term += THREADS) {
    double total = 0;
    for (int lane = 0; lane < LANES; ++lane) total += lanes[term][lane];
    sums[((long long)blockIdx.x * gridDim.y + blockIdx.y) * TERMS + term] = total;
  }
}

// True for a block that has no slice of a sum of this length. Its row of `sums` is then zero.
template <int TERMS>
__device__ inline bool is_spare(unsigned length, double* sums) {
  if (blockIdx.y < slices_of(length)) return false;
  for (int term = threadIdx.x; term < TERMS; term += THREADS)
    sums[((long long)blockIdx.x * gridDim.y + blockIdx.y) * TERMS + term] = 0;
  return true;
}

#define FOR_SLICE(i, count)                                                                \
  for (unsigned i = blockIdx.y * THREADS + threadIdx.x, stride_ = slices_of(count) * THREADS; \
       i < (count); i += stride_)
