// The steps on either side of a correlation's inverse FFT. Follows common.cuh.
// The host defines DIM and PEAK_RADIUS.

// For each (template, target) of `which`: the first's conjugate times the second, over all channels.
extern "C" __global__ void __launch_bounds__(THREADS)
cross_spectra(const float2* __restrict__ templates, const float2* __restrict__ targets,
              const long long* which, int channels, int length, float2* products) {
  templates += which[2 * blockIdx.x] * channels * length;
  targets += which[2 * blockIdx.x + 1] * channels * length;
  FOR_EACH(i, length) {
    float2 total = {0.0f, 0.0f};
    for (long long c = 0; c < channels; ++c) {
      const float2 a = templates[c * length + i], b = targets[c * length + i];
      total.x += a.x * b.x + a.y * b.y;
      total.y += a.x * b.y - a.y * b.x;
    }
    products[(long long)blockIdx.x * length + i] = total;
  }
}

__device__ inline bool are_near(const Point& one, const Point& other, const long long (&size)[3]) {
  bool near = true;
#pragma unroll
  for (int k = 0; k < DIM; ++k) {
    const int apart = abs(one.at[k] - other.at[k]);
    near &= apart <= PEAK_RADIUS || size[k] - apart <= PEAK_RADIUS;
  }
  return near;
}

constexpr int MOST_PEAKS = 8;

// One block a periodic surface: the height and the position of its highest separate peaks.
extern "C" __global__ void __launch_bounds__(THREADS)
peaks(const float* __restrict__ surfaces, const float* __restrict__ weights, const long long* which,
      int width, int height, int depth, int count, float* found) {
  __shared__ float heights[THREADS];
  __shared__ unsigned places[THREADS], tops[MOST_PEAKS];
  const long long size[3] = {width, height, depth};
  const unsigned pixels = width * height * depth;
  surfaces += (long long)blockIdx.x * pixels;
  weights += which[blockIdx.x] * pixels;
  const auto weighted = [&](unsigned i) { return fmaxf(surfaces[i] * weights[i], 0.0f); };
  for (int peak = 0; peak < count; ++peak) {
    float best = -1;
    unsigned place = 0;
    for (unsigned i = threadIdx.x; i < pixels; i += THREADS) {
      const float value = weighted(i);
      bool higher = value > best;
      for (int earlier = 0; earlier < peak && higher; ++earlier)
        higher = !are_near(Point(i, size), Point(tops[earlier], size), size);
      if (higher) best = value, place = i;
    }
    heights[threadIdx.x] = best;
    places[threadIdx.x] = place;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int t = 1; t < THREADS; ++t)
        if (heights[t] > best || (heights[t] == best && places[t] < place)) best = heights[t], place = places[t];
      tops[peak] = place;
      float* row = found + ((long long)blockIdx.x * count + peak) * (DIM + 1);
      const Point point(place, size);
      const float top = row[0] = weighted(place);
      int stride = 1;
#pragma unroll
      for (int k = 0; k < DIM; stride *= size[k++]) {
        const int here = point.at[k], last = size[k] - 1;
        const float before = weighted(place + (here > 0 ? -1 : last) * stride);
        const float after = weighted(place + (here < last ? 1 : -last) * stride);
        const float offset = (after - before) / fmaxf(2 * (2 * top - before - after), 1e-9f);
        row[1 + k] = here + fminf(fmaxf(offset, -0.5f), 0.5f);
      }
    }
    __syncthreads();
  }
}
