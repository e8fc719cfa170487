// Joint histograms of a population, reduced to sums. Follows sampling.cuh.
// The host defines NUDGE and INTERPOLATION.
// Counts are integers and floats are added in a fixed order, so the result has the same bits
// however the samples are split.

enum { NEAREST, LINEAR, PARTIAL_VOLUME };
constexpr int SUMS = 5;  // samples; c log c of the joint and of both marginals; the Renyi sum
constexpr int MAX_BINS = 256;

extern __shared__ unsigned dynamic_shared[];

// The block's histogram. Its address is passed through a shuffle, or the compiler would work it out
// again for every sample.
__device__ inline unsigned* shared_histogram() {
#ifdef __CUDA_ARCH__
  const unsigned address = __cvta_generic_to_shared(dynamic_shared);
  return (unsigned*)__cvta_shared_to_generic(__shfl_sync(~0u, address, 0));
#else
  return dynamic_shared;
#endif
}

__device__ inline unsigned bin_of(float value, int bins) {
  return min((unsigned)(value * bins + NUDGE * bins), bins - 1u);
}

// Counts this block's share of the samples. Adding exactly 1 lets the hardware merge the threads
// that meet in one bin, as most do on an even background. Partial volumes add up to `unit`.
__device__ inline void count(const Candidate& candidate, int bins, float unit, unsigned* joint) {
#pragma unroll 1
  FOR_EACH(i, candidate.count) {
    const Sample sample = candidate.sample(i);
    Place place;
    if (!candidate.locate<INTERPOLATION == NEAREST>(sample.words, place)) continue;
    const float value = candidate.interpolate(place);
    if (isnan(value)) continue;
    const int row = bin_of(sample.words[DIM], bins) * bins;
    if constexpr (INTERPOLATION == PARTIAL_VOLUME) {
#pragma unroll
      for (int corner = 0; corner < 1 << DIM; ++corner) {
        float weight = unit;
        const float4* cell = place.cell + (corner & 1 ? CHANNELS : 0) + (corner & 2 ? candidate.size[0] * CHANNELS : 0);
#pragma unroll
        for (int k = 0; k < DIM; ++k) weight *= corner >> k & 1 ? place.fraction[k] : 1.0f - place.fraction[k];
        if (weight < 0.5f) continue;
        atomicAdd(&joint[row + bin_of(__ldg(corner & 4 ? candidate.behind(cell) : cell).x, bins)], (unsigned)(weight + 0.5f));
      }
    } else {
      atomicAdd(&joint[row + bin_of(value, bins)], 1u);
    }
  }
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
histogram_sums(POPULATION, int bins, double alpha, double* sums) {
  const Candidate candidate(matrices, which, pairs, frames);
  clear_shared(bins * bins);
  count(candidate, bins, pairs[which[blockIdx.x]].unit, shared_histogram());
  __syncthreads();
  reduce(dynamic_shared, bins, alpha, sums + (long long)blockIdx.x * SUMS);
}

// For too few candidates to fill the card, or too many bins for shared memory: gridDim.y blocks a
// candidate add to its zeroed histogram in global memory.
extern "C" __global__ void __launch_bounds__(THREADS)
histogram_count(POPULATION, int bins, int in_shared, unsigned* joints) {
  const Candidate candidate(matrices, which, pairs, frames);
  const float unit = pairs[which[blockIdx.x]].unit;
  unsigned* joint = joints + (long long)blockIdx.x * bins * bins;
  if (!in_shared) return count(candidate, bins, unit, joint);
  clear_shared(bins * bins);
  count(candidate, bins, unit, shared_histogram());
  __syncthreads();
  for (int i = threadIdx.x; i < bins * bins; i += THREADS)
    if (dynamic_shared[i]) atomicAdd(&joint[i], dynamic_shared[i]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_reduce(const unsigned* joints, int bins, double alpha, double* sums) {
  reduce(joints + (long long)blockIdx.x * bins * bins, bins, alpha, sums + (long long)blockIdx.x * SUMS);
}
