// Filters and feature images over a batch, one thread a pixel. Follows common.cuh.
// The host defines DIM, the modes of `filter_axis`, and ROUNDING.

// One axis of a separable filter, repeating the edge. Row which[image][axis] of `taps` is used.
// With HIGH_PASS, the result is subtracted from `originals`.
extern "C" __global__ void __launch_bounds__(THREADS)
filter_axis(const Image* sources, const Image* originals, int channels, const float* taps, int tap_pitch,
            const long long* lengths, const long long* which, int axis, int mode, const Image* targets) {
  const Image source = sources[blockIdx.x];
  const long long row = which[DIM * blockIdx.x + axis];
  const int radius = lengths[row] / 2, last = sources[blockIdx.x].size[axis] - 1;
  const unsigned pixels = source.pixels(), stride = axis == 0 ? 1 : axis == 1 ? source.size[0] : source.size[0] * source.size[1];
  taps += row * tap_pitch + radius;
  FOR_EACH(index, pixels) {
    const int at = index / stride % (last + 1);
    for (long long own = index; own < (long long)channels * pixels; own += pixels) {
      float total = 0, weight = 0;
      for (int t = -radius; t <= radius; ++t) {
        const float value = source.values[own + (long long)(min(max(at + t, 0), last) - at) * stride];
        if (mode != CORRELATE && isnan(value)) continue;
        total += taps[t] * value;
        weight += taps[t];
      }
      if (mode != CORRELATE) total = total / weight + 0.0f * source.values[own];
      if (mode == HIGH_PASS) {
        const float original = originals[blockIdx.x].values[own];
        total = fabsf(original - total) < ROUNDING * fabsf(original) ? 0.0f : original - total;
      }
      targets[blockIdx.x].values[own] = total;
    }
  }
}

constexpr int FORMS = DIM * (DIM + 1) / 2;  // |g|^2, then the traceless tensor's channels

struct Gradient {
  float along[DIM];

  __device__ Gradient(const Image& image, unsigned index) {
    const Point point(index, image.size);
    const float* own = image.values + index;
    long long stride = 1;
#pragma unroll
    for (int k = 0; k < DIM; stride *= image.size[k++]) {
      const float before = own[point.at[k] > 0 ? -stride : 0], after = own[point.at[k] < image.size[k] - 1 ? stride : 0];
      along[k] = 0.5f * (after - before) + 0.0f * *own;  // a missing pixel has no gradient
    }
  }

  __device__ float under(const float* form) const {
    float total = 0;
#pragma unroll
    for (int k = 0; k < DIM * DIM; ++k) total += form[k] * along[k / DIM] * along[k % DIM];
    return total;
  }
};

// The mean of an image's values, from `slices` rows of their sum and their number.
__device__ inline float mean_of(const double* sums, int slices) {
  double total = 0, count = 0;
  for (int s = 0; s < slices; ++s) {
    total += sums[2 * ((long long)blockIdx.x * slices + s)];
    count += sums[2 * ((long long)blockIdx.x * slices + s) + 1];
  }
  return total / fmax(count, 1.0);
}

// The sum and the number of the gradients' lengths.
extern "C" __global__ void __launch_bounds__(THREADS)
sum_gradients(const Image* sources, const float* forms, double* sums) {
  const Image source = sources[blockIdx.x];
  if (is_spare<2>(source.pixels(), sums)) return;
  float own[2] = {};
  FOR_SLICE(index, source.pixels()) {
    const float squared = Gradient(source, index).under(forms + (long long)blockIdx.x * FORMS * DIM * DIM);
    if (isnan(squared)) continue;
    own[0] += sqrtf(fabsf(squared));
    own[1] += 1;
  }
  write_totals(own, sums);
}

extern "C" __global__ void __launch_bounds__(THREADS)
orientation(const Image* sources, const float* forms, const double* sums, int slices, float noise,
            const Image* targets) {
  const Image source = sources[blockIdx.x];
  const float weakest = noise * mean_of(sums, slices), floor = weakest * weakest + 1e-12f;
  forms += (long long)blockIdx.x * FORMS * DIM * DIM;
  FOR_EACH(index, source.pixels()) {
    const Gradient gradient(source, index);
    const float gain = 1.0f / (gradient.under(forms) + floor);
#pragma unroll
    for (int c = 1; c < FORMS; ++c)
      targets[blockIdx.x].values[(c - 1LL) * source.pixels() + index] = gain * gradient.under(forms + c * DIM * DIM);
  }
}

// The sum and the number of the squared values.
extern "C" __global__ void __launch_bounds__(THREADS)
sum_squares(const Image* sources, int channels, double* sums) {
  const Image source = sources[blockIdx.x];
  if (is_spare<2>(source.pixels(), sums)) return;
  float own[2] = {};
  FOR_SLICE(index, source.pixels())
    for (long long c = 0; c < channels; ++c) {
      const float value = source.values[c * source.pixels() + index];
      if (isnan(value)) continue;
      own[0] += value * value;
      own[1] += 1;
    }
  write_totals(own, sums);
}

extern "C" __global__ void __launch_bounds__(THREADS)
normalize(const Image* sources, const Image* energies, int has_energies, int channels, const double* sums,
          int slices, float share, const Image* targets) {
  const Image source = sources[blockIdx.x];
  const float floor = share * mean_of(sums, slices) + 1e-13f;
  FOR_EACH(index, source.pixels())
    for (long long own = index; own < (long long)channels * source.pixels(); own += source.pixels()) {
      const float energy = has_energies ? energies[blockIdx.x].values[own] : 0.0f;
      targets[blockIdx.x].values[own] = source.values[own] / sqrtf(floor + energy);
    }
}
