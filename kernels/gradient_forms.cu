// Quadratic forms of the gradient of a stack of images, one thread a pixel. The host defines DIM
// and THREADS. `forms` holds `count` matrices of DIM x DIM, for the axes in the order x, y[, z].

extern "C" __global__ void __launch_bounds__(THREADS)
gradient_forms(const float* __restrict__ values, const float* __restrict__ forms, int count, int width,
               int height, int depth, long long size, float* results) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= size) return;
  const long long pixels = (long long)width * height * depth, image = index / pixels;
  const int lengths[3] = {width, height, depth};
  float gradient[DIM];
  long long stride = 1;
#pragma unroll
  for (int k = 0; k < DIM; stride *= lengths[k++]) {
    const int at = index / stride % lengths[k];
    const float before = values[index - (at > 0) * stride], after = values[index + (at < lengths[k] - 1) * stride];
    gradient[k] = 0.5f * (after - before) + 0.0f * values[index];  // a missing pixel has no gradient
  }
  results += index + image * (count - 1) * pixels;
  for (int c = 0; c < count; ++c, forms += DIM * DIM) {
    float total = 0;
#pragma unroll
    for (int k = 0; k < DIM * DIM; ++k) total += forms[k] * gradient[k / DIM] * gradient[k % DIM];
    results[c * pixels] = total;
  }
}
