// Shrinking and filtering images, one thread an output value. The host defines PIXEL and THREADS.

// The mean of each block's finite, unmasked pixels, mixed to grey and windowed to [0, 1].
extern "C" __global__ void __launch_bounds__(THREADS)
shrink(const PIXEL* __restrict__ pixels, const bool* __restrict__ mask, int masked,
       const double* __restrict__ weights, int channels, double low, double gain, int width,
       int height, int wide, int tall, int deep, long long size, float* shrunk) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= size) return;
  const int columns = width / wide, rows = height / tall;
  const long long x = index % columns * wide, y = index / columns % rows * tall;
  const long long z = index / columns / rows * deep;
  float total = 0, count = 0;
  for (int k = 0; k < deep; ++k)
    for (int j = 0; j < tall; ++j) {
      float line = 0;
      for (int i = 0; i < wide; ++i) {
        const long long at = ((z + k) * height + y + j) * width + x + i;
        double grey = 0;
        for (int c = 0; c < channels; ++c) grey += weights[c] * (double)pixels[at * channels + c];
        if (!isfinite(grey) || (masked && !mask[at])) continue;
        line += fminf(fmaxf((float)((grey - low) * gain), 0.0f), 1.0f);
        ++count;
      }
      total += line;
    }
  shrunk[index] = total / count;
}

// Correlation along an axis of `length` values that lie `stride` apart, repeating the edge.
extern "C" __global__ void __launch_bounds__(THREADS)
filter_axis(const float* __restrict__ values, const float* __restrict__ taps, int reach, int length,
            long long stride, long long size, float* filtered) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= size) return;
  const int at = index / stride % length;
  float total = 0;
  for (int t = -reach; t <= reach; ++t)
    total += taps[reach + t] * values[index + (min(max(at + t, 0), length - 1) - at) * stride];
  filtered[index] = total;
}
