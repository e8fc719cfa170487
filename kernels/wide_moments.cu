// As moments.cu, for more channels than a thread has registers for their products. The block lays a
// tile of samples in shared memory, and each thread then adds up some of the products.

constexpr int SIDE = 1 + 2 * CHANNELS;
constexpr int TERMS = SIDE * (SIDE + 1) / 2;  // the lower triangle, row by row
constexpr int TILE = 32;

extern "C" __global__ void __launch_bounds__(THREADS)
moments(const float* __restrict__ candidates, const float* __restrict__ points,
        const float* __restrict__ fixed, const float* __restrict__ moving, int samples, int width,
        int height, int depth, double* sums) {
  __shared__ float tile[SIDE][TILE + 1];  // padded against bank conflicts
  const Candidate candidate(candidates + blockIdx.x * CANDIDATE_WORDS, width, height, depth);
  points += (long long)candidate.pair * DIM * samples;
  fixed += (long long)candidate.pair * CHANNELS * samples;
  moving += (long long)candidate.pair * CHANNELS * candidate.pixels();
  sums += ((long long)blockIdx.x * gridDim.y + blockIdx.y) * TERMS;
  for (int term = threadIdx.x; term < TERMS; term += THREADS) sums[term] = 0;
  for (int start = blockIdx.y * TILE; start < samples; start += gridDim.y * TILE) {
    const int lane = threadIdx.x % TILE, i = start + lane;
    Cell cell;
    const bool counts = i < samples && candidate.locate(points, samples, i, cell) &&
                        !isnan(fixed[i] + interpolate<DIM>(moving, cell, cell.first));
    if (threadIdx.x < TILE) tile[0][lane] = counts;
    for (int c = threadIdx.x / TILE; c < CHANNELS; c += THREADS / TILE) {
      tile[1 + c][lane] = counts ? fixed[(long long)c * samples + i] : 0.0f;
      tile[1 + CHANNELS + c][lane] = counts ? interpolate<DIM>(moving + c * candidate.pixels(), cell, cell.first) : 0.0f;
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
