// Users' pixels, of any type, to grey values. Follows common.cuh.

// A row of PixelBatch.table.
struct Box {
  const void* address;
  const bool* mask;
  long long size[3], row, slice, channels, type;

  template <class Pixel>
  __device__ double mixed(long long at, const double* weights) const {
    double grey = 0;
    for (int c = 0; c < channels; ++c) grey += weights[c] * (double)((const Pixel*)address)[at * channels + c];
    return grey;
  }

  // Not finite where the pixel does not count. The cases are in the order of PIXEL_TYPES.
  __device__ double grey(long long x, long long y, long long z, const double* weights) const {
    const long long at = z * slice + y * row + x;
    if (mask && !mask[at]) return missing();
    switch (type) {
      case 0: return mixed<float>(at, weights);
      case 1: return mixed<double>(at, weights);
      case 2: return mixed<unsigned char>(at, weights);
      case 3: return mixed<unsigned short>(at, weights);
      case 4: return mixed<unsigned>(at, weights);
      case 5: return mixed<unsigned long long>(at, weights);
      case 6: return mixed<signed char>(at, weights);
      case 7: return mixed<short>(at, weights);
      case 8: return mixed<int>(at, weights);
      default: return mixed<long long>(at, weights);
    }
  }
};

// Two lattices of `count` samples along each of `ndim` axes, the second one pixel further on.
extern "C" __global__ void __launch_bounds__(THREADS)
grey_samples(const Box* boxes, const double* weights, int weight_count, int ndim, int count, double* samples) {
  const Box box = boxes[blockIdx.x];
  const long long lattice[3] = {count, count, ndim == 3 ? count : 1};
  const unsigned size = lattice[0] * lattice[1] * lattice[2];
  FOR_EACH(i, 2 * size) {
    const Point point(i % size, lattice);
    long long at[3];
#pragma unroll
    for (int k = 0; k < 3; ++k) at[k] = point.at[k] * (box.size[k] - 1) / count + (k < ndim && i >= size);
    const double grey = box.grey(at[0], at[1], at[2], weights + (long long)blockIdx.x * weight_count);
    samples[2LL * size * blockIdx.x + i] = isfinite(grey) ? grey : missing();
  }
}

// The mean of each block's finite, unmasked pixels, stretched by a window and clipped to [least, most].
extern "C" __global__ void __launch_bounds__(THREADS)
shrink(const Box* boxes, const double* weights, int weight_count, const double* windows, float least,
       float most, const long long* factors, const Image* targets) {
  const Box box = boxes[blockIdx.x];
  const Image target = targets[blockIdx.x];
  const int wide = factors[3 * blockIdx.x], tall = factors[3 * blockIdx.x + 1], deep = factors[3 * blockIdx.x + 2];
  const double low = windows[2 * blockIdx.x], gain = 1 / (windows[2 * blockIdx.x + 1] - low);
  weights += (long long)blockIdx.x * weight_count;
  FOR_EACH(index, target.pixels()) {
    const Point point(index, target.size);
    float total = 0, count = 0;
    for (int k = 0; k < deep; ++k)
      for (int j = 0; j < tall; ++j) {
        float line = 0;
        for (int i = 0; i < wide; ++i) {
          const double grey =
              box.grey(point.at[0] * wide + i, point.at[1] * tall + j, point.at[2] * deep + k, weights);
          if (!isfinite(grey)) continue;
          line += fminf(fmaxf((float)((grey - low) * gain), least), most);
          ++count;
        }
        total += line;
      }
    target.values[index] = total / count;
  }
}
