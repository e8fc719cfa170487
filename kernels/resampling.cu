// Reading a batch of images at lattices of points, and packing them for the scoring kernels.
// Follows common.cuh; the host defines DIM.

// Linear interpolation over the first AXES axes.
template <int AXES>
__device__ inline float between(const float* corner, const unsigned (&step)[DIM], const float (&fraction)[DIM]) {
  if constexpr (AXES == 0) {
    return *corner;
  } else {
    const float near = between<AXES - 1>(corner, step, fraction);
    return near + fraction[AXES - 1] * (between<AXES - 1>(corner + step[AXES - 1], step, fraction) - near);
  }
}

// Each of `results` channels is a row of `mixing` times the position and the `channels` values there.
extern "C" __global__ void __launch_bounds__(THREADS)
resample(const Image* sources, int channels, const float* matrices, const long long* extents,
         const float* mixing, int results, float fill, const Image* targets) {
  const Image source = sources[blockIdx.x], target = targets[blockIdx.x];
  matrices += (long long)blockIdx.x * (DIM + 1) * (DIM + 1);
  mixing += (long long)blockIdx.x * results * (DIM + channels);
  FOR_EACH(index, target.pixels()) {
    const Point point(index, target.size);
    float at[DIM], fraction[DIM];
    unsigned step[DIM], first = 0, nearest = 0, stride = 1;
    bool inside = true;
#pragma unroll
    for (int k = 0; k < DIM; stride *= source.size[k++]) {
      at[k] = matrices[k * (DIM + 1) + DIM];
#pragma unroll
      for (int j = 0; j < DIM; ++j) at[k] += matrices[k * (DIM + 1) + j] * point.at[j];
      const int last = source.size[k] - 1;
      inside &= point.at[k] < extents[DIM * blockIdx.x + k] && at[k] >= -0.5f && at[k] < last + 0.5f;
      const float clamped = fminf(fmaxf(at[k], 0.0f), last);
      const int cell = min((int)clamped, max(last - 1, 0));
      fraction[k] = clamped - cell;
      step[k] = last > 0 ? stride : 0;
      first += cell * stride;
      nearest += (cell + (fraction[k] >= 0.5f)) * stride;
    }
    for (long long r = 0; r < results; ++r) {
      const float* row = mixing + r * (DIM + channels);
      float total = inside ? 0.0f * source.values[nearest] : missing();
#pragma unroll
      for (int k = 0; k < DIM; ++k) total += row[k] * at[k];
      for (long long c = 0; c < channels && inside; ++c) {
        if (row[DIM + c] == 0.0f) continue;
        const float* plane = source.values + c * source.pixels();
        const float value = between<DIM>(plane + first, step, fraction);
        total += row[DIM + c] * (isnan(value) ? plane[nearest] : value);
      }
      target.values[r * target.pixels() + index] = isnan(total) ? fill : total;
    }
  }
}

// A sample's position and features, four to a float4. One with a missing value gets a missing
// position, so that a single test leaves out both it and those that land outside.
extern "C" __global__ void __launch_bounds__(THREADS)
pack_samples(const Image* sources, int words, const Image* targets) {
  const Image source = sources[blockIdx.x];
  const long long count = source.pixels();
  FOR_EACH(i, count)
    for (int first = 0; first < words; first += 4) {
      float own[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) own[k] = first + k < words ? source.values[(first + k) * count + i] : 0.0f;
      if (first == 0) own[0] += 0.0f * own[DIM];
      ((float4*)targets[blockIdx.x].values)[first / 4 * count + i] = {own[0], own[1], own[2], own[3]};
    }
}

// Each pixel with the bilinear cell that begins at it: the value, its slopes along x and y, and
// the twist. Channels lie side by side, so that one sample's loads share cache lines.
extern "C" __global__ void __launch_bounds__(THREADS)
pack_cells(const Image* sources, int channels, const Image* targets) {
  const Image source = sources[blockIdx.x], target = targets[blockIdx.x];
  FOR_EACH(index, source.pixels()) {
    const Point point(index, source.size);
    const long long right = point.at[0] < source.size[0] - 1;
    const long long below = point.at[1] < source.size[1] - 1 ? source.size[0] : 0;
    const float* own = source.values + index;
    for (int c = 0; c < channels; ++c, own += source.pixels()) {
      const float across = own[right] - *own, down = own[below] - *own;
      ((float4*)target.values)[(long long)index * channels + c] = {*own, across, down,
                                                                   own[below + right] - own[below] - across};
    }
  }
}
