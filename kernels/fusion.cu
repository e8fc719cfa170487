// Blending tiles into one block of a mosaic, one thread a value. Follows common.cuh.
// The host defines PIXEL, and REAL: the type that values are mixed in.

// The part of a tile that reaches into the block.
struct Part {
  const PIXEL* pixels;
  long long size[2], corner[2], tile_size[2];
};

// `low` and `high` bound an integer PIXEL, and are infinite for a float. With no flat field,
// `flat_width` is zero.
extern "C" __global__ void __launch_bounds__(THREADS)
fuse(const Part* parts, const double* matrices, const REAL* gains, int count, const float* flat,
     int flat_width, int feather, double low, double high, int width, int height, int samples, PIXEL* block) {
  FOR_EACH(index, (unsigned)width * height * samples) {
    const int sample = index % samples, x = index / samples % width, y = index / samples / width;
    REAL total = 0, weight = 0;
    for (int p = 0; p < count; ++p) {
      const Part part = parts[p];
      const double* matrix = matrices + 9 * p;
      double product = 1;
      REAL fraction[2];
      int cell[2];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const double at = matrix[3 * k] * x + (matrix[3 * k + 1] * y + matrix[3 * k + 2]);
        product *= fmax(fmin(at + 0.5, part.tile_size[k] - 0.5 - at), 0.0);
        const double clamped = fmin(fmax(at - part.corner[k], 0.0), part.size[k] - 1.0);
        cell[k] = clamped;
        fraction[k] = clamped - cell[k];
      }
      const REAL depth = product, earlier = feather ? weight : 0;
      if (depth <= (feather ? 0 : weight)) continue;
      const auto tap = [&](int right, int below, int s) {
        const long long u = cell[0] + right, v = cell[1] + below;
        const REAL value = part.pixels[(v * part.size[0] + u) * samples + s];
        return flat_width ? value / flat[((part.corner[1] + v) * flat_width + part.corner[0] + u) * samples + s] : value;
      };
      const int right = fraction[0] > 0, below = fraction[1] > 0;
      if (isnan(tap(fraction[0] >= 0.5f, fraction[1] >= 0.5f, 0))) continue;
      const REAL a = tap(0, 0, sample), c = tap(0, below, sample);
      const REAL upper = a + fraction[0] * (tap(right, 0, sample) - a);
      const REAL lower = c + fraction[0] * (tap(right, below, sample) - c);
      REAL value = upper + fraction[1] * (lower - upper);
      if (!isfinite(value)) value = tap(fraction[0] >= 0.5f, fraction[1] >= 0.5f, sample);
      value *= gains[p * samples + sample];
      // A running mean, so that a pixel in one tile keeps its exact value.
      total = earlier > 0 ? total + (value - total) * (depth / (earlier + depth)) : value;
      weight = earlier + depth;
    }
    block[index] = (PIXEL)(isfinite(high) ? fmin(fmax(rint((double)total), low), high) : total);
  }
}
