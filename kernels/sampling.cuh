// Warping sample points into a moving image. The host defines DIM and THREADS.
// NaN marks a missing value. Axes are in the order x, y[, z].

// The bits of the index of a candidate's image pair, then its matrix row by row.
constexpr int CANDIDATE_WORDS = (DIM + 1) * (DIM + 1) + 1;

// An address that the compiler must keep as it is. Left free, it would add the pair's 64-bit offset
// again at every load. Loads through it say by __ldg that they are global and read-only.
__device__ inline const float* pinned(const float* address) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(address));
#endif
  return address;
}

struct Cell {
  unsigned first;       // the corner with the lowest index
  unsigned step[DIM];   // to the far corner along each axis; 0 where that has no weight
  float fraction[DIM];
};

struct Candidate {
  float matrix[DIM + 1][DIM + 1];
  int pair, size[3];
  bool affine;

  __device__ Candidate(const float* __restrict__ words, int width, int height, int depth)
      : pair(__float_as_int(words[0])), size{width, height, depth}, affine(true) {
#pragma unroll
    for (int i = 0; i < CANDIDATE_WORDS - 1; ++i) matrix[i / (DIM + 1)][i % (DIM + 1)] = words[1 + i];
#pragma unroll
    for (int k = 0; k <= DIM; ++k) affine &= matrix[DIM][k] == (k == DIM ? 1.0f : 0.0f);
  }

  __device__ long long pixels() const { return (long long)size[0] * size[1] * size[2]; }

  __device__ float row(int r, const float (&point)[DIM]) const {
    float sum = matrix[r][DIM];
#pragma unroll
    for (int k = 0; k < DIM; ++k) sum += matrix[r][k] * point[k];
    return sum;
  }

  // Finds where sample i of the (DIM, samples) points lands; false if that is outside.
  // With SNAP it moves to the nearest pixel.
  template <bool SNAP = false>
  __device__ bool locate(const float* points, unsigned samples, unsigned i, Cell& cell) const {
    float point[DIM], at[DIM];
#pragma unroll
    for (int k = 0; k < DIM; ++k) point[k] = __ldg(points + (size_t)k * samples + i);
    const float shrink = affine ? 1.0f : __fdividef(1.0f, row(DIM, point));
    bool inside = true;
#pragma unroll
    for (int k = 0; k < DIM; ++k) {
      at[k] = row(k, point) * shrink;
      inside &= at[k] >= 0.0f && at[k] <= size[k] - 1;
    }
    cell.first = 0;
#pragma unroll
    for (int k = 0, stride = 1; k < DIM; stride *= size[k++]) {
      if (SNAP) at[k] = floorf(at[k] + 0.5f);
      const unsigned whole = inside ? at[k] : 0.0f;
      cell.fraction[k] = at[k] - whole;
      cell.step[k] = cell.fraction[k] > 0.0f ? stride : 0;
      cell.first += whole * stride;
    }
    return inside;
  }
};

// Linear interpolation over the first AXES axes, from the corner at index `first`.
template <int AXES>
__device__ inline float interpolate(const float* image, const Cell& cell, unsigned first) {
  if constexpr (AXES == 0) {
    return __ldg(image + first);
  } else {
    const float near = interpolate<AXES - 1>(image, cell, first);
    const float far = interpolate<AXES - 1>(image, cell, first + cell.step[AXES - 1]);
    return near + cell.fraction[AXES - 1] * (far - near);
  }
}

// Adds each thread's terms over the block, in a fixed order, into the block's own row of `sums`.
// There are gridDim.y rows a candidate. The host adds those, so no float is added atomically.
template <int TERMS>
__device__ inline void write_totals(const float (&own)[TERMS], double* sums) {
  __shared__ float parts[TERMS][THREADS + 1];  // padded against bank conflicts
#pragma unroll
  for (int term = 0; term < TERMS; ++term) parts[term][threadIdx.x] = own[term];
  __syncthreads();
  for (int term = threadIdx.x; term < TERMS; term += THREADS) {
    double total = 0;
    for (int i = 0; i < THREADS; ++i) total += parts[term][i];
    sums[((long long)blockIdx.x * gridDim.y + blockIdx.y) * TERMS + term] = total;
  }
}
