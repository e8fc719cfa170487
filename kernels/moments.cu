// Summed outer products of (1, fixed channels, moving channels) for a population.
// Follows sampling.cuh.

constexpr int ROWS = 1 + 2 * CHANNELS;
constexpr int TERMS = ROWS * (ROWS + 1) / 2;  // the lower triangle, row by row

extern "C" __global__ void __launch_bounds__(THREADS)
moments(POPULATION, double* sums) {
  if (is_spare<TERMS>(pairs[which[blockIdx.x]].count, sums)) return;
  const Candidate candidate(matrices, which, pairs, frames);
  float own[TERMS] = {};
#pragma unroll 1
  FOR_SLICE(i, candidate.count) {
    const Sample sample = candidate.sample(i);
    Place place;
    if (!candidate.locate(sample.words, place)) continue;
    float values[ROWS] = {1.0f};
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
      values[1 + c] = sample.words[DIM + c];
      values[1 + CHANNELS + c] = candidate.interpolate(place, c);
    }
    if (isnan(values[1 + CHANNELS])) continue;
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
#pragma unroll
      for (int column = 0; column <= row; ++column)
        own[row * (row + 1) / 2 + column] += values[row] * values[column];
  }
  write_totals(own, sums);
}
