// The sums of the cosine similarity for a population: 1, f . m, f . f and m . m.
// Follows sampling.cuh. Several channels are a tensor along `basis`, which turns with the candidate.
// A candidate whose pair is negative is skipped.

// <B_i, A B_j A'> for the candidate's Jacobian A.
__device__ inline float steering_entry(const double* world, const double* frame, const float* basis, int i, int j) {
  float linear[DIM][DIM], total = 0;
#pragma unroll
  for (int k = 0; k < DIM * DIM; ++k) linear[k / DIM][k % DIM] = jacobian(world, frame, k / DIM, k % DIM);
#pragma unroll
  for (int ab = 0; ab < DIM * DIM; ++ab)
#pragma unroll
    for (int cd = 0; cd < DIM * DIM; ++cd)
      total += basis[i * DIM * DIM + ab] * linear[ab / DIM][cd / DIM] * basis[j * DIM * DIM + cd] * linear[ab % DIM][cd % DIM];
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS)
cosine_sums(POPULATION, const float* basis, double* sums) {
  __shared__ float steering[CHANNELS * CHANNELS];
  const long long pair = which[blockIdx.x];
  if (pair < 0 || is_spare<4>(pairs[pair].count, sums)) return;
  if (threadIdx.x < CHANNELS * CHANNELS)
    steering[threadIdx.x] = CHANNELS == 1 ? 1.0f : steering_entry(
        matrices + (long long)blockIdx.x * SIDE * SIDE, frames + pair * FRAME_WORDS, basis,
        threadIdx.x / CHANNELS, threadIdx.x % CHANNELS);
  const Candidate candidate(matrices, which, pairs, frames);
  float own[4] = {}, products[CHANNELS * CHANNELS] = {};
#pragma unroll 1
  FOR_SLICE(i, candidate.count) {
    const Sample sample = candidate.sample(i);
    Place place;
    if (!candidate.locate(sample.words, place)) continue;
    const float* fixed = sample.words + DIM;
    float moving[CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) moving[c] = candidate.interpolate(place, c);
    if (isnan(moving[0])) continue;
    own[0] += 1;
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
      own[2] += fixed[c] * fixed[c];
      own[3] += moving[c] * moving[c];
#pragma unroll
      for (int k = 0; k < CHANNELS; ++k) products[c * CHANNELS + k] += moving[c] * fixed[k];
    }
  }
  float norm = 0;
#pragma unroll
  for (int k = 0; k < CHANNELS * CHANNELS; ++k) {
    own[1] += steering[k] * products[k];
    norm += steering[k] * steering[k];
  }
  own[1] *= sqrtf(CHANNELS / norm);
  write_totals(own, sums);
}
