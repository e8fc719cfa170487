// Resampling whole images, one thread an output pixel. Follows common.cuh; the host defines DIM, ORDER
// and PIXEL. Positions are doubles: a float would be off by 0.002 pixels across a large scan.

constexpr int TAPS = ORDER + 1;

struct Taps {
  long long offset[DIM][TAPS];
  double weight[DIM][TAPS];
};

// The tent, or the Catmull-Rom cubic.
__device__ inline double tap_weight(double d) {
  if (ORDER < 3) return 1 - d;
  return d <= 1 ? (1.5 * d - 2.5) * d * d + 1 : ((2.5 - 0.5 * d) * d - 4) * d + 2;
}

// The weighted sum over the first AXES axes; NaN if a tap is missing.
template <int AXES>
__device__ inline double blend(const PIXEL* __restrict__ pixels, const Taps& taps, double nodata) {
  if constexpr (AXES == 0) {
    return (double)*pixels == nodata ? (double)missing() : (double)*pixels;
  } else {
    double total = 0;
#pragma unroll
    for (int t = 0; t < TAPS; ++t)
      total += taps.weight[AXES - 1][t] * blend<AXES - 1>(pixels + taps.offset[AXES - 1][t], taps, nodata);
    return total;
  }
}

// `low` and `high` bound an integer PIXEL, and are infinite for a float.
extern "C" __global__ void __launch_bounds__(THREADS)
warp(const PIXEL* __restrict__ pixels, int width, int height, int depth, int channels,
     const double* __restrict__ matrices, const PIXEL* __restrict__ fill, double nodata, double low,
     double high, int columns, int rows, int slices, long long size, PIXEL* warped) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= size) return;
  const long long line = index / columns, plane = line / rows;
  const double point[3] = {(double)(index % columns), (double)(line % rows), (double)(plane % slices)};
  const double* matrix = matrices + plane / slices * (DIM + 1) * (DIM + 1);
  double mapped[DIM + 1];
#pragma unroll
  for (int r = 0; r <= DIM; ++r) {
    mapped[r] = matrix[r * (DIM + 1) + DIM];
#pragma unroll
    for (int k = 0; k < DIM; ++k) mapped[r] += matrix[r * (DIM + 1) + k] * point[k];
  }
  warped += index * channels;
  const int lengths[3] = {width, height, depth};
  long long nearest = 0, stride = channels;
  Taps taps;
#pragma unroll
  for (int k = 0; k < DIM; ++k) {
    const double at = mapped[DIM] == 1 ? mapped[k] : mapped[k] / mapped[DIM];
    if (!(at >= -0.5 && at < lengths[k] - 0.5)) {
      for (int c = 0; c < channels; ++c) warped[c] = fill[c];
      return;
    }
    nearest += min((int)(at + 0.5), lengths[k] - 1) * stride;
#pragma unroll
    for (int t = 0; t < TAPS; ++t) {
      const double cell = floor(at) + (t + 1 - TAPS / 2);
      taps.offset[k][t] = min(max((int)cell, 0), lengths[k] - 1) * stride;
      taps.weight[k][t] = tap_weight(fabs(at - cell));
    }
    stride *= lengths[k];
  }
  for (int c = 0; c < channels; ++c) {
    const double value = ORDER ? blend<DIM>(pixels + c, taps, nodata) : 0;
    if (ORDER && isfinite(value))
      warped[c] = (PIXEL)(isfinite(high) ? fmin(fmax(rint(value), low), high) : value);
    else
      warped[c] = pixels[nearest + c];
  }
}
