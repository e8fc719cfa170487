// The gradient term of Pluim's gradient MI for a population. Follows sampling.cuh.
// The channels are the intensity and then the gradient.

extern "C" __global__ void __launch_bounds__(THREADS)
gradient_sums(POPULATION, double* sums) {
  const long long pair = which[blockIdx.x];
  if (is_spare<1>(pairs[pair].count, sums)) return;
  const Candidate candidate(matrices, which, pairs, frames);
  float own[1] = {}, linear[DIM][DIM];
#pragma unroll
  for (int k = 0; k < DIM * DIM; ++k)
    linear[k / DIM][k % DIM] =
        jacobian(matrices + (long long)blockIdx.x * SIDE * SIDE, frames + pair * FRAME_WORDS, k / DIM, k % DIM);
#pragma unroll 1
  FOR_SLICE(i, candidate.count) {
    const Sample sample = candidate.sample(i);
    Place place;
    if (!candidate.locate(sample.words, place)) continue;
    float gradient[DIM], aa = 0, bb = 0, ab = 0;
#pragma unroll
    for (int k = 0; k < DIM; ++k) gradient[k] = candidate.interpolate(place, 1 + k);
#pragma unroll
    for (int k = 0; k < DIM; ++k) {
      const float a = sample.words[DIM + 1 + k];
      float b = 0;
#pragma unroll
      for (int j = 0; j < DIM; ++j) b += linear[j][k] * gradient[j];
      aa += a * a;
      bb += b * b;
      ab += a * b;
    }
    if (!isnan(ab)) own[0] += ab * ab / (aa * bb + 1e-30f) * sqrtf(fminf(aa, bb));
  }
  write_totals(own, sums);
}
