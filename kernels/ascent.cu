// Local maximization of the cosine similarity with no visit to the host: this kernel and cosine_sums
// take turns. It takes the steps of optimizers/local.py, whose constants the host defines, along with
// DIM, NEWTON, and the motion model as SIZE, ROTATES, SCALES, SHEARS and PERSPECTIVE. One block a run.

constexpr int SIDE = DIM + 1, ANGLES = DIM * (DIM - 1) / 2, TRACELESS = DIM * (DIM + 1) / 2 - 1;
constexpr int AXIAL = 1 + 2 * SIZE, COUPLES = SIZE * (SIZE - 1) / 2;
constexpr int POINTS = NEWTON ? AXIAL + 2 * COUPLES : AXIAL;

// A row of the table that `AscentRuns` makes.
struct Run {
  double start[SIDE][SIDE], centre[DIM], radius, unit, full_overlap, tolerance, first_pair, pairs;
};

// The fields of LocalOptimum but its history, then what a run must remember between steps.
struct State {
  double parameters[SIZE], score, initial, samples, curvature[SIZE][SIZE];
  double other[SIZE];  // Newton's best point so far, or where coordinate ascent is now
  double highest;      // the score at Newton's best point
  double points;       // how many of the stencil's are scored next; none once the run has stopped
};

template <int N>
struct Matrix {
  double at[N][N];

  __device__ static Matrix identity() {
    Matrix m;
    for (int k = 0; k < N * N; ++k) m.at[k / N][k % N] = k / N == k % N;
    return m;
  }
  __device__ Matrix operator*(const Matrix& right) const {
    Matrix m = {};
    for (int k = 0; k < N * N; ++k)
      for (int j = 0; j < N; ++j) m.at[k / N][k % N] += at[k / N][j] * right.at[j][k % N];
    return m;
  }
};

__device__ inline double impossible() { return __int_as_float(0xff800000); }

// One coordinate of a point of the stencil.
__device__ inline double stencil(int point, int axis) {
  if (point < AXIAL) return (point == 1 + axis) - (point == 1 + SIZE + axis);
  int i = 0, j = (point - AXIAL) % max(COUPLES, 1) + 1;
  for (; j >= SIZE; ++i) j -= SIZE - 2 - i;
  return (axis == i || axis == j) * (point < AXIAL + COUPLES ? 1 : -1) / sqrt(2.0);
}

__device__ inline Matrix<DIM> rotation(const double* vector) {
  Matrix<DIM> turn = Matrix<DIM>::identity(), cross = {};
  cross.at[1][0] = vector[ANGLES - 1];
  if constexpr (DIM == 3) cross.at[2][1] = vector[0], cross.at[0][2] = vector[1];
  double squared = 1e-60;
  for (int k = 0; k < ANGLES; ++k) squared += vector[k] * vector[k];
  const Matrix<DIM> half = cross;
  for (int k = 0; k < DIM * DIM; ++k) cross.at[k / DIM][k % DIM] -= half.at[k % DIM][k / DIM];
  const Matrix<DIM> twice = cross * cross;
  const double angle = sqrt(squared), first = sin(angle) / angle, second = sin(angle / 2) / angle;
  for (int k = 0; k < DIM * DIM; ++k)
    turn.at[k / DIM][k % DIM] += first * cross.at[k / DIM][k % DIM] + 2 * second * second * twice.at[k / DIM][k % DIM];
  return turn;
}

// The run's start after the motion that Model.matrices makes of these parameters.
__device__ inline Matrix<SIDE> moved(const Run& run, const double (&parameters)[SIZE], const float* basis) {
  double relative[SIZE];
  for (int k = 0; k < SIZE; ++k) relative[k] = parameters[k] * run.unit / run.radius;
  Matrix<DIM> linear = Matrix<DIM>::identity(), shape = linear;
#if SHEARS
  for (int b = 0; b < TRACELESS; ++b)
    for (int k = 0; k < DIM * DIM; ++k)
      shape.at[k / DIM][k % DIM] += relative[DIM + ANGLES + 1 + b] * sqrt((double)DIM) * basis[b * DIM * DIM + k];
#endif
#if SCALES
  for (int k = 0; k < DIM * DIM; ++k) shape.at[k / DIM][k % DIM] *= exp(relative[DIM + ANGLES]);
#endif
  if (ROTATES) linear = rotation(relative + DIM) * shape;
  Matrix<SIDE> start, local = Matrix<SIDE>::identity(), there = local, back = local;
  for (int k = 0; k < SIDE * SIDE; ++k) start.at[k / SIDE][k % SIDE] = run.start[k / SIDE][k % SIDE];
  for (int row = 0; row < DIM; ++row) {
    for (int k = 0; k < DIM; ++k) local.at[row][k] = linear.at[row][k];
    local.at[row][DIM] = parameters[row] * run.unit;
    if (PERSPECTIVE) local.at[DIM][row] = relative[SIZE - DIM + row] / run.radius;
    there.at[row][DIM] = -(back.at[row][DIM] = run.centre[row]);
  }
  return start * (back * local * there);
}

