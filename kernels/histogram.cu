// Joint histograms of a population, reduced to sums. Follows sampling.cuh.
// The host defines NUDGE and INTERPOLATION.
// Counts are integers and floats are added in a fixed order, so the result has the same bits
// however the samples are split.

enum { NEAREST, LINEAR, PARTIAL_VOLUME };
constexpr int SUMS = 5;  // samples; c log c of the joint and of both marginals; the Renyi sum
constexpr int MAX_BINS = 256;

extern __shared__ unsigned dynamic_shared[];

__device__ inline int bin_of(float value, int bins) {
  return (int)fminf(value * bins + NUDGE * bins, bins - 1.0f);
}

// Adds to a histogram. An even background sends most samples to one bin, so a run goes in at once.
struct Tally {
  unsigned* joint;
  int bin;
  unsigned run;

  __device__ void flush() {
    if (run) atomicAdd(&joint[bin], run);
    run = 0;
  }
  __device__ void add(int to, unsigned weight) {
    if (to != bin) flush();
    bin = to;
    run += weight;
  }
};

// Counts this block's share of the samples. With partial volumes, a sample's weights add to `unit`.
__device__ inline void count(const Candidate& candidate, const float* __restrict__ points,
                             const float* __restrict__ fixed, const float* __restrict__ moving,
                             int channels, int samples, int bins, float unit, unsigned* joint) {
  points = pinned(points + (long long)candidate.pair * DIM * samples);
  fixed = pinned(fixed + (long long)candidate.pair * channels * samples);
  moving = pinned(moving + (long long)candidate.pair * channels * candidate.pixels());
  Tally tally{joint, 0, 0};
  for (unsigned i = blockIdx.y * THREADS + threadIdx.x; i < samples; i += gridDim.y * THREADS) {
    Cell cell;
    if (!candidate.locate<INTERPOLATION == NEAREST>(points, samples, i, cell)) continue;
    const float a = __ldg(fixed + i), b = interpolate<INTERPOLATION == NEAREST ? 0 : DIM>(moving, cell, cell.first);
    if (isnan(a + b)) continue;
    const int row = bin_of(a, bins) * bins;
    if constexpr (INTERPOLATION == PARTIAL_VOLUME) {
#pragma unroll
      for (int corner = 0; corner < 1 << DIM; ++corner) {
        float weight = unit;
        unsigned at = cell.first;
#pragma unroll
        for (int k = 0; k < DIM; ++k) {
          weight *= corner >> k & 1 ? cell.fraction[k] : 1.0f - cell.fraction[k];
          at += corner >> k & 1 ? cell.step[k] : 0;
        }
        tally.add(row + bin_of(__ldg(moving + at), bins), (unsigned)(weight + 0.5f));
      }
    } else {
      tally.add(row + bin_of(b, bins), 1);
    }
  }
  tally.flush();
}

__device__ inline double c_log_c(unsigned c) { return c > 1 ? c * log((double)c) : 0.0; }

// The whole block reduces one finished histogram.
__device__ inline void reduce(const unsigned* joint, int bins, double alpha, double* sums) {
  __shared__ unsigned across[MAX_BINS], down[MAX_BINS];
  __shared__ double parts[SUMS - 1][THREADS + 1];  // padded against bank conflicts
  const int t = threadIdx.x;
  for (int a = t; a < bins; a += THREADS) {
    unsigned row = 0, column = 0;
    for (int b = 0; b < bins; ++b) {
      row += joint[a * bins + (a + b) % bins];  // each thread starts at another bank
      column += joint[b * bins + a];
    }
    across[a] = row;
    down[a] = column;
  }
  __syncthreads();
  unsigned samples = 0;
  for (int a = 0; a < bins; ++a) samples += across[a];
  double of_joint = 0, of_fixed = 0, of_moving = 0, power = 0;
  for (int i = t; i < bins * bins; i += THREADS) {
    const unsigned c = joint[i];
    of_joint += c_log_c(c);
    if (c && alpha != 1.0) {
      const double ratio = (double)c * samples / ((double)across[i / bins] * down[i % bins]);
      power += c * expm1((alpha - 1.0) * log(ratio));
    }
  }
  for (int a = t; a < bins; a += THREADS) {
    of_fixed += c_log_c(across[a]);
    of_moving += c_log_c(down[a]);
  }
  parts[0][t] = of_joint;
  parts[1][t] = of_fixed;
  parts[2][t] = of_moving;
  parts[3][t] = power;
  __syncthreads();
  if (t < SUMS - 1) {
    double total = 0;
    for (int i = 0; i < THREADS; ++i) total += parts[t][i];
    sums[1 + t] = total;
  }
  if (t == 0) sums[0] = samples;
}

__device__ inline void clear_shared(int cells) {
  for (int i = threadIdx.x; i < cells; i += THREADS) dynamic_shared[i] = 0;
  __syncthreads();
}

// One block a candidate: warp, count in shared memory, and reduce. Asking for only four blocks
// a processor leaves it 64 registers a thread, so that none spills.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
histogram_sums(const float* candidates, const float* points, const float* fixed, const float* moving,
               int channels, int samples, int width, int height, int depth, int bins, float unit,
               double alpha, double* sums) {
  const Candidate candidate(candidates + blockIdx.x * CANDIDATE_WORDS, width, height, depth);
  clear_shared(bins * bins);
  count(candidate, points, fixed, moving, channels, samples, bins, unit, dynamic_shared);
  __syncthreads();
  reduce(dynamic_shared, bins, alpha, sums + blockIdx.x * SUMS);
}

// For too few candidates to fill the card, or too many bins for shared memory: gridDim.y blocks a
// candidate add to its zeroed histogram in global memory.
extern "C" __global__ void __launch_bounds__(THREADS)
histogram_count(const float* candidates, const float* points, const float* fixed, const float* moving,
                int channels, int samples, int width, int height, int depth, int bins, float unit,
                int in_shared, unsigned* joints) {
  const Candidate candidate(candidates + blockIdx.x * CANDIDATE_WORDS, width, height, depth);
  unsigned* joint = joints + (long long)blockIdx.x * bins * bins;
  if (!in_shared) return count(candidate, points, fixed, moving, channels, samples, bins, unit, joint);
  clear_shared(bins * bins);
  count(candidate, points, fixed, moving, channels, samples, bins, unit, dynamic_shared);
  __syncthreads();
  for (int i = threadIdx.x; i < bins * bins; i += THREADS)
    if (dynamic_shared[i]) atomicAdd(&joint[i], dynamic_shared[i]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_reduce(const unsigned* joints, int bins, double alpha, double* sums) {
  reduce(joints + (long long)blockIdx.x * bins * bins, bins, alpha, sums + blockIdx.x * SUMS);
}
