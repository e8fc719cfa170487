// Summed outer products of (1, fixed channels, moving channels) for a population.
// Follows sampling.cuh; the host defines CHANNELS.

constexpr int SIDE = 1 + 2 * CHANNELS;
constexpr int TERMS = SIDE * (SIDE + 1) / 2;  // the lower triangle, row by row

extern "C" __global__ void __launch_bounds__(THREADS)
moments(const float* __restrict__ candidates, const float* __restrict__ points,
        const float* __restrict__ fixed, const float* __restrict__ moving, int samples, int width,
        int height, int depth, double* sums) {
  const Candidate candidate(candidates + blockIdx.x * CANDIDATE_WORDS, width, height, depth);
  points = pinned(points + (long long)candidate.pair * DIM * samples);
  fixed = pinned(fixed + (long long)candidate.pair * CHANNELS * samples);
  moving = pinned(moving + (long long)candidate.pair * CHANNELS * candidate.pixels());
  float own[TERMS] = {};
  for (unsigned i = blockIdx.y * THREADS + threadIdx.x; i < samples; i += gridDim.y * THREADS) {
    Cell cell;
    if (!candidate.locate(points, samples, i, cell)) continue;
    float values[SIDE] = {1.0f};
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
      values[1 + c] = __ldg(fixed + (long long)c * samples + i);
      values[1 + CHANNELS + c] = interpolate<DIM>(moving + c * candidate.pixels(), cell, cell.first);
    }
    if (isnan(values[1] + values[1 + CHANNELS])) continue;
#pragma unroll
    for (int row = 0; row < SIDE; ++row)
#pragma unroll
      for (int column = 0; column <= row; ++column)
        own[row * (row + 1) / 2 + column] += values[row] * values[column];
  }
  write_totals(own, sums);
}