// A point's score as LevelObjective gives it, from the sums of each of its pairs' `slices` blocks.
__device__ inline double score_of(const Run& run, const double* sums, int slices, double& samples) {
  double total = samples = 0;
  for (int pair = 0; pair < run.pairs; ++pair) {
    double own[4] = {};
    for (int k = 0; k < 4 * slices; ++k) own[k % 4] += sums[4 * slices * pair + k];
    if (own[0] > 0) total += own[0] * own[1] / sqrt(own[2] * own[3] + COSINE_FLOOR), samples += own[0];
  }
  if (samples == 0 || samples < LEAST_OVERLAP * run.full_overlap) return impossible();
  return total / samples * (run.full_overlap > 0 ? sqrt(fmin(samples / run.full_overlap, 1.0)) : 1.0);
}

__device__ inline double probe_at(double radius, int step, int steps) {
  return NEWTON ? radius : radius * pow(LAST_PROBE, (double)step / max(steps - 1, 1));
}

__device__ inline void coordinate_step(State& state, const double* scores, int best, double probe,
                                       double tolerance, bool is_last) {
  if (scores[best] > state.score) {
    state.score = scores[best];
    for (int k = 0; k < SIZE; ++k) state.parameters[k] = state.other[k] + probe * stencil(best, k);
  }
  if (state.points == 1) return void(state.points = 0);
  double worst = 1e30, steepest = 0, longest = 0;
  for (int p = 0; p < AXIAL; ++p) worst = isfinite(scores[p]) ? fmin(worst, scores[p]) : worst;
  const auto at = [&](int p) { return fmax(scores[p], worst); };
  for (int k = 0; k < SIZE; ++k) steepest = fmax(steepest, fabs(at(1 + k) - at(1 + SIZE + k)) / 2);
  for (int k = 0; k < SIZE; ++k) {
    const double slope = (at(1 + k) - at(1 + SIZE + k)) / 2, curvature = 2 * at(0) - at(1 + k) - at(1 + SIZE + k);
    const double step = slope / (fmax(curvature, fmax(fabs(slope), DAMPING * steepest) / LONGEST_AXIS_STEP) + 1e-300);
    state.other[k] += probe * step;
    longest = fmax(longest, fabs(step));
  }
  state.points = longest < tolerance ? 0 : is_last ? 1 : AXIAL;
}

// Jacobi's method: leaves the eigenvalues on the diagonal, and returns the eigenvectors as columns.
__device__ inline Matrix<SIZE> diagonalize(Matrix<SIZE>& m) {
  Matrix<SIZE> vectors = Matrix<SIZE>::identity();
  for (int sweep = 0, turned = 1; turned && sweep < 12; ++sweep) {
    turned = 0;
    for (int p = 0; p < SIZE; ++p)
      for (int q = p + 1; q < SIZE; ++q) {
        if (fabs(m.at[p][q]) <= 1e-9 * (fabs(m.at[p][p]) + fabs(m.at[q][q]))) continue;
        const double ratio = (m.at[q][q] - m.at[p][p]) / (2 * m.at[p][q]);
        const double tangent = copysign(1.0, ratio) / (fabs(ratio) + sqrt(ratio * ratio + 1));
        const double c = 1 / sqrt(tangent * tangent + 1), s = tangent * c;
        const auto turn = [&](double& a, double& b) {
          const double old = a;
          a = c * a - s * b, b = s * old + c * b;
        };
        for (int k = 0; k < SIZE; ++k) turn(m.at[k][p], m.at[k][q]), turn(vectors.at[k][p], vectors.at[k][q]);
        for (int k = 0; k < SIZE; ++k) turn(m.at[p][k], m.at[q][k]);
        turned = 1;
      }
  }
  return vectors;
}

__device__ inline double length_of(const double (&step)[SIZE]) {
  double squared = 0;
  for (int k = 0; k < SIZE; ++k) squared += step[k] * step[k];
  return sqrt(squared);
}

