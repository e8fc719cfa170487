// The gradient term of Pluim's gradient MI for a population. Follows sampling.cuh.
// The channels are the intensity and then the gradient. A candidate's words end with the matrix that
// takes the moving gradient into the fixed image's frame.

extern "C" __global__ void __launch_bounds__(THREADS)
gradient_sums(const float* __restrict__ candidates, const float* __restrict__ points,
              const float* __restrict__ fixed, const float* __restrict__ moving, int samples, int width,
              int height, int depth, double* sums) {
  candidates += (long long)blockIdx.x * (CANDIDATE_WORDS + DIM * DIM);
  const Candidate candidate(candidates, width, height, depth);
  const float* pullback = candidates + CANDIDATE_WORDS;
  points = pinned(points + (long long)candidate.pair * DIM * samples);
  fixed = pinned(fixed + ((long long)candidate.pair * (DIM + 1) + 1) * samples);
  moving = pinned(moving + ((long long)candidate.pair * (DIM + 1) + 1) * candidate.pixels());
  float own[1] = {};
  for (unsigned i = blockIdx.y * THREADS + threadIdx.x; i < samples; i += gridDim.y * THREADS) {
    Cell cell;
    if (!candidate.locate(points, samples, i, cell)) continue;
    float gradient[DIM], aa = 0, bb = 0, ab = 0;
#pragma unroll
    for (int k = 0; k < DIM; ++k) gradient[k] = interpolate<DIM>(moving + k * candidate.pixels(), cell, cell.first);
#pragma unroll
    for (int k = 0; k < DIM; ++k) {
      const float a = __ldg(fixed + (long long)k * samples + i);
      float b = 0;
#pragma unroll
      for (int j = 0; j < DIM; ++j) b += pullback[k * DIM + j] * gradient[j];
      aa += a * a;
      bb += b * b;
      ab += a * b;
    }
    if (!isnan(ab)) own[0] += ab * ab / (aa * bb + 1e-30f) * sqrtf(fminf(aa, bb));
  }
  write_totals(own, sums);
}
