// As moments.cu, for more channels than a thread has registers for their products. The block lays a
// tile of samples in shared memory, and each thread then adds up some of the products.

constexpr int ROWS = 1 + 2 * CHANNELS;
constexpr int TERMS = ROWS * (ROWS + 1) / 2;  // the lower triangle, row by row
constexpr int TILE = 32;

extern "C" __global__ void __launch_bounds__(THREADS)
moments(POPULATION, double* sums) {
  __shared__ float tile[ROWS][TILE + 1];  // padded against bank conflicts
  if (is_spare<TERMS>(pairs[which[blockIdx.x]].count, sums)) return;
  const Candidate candidate(matrices, which, pairs, frames);
  const float* words = (const float*)candidate.samples;
  sums += ((long long)blockIdx.x * gridDim.y + blockIdx.y) * TERMS;
  for (int term = threadIdx.x; term < TERMS; term += THREADS) sums[term] = 0;
  for (unsigned start = blockIdx.y * TILE; start < candidate.count; start += slices_of(candidate.count) * TILE) {
    const unsigned lane = threadIdx.x % TILE, i = start + lane;
    Place place;
    const bool counts = i < candidate.count && candidate.locate(words + 4LL * i, place) &&
                        !isnan(candidate.interpolate(place));
    if (threadIdx.x < TILE) tile[0][lane] = counts;
    for (int c = threadIdx.x / TILE; c < CHANNELS; c += THREADS / TILE) {
      const long long word = DIM + c;
      tile[1 + c][lane] = counts ? words[4 * (word / 4 * candidate.count + i) + word % 4] : 0.0f;
      tile[1 + CHANNELS + c][lane] = counts ? candidate.interpolate(place, c) : 0.0f;
    }
    __syncthreads();
    for (int term = threadIdx.x, row = 0; term < TERMS; term += THREADS) {
      while ((row + 1) * (row + 2) / 2 <= term) ++row;
      const int column = term - row * (row + 1) / 2;
      float total = 0;
      for (int k = 0; k < TILE; ++k) total += tile[row][k] * tile[column][k];
      sums[term] += total;
    }
    __syncthreads();
  }
}
