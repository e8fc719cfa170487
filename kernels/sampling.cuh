// Warping a pair's samples into its moving image. Follows common.cuh.
// The host defines DIM, CHANNELS, and PERSPECTIVE if any candidate has it. blockIdx.x names the
// candidate. See resampling.cu for the layout of the samples and the cells.

constexpr int SIDE = DIM + 1;
constexpr int FRAME_WORDS = 2 * SIDE * SIDE + DIM;  // a row of Pairs.frames
constexpr int SAMPLE_LOADS = (DIM + CHANNELS + 3) / 4;

// A row of Pairs.table.
struct Pair {
  const float4* samples;
  long long count;
  const float4* cells;
  long long size[3], unit;
};

// The arguments that every scoring kernel starts with.
#define POPULATION const double* matrices, const long long* which, const Pair* pairs, const double* frames

struct Sample {
  float words[4 * SAMPLE_LOADS];  // x, y[, z], then the fixed image's features
};

// Where a sample lands: its cell, and its place in it.
struct Place {
  const float4* cell;
  float fraction[DIM];
};

// A neighbour with no weight has no say, even if it is missing.
__device__ inline float bilinear(const float4* cell, float x, float y) {
  float4 c = __ldg(cell);
  if (x > 0.0f) c.x += x * c.y, c.z += x * c.w;
  if (y > 0.0f) c.x += y * c.z;
  return c.x;
}

// The candidate's Jacobian in the world, at the middle of the fixed image.
__device__ inline double jacobian(const double* world, const double* frame, int row, int column) {
  const double* centre = frame + 2 * SIDE * SIDE;
  double mapped = world[row * SIDE + DIM], weight = world[DIM * SIDE + DIM];
  for (int k = 0; k < DIM; ++k) {
    mapped += world[row * SIDE + k] * centre[k];
    weight += world[DIM * SIDE + k] * centre[k];
  }
  return (world[row * SIDE + column] - mapped / weight * world[DIM * SIDE + column]) / weight;
}

struct Candidate {
  float matrix[SIDE][SIDE];
  const float4 *samples, *cells;
  unsigned count, size[DIM], last[DIM];  // `last` holds the bits of a float

  // The whole block takes part: one thread an entry composes the matrix in pixels, in double precision.
  __device__ Candidate(POPULATION) {
    __shared__ float entries[SIDE][SIDE];
    const long long index = which[blockIdx.x];
    if (threadIdx.x < SIDE * SIDE) {
      const double *world = matrices + (long long)blockIdx.x * SIDE * SIDE, *from_fixed = frames + index * FRAME_WORDS;
      const double* to_moving = from_fixed + SIDE * SIDE;
      const int row = threadIdx.x / SIDE, column = threadIdx.x % SIDE;
      double total = 0;
      for (int j = 0; j < SIDE; ++j) {
        double inner = 0;
        for (int k = 0; k < SIDE; ++k) inner += to_moving[row * SIDE + k] * world[k * SIDE + j];
        total += inner * from_fixed[j * SIDE + column];
      }
      entries[row][column] = total;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; ++i) matrix[i / SIDE][i % SIDE] = entries[i / SIDE][i % SIDE];
    const Pair& pair = pairs[index];
    samples = pair.samples, cells = pair.cells, count = pair.count;
#pragma unroll
    for (int k = 0; k < DIM; ++k) size[k] = pair.size[k], last[k] = __float_as_uint(size[k] - 1.0f);
  }

  __device__ Sample sample(unsigned i) const {
    Sample own;
#pragma unroll
    for (int load = 0; load < SAMPLE_LOADS; ++load) {
      const float4 words = __ldg(samples + (size_t)load * count + i);
      float* to = own.words + 4 * load;
      to[0] = words.x, to[1] = words.y, to[2] = words.z, to[3] = words.w;
    }
    return own;
  }

  __device__ float row(int r, const float* point) const {
    float sum = matrix[r][DIM];
#pragma unroll
    for (int k = 0; k < DIM; ++k) sum += matrix[r][k] * point[k];
    return sum;
  }

  // False if the point lands outside. With SNAP it moves to the nearest pixel.
  template <bool SNAP = false>
  __device__ bool locate(const float* point, Place& place) const {
    const float shrink = PERSPECTIVE ? 1.0f / row(DIM, point) : 1.0f;
    float at[DIM];
    bool inside = true;
#pragma unroll
    for (int k = 0; k < DIM; ++k) {
      at[k] = row(k, point) * shrink;
      inside &= __float_as_uint(at[k]) <= last[k];  // as bits, negative numbers and NaN are the largest
    }
    if (!inside) return false;
    unsigned cell = 0;
#pragma unroll
    for (int k = DIM - 1; k >= 0; --k) {
      if (SNAP) at[k] = floorf(at[k] + 0.5f);
      const unsigned whole = at[k];
      place.fraction[k] = at[k] - whole;
      cell = cell * size[k] + whole;
    }
    place.cell = cells + (size_t)cell * CHANNELS;
    return true;
  }

  __device__ const float4* behind(const float4* cell) const { return cell + (size_t)(size[0] * size[1]) * CHANNELS; }

  __device__ float interpolate(const Place& place, int channel = 0) const {
    float value = bilinear(place.cell + channel, place.fraction[0], place.fraction[1]);
    if constexpr (DIM == 3)
      if (place.fraction[2] > 0.0f)
        value += place.fraction[2] * (bilinear(behind(place.cell) + channel, place.fraction[0], place.fraction[1]) - value);
    return value;
  }
};