__device__ inline void newton_step(State& state, const double* scores, int best, double radius, double tolerance) {
  bool smooth = true;
  for (int p = 0; p < state.points; ++p) smooth &= isfinite(scores[p]);
  const auto fall = [&](int p) { return smooth ? scores[0] - scores[p] : 0.0; };
  double slope[SIZE], step[SIZE] = {}, greatest = 0;
  auto& curvature = state.curvature;
  for (int k = 0; k < SIZE; ++k) {
    slope[k] = (fall(1 + SIZE + k) - fall(1 + k)) / 2;
    curvature[k][k] = fall(1 + k) + fall(1 + SIZE + k);
  }
  for (int i = 0, p = AXIAL; i < SIZE && state.points > AXIAL; ++i)
    for (int j = i + 1; j < SIZE; ++j, ++p)
      curvature[i][j] = curvature[j][i] = fall(p) + fall(p + COUPLES) - (curvature[i][i] + curvature[j][j]) / 2;
  Matrix<SIZE> values;
  for (int k = 0; k < SIZE * SIZE; ++k) values.at[k / SIZE][k % SIZE] = curvature[k / SIZE][k % SIZE];
  const Matrix<SIZE> vectors = diagonalize(values);
  for (int k = 0; k < SIZE; ++k) greatest = fmax(greatest, fabs(values.at[k][k]));
  for (int j = 0; j < SIZE; ++j) {
    double along = 0;
    for (int k = 0; k < SIZE; ++k) along += vectors.at[k][j] * slope[k];
    along /= fmax(fabs(values.at[j][j]), FLATTEST * greatest + 1e-12);
    for (int k = 0; k < SIZE; ++k) step[k] += vectors.at[k][j] * along;
  }
  const double excess = fmax(length_of(step) / TRUST_RADIUS, 1.0);
  const bool lost = scores[0] < state.highest;
  double gain = 0;
  for (int k = 0; k < SIZE; ++k) {
    step[k] = lost ? (state.other[k] - state.parameters[k]) / (2 * radius) : smooth ? step[k] / excess : stencil(best, k);
    if (!lost) state.other[k] = state.parameters[k];
    state.parameters[k] += radius * step[k];
    gain += slope[k] * step[k] / 2;
  }
  state.highest = fmax(state.highest, scores[0]);
  state.score = fmax(scores[0] + gain, state.highest);
  state.points = length_of(step) < tolerance ? 0 : length_of(step) > 0.99 * TRUST_RADIUS ? POINTS : AXIAL;
}

// Takes in the sums of stencil `step - 1`, and lays out the candidates of stencil `step`: for each of
// POINTS points, `most_pairs` of them. A run's row of `rows` is its State and then its history.
extern "C" __global__ void __launch_bounds__(THREADS)
ascend(const Run* runs, const float* basis, double radius, int step, int steps, const double* sums,
       int slices, int most_pairs, double* rows, double* matrices, long long* which) {
  __shared__ double scores[POINTS], samples[POINTS];
  const Run& run = runs[blockIdx.x];
  rows += blockIdx.x * (sizeof(State) / sizeof(double) + steps + 1);
  State& state = *(State*)rows;
  double* history = rows + sizeof(State) / sizeof(double);
  const long long first = (long long)blockIdx.x * POINTS * most_pairs;
  const int scored = step ? state.points : 0;
  for (int p = threadIdx.x; p < scored; p += THREADS)
    scores[p] = score_of(run, sums + 4 * slices * (first + p * most_pairs), slices, samples[p]);
  __syncthreads();
  if (threadIdx.x == 0 && step == 0) {
    state = {};
    state.score = state.highest = impossible(), state.points = POINTS;
    for (int k = 0; k <= steps; ++k) history[k] = missing();
  } else if (threadIdx.x == 0 && scored) {
    int best = 0;
    state.samples = 0;
    for (int p = 0; p < scored; ++p) {
      if (scores[p] > scores[best]) best = p;
      state.samples = fmax(state.samples, samples[p]);
    }
    history[step - 1] = scores[best];
    if (step == 1) state.initial = scores[0];
    if constexpr (NEWTON) newton_step(state, scores, best, radius, run.tolerance);
    else coordinate_step(state, scores, best, probe_at(radius, step - 1, steps), run.tolerance, step == steps);
  }
  __syncthreads();
  for (int p = threadIdx.x; p < POINTS; p += THREADS) {
    double parameters[SIZE];
    for (int k = 0; k < SIZE; ++k)
      parameters[k] = (NEWTON ? state.parameters : state.other)[k] + probe_at(radius, step, steps) * stencil(p, k);
    const Matrix<SIDE> matrix = moved(run, parameters, basis);
    for (int pair = 0; pair < most_pairs; ++pair) {
      const long long candidate = first + p * most_pairs + pair;
      which[candidate] = p < state.points && pair < run.pairs ? run.first_pair + pair : -1;
      ((Matrix<SIDE>*)matrices)[candidate] = matrix;
    }
  }
}
