/* Normalizing the rows or the columns of a matrix of floats. The second half is a template: see each_path.h.

   The arithmetic is in double precision, in which no square of a float overflows or vanishes, and memory sets the pace
   in any case. Sums are of distances from the first value, so a large offset cancels before anything is rounded. */
#ifndef PATH
#include "simd.h"

#define BLOCK_ROWS 8 /* A column's sums stay in registers for this many. */

typedef struct {
  const float *x, *g; /* `g` is the gradient of the result, or NULL in the forward pass. */
  float *out;         /* It may be either of them. */
  const double *scale, *offset;
  /* Each task has its own sums for each column. For rows they are the gradients of the scale and the offset. For
     columns, with d the distance from the first row, they are of d and d * d and, with a gradient, of g and g * d. */
  double *sums;
  double *coefficients; /* For each column: its mean, and a, b and c in out = a * (x - mean) + b + c * g. */
  ptrdiff_t rows, width, task_rows;
  double epsilon;
  int centers, path;
} Normalization;

/* What is divided by a deviation of 0 is itself 0, and stays so. */
static inline double inverse_deviation(double variance, double epsilon) {
  const double square = (variance < 0 ? 0 : variance) + epsilon;
  return square == 0 ? 0 : 1 / sqrt(square);
}

#define TEMPLATE "normalization.h"
#define WITH_DOUBLE
#include "each_path.h"

#define DEFINE_TASK(name)                                                                             \
  static void name##_task(void *pointer, ptrdiff_t task) {                                            \
    const Normalization *job = pointer;                                                               \
    const ptrdiff_t first = task * job->task_rows;                                                    \
    PICK_FOR(name, double, job->path)(*job, task, first, lesser(first + job->task_rows, job->rows)); \
  }
DEFINE_TASK(normalize_rows)
DEFINE_TASK(row_gradients)
DEFINE_TASK(sum_columns)
DEFINE_TASK(map_columns)

/* From the tasks' sums to the coefficients. Also gives the means and variances or, with a gradient, the gradients of
   the scale and the offset. */
static void solve_columns(const Normalization *job, ptrdiff_t tasks, float *first, float *second) {
  const ptrdiff_t width = job->width, each = (job->g ? 4 : 2) * width;
  double *const sums = job->sums, *const means = job->coefficients, *a = means + width, *b = a + width, *c = b + width;
  for (ptrdiff_t task = 1; task < tasks; task++)
    for (ptrdiff_t i = 0; i < each; i++) sums[i] += sums[task * each + i];
  for (ptrdiff_t i = 0; i < width; i++) {
    const double mean = sums[i] / job->rows, variance = sums[width + i] / job->rows - mean * mean;
    const double factor = inverse_deviation(variance, job->epsilon), slope = factor * job->scale[i];
    means[i] = job->x[i] + mean;
    if (job->g) {
      const double by_offset = sums[2 * width + i], by_scale = (sums[3 * width + i] - mean * by_offset) * factor;
      a[i] = -slope * factor * by_scale / job->rows, b[i] = -slope * by_offset / job->rows, c[i] = slope;
      first[i] = by_scale, second[i] = by_offset;
    } else {
      a[i] = slope, b[i] = job->offset[i];
      first[i] = means[i], second[i] = variance < 0 ? 0 : variance;
    }
  }
}

#elif REAL_BYTES == 4

/* For the instance for doubles, in which these names mean its own. */
typedef vec NAMED(Whole);
INLINE vec NAMED(load_some)(const float *from, ptrdiff_t n) { return v_load_n(from, n); }
INLINE void NAMED(store_some)(float *to, vec x, ptrdiff_t n) { v_store_n(to, x, n); }

#else

typedef float NAMED(floats) __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef union {
  JOIN(Whole, float, PATH) whole;
  NAMED(floats) half;
} NAMED(Halves);

INLINE vec NAMED(load_floats)(const float *from, ptrdiff_t n) {
  NAMED(floats) x;
  if (n >= LANES) memcpy(&x, from, sizeof x);
  else x = (NAMED(Halves)){JOIN(load_some, float, PATH)(from, n)}.half;
#if VECTOR_BYTES == 64
  return _mm512_cvtps_pd(x);
#elif VECTOR_BYTES == 32
  return _mm256_cvtps_pd(x);
#else
  return __builtin_convertvector(x, vec);
#endif
}

INLINE void NAMED(store_floats)(float *to, vec x, ptrdiff_t n) {
  const NAMED(floats) narrow = __builtin_convertvector(x, NAMED(floats));
  if (n >= LANES) {
    memcpy(to, &narrow, sizeof narrow);
    return;
  }
  NAMED(Halves) both = {{0}};
  both.half = narrow;
  JOIN(store_some, float, PATH)(to, both.whole, n);
}

INLINE vec NAMED(distances)(const float *from, double origin, ptrdiff_t n) {
  const vec d = NAMED(load_floats)(from, n) - origin;
  return n >= LANES ? d : v_select(v_first(n), d, v_set(0));
}

#define LOAD(from) NAMED(load_floats)(from, n)
#define ADD_TO(to, x) v_store_n(to, v_load_n(to, n) + (x), n)
/* Runs the statements for each vector of a row, which starts at `i` and has `n` values. */
#define EACH_VECTOR(...)                        \
  do {                                          \
    ptrdiff_t i = 0;                            \
    for (; i + LANES <= width; i += LANES) {    \
      const ptrdiff_t n = LANES;                \
      __VA_ARGS__;                              \
    }                                           \
    const ptrdiff_t n = width - i;              \
    if (n) {                                    \
      __VA_ARGS__;                              \
    }                                           \
  } while (0)

KERNEL void NAMED(normalize_rows)(const Normalization job, ptrdiff_t task, ptrdiff_t row, ptrdiff_t end) {
  const ptrdiff_t width = job.width;
  const double share = 1.0 / width;
  for (; row < end; row++) {
    const float *x = job.x + row * width;
    float *out = job.out + row * width;
    const double origin = job.centers ? x[0] : 0;
    vec sum = {0}, squares = {0};
    EACH_VECTOR(const vec d = NAMED(distances)(x + i, origin, n); sum += d; squares = v_fma(d, d, squares));
    const double shift = job.centers ? v_sum(sum) * share : 0, mean = origin + shift;
    const double factor = inverse_deviation(v_sum(squares) * share - shift * shift, job.epsilon);
    EACH_VECTOR(const vec y = (LOAD(x + i) - mean) * factor;
                const vec offset = job.centers ? v_load_n(job.offset + i, n) : v_set(0);
                NAMED(store_floats)(out + i, v_fma(y, v_load_n(job.scale + i, n), offset), n));
  }
}

KERNEL void NAMED(row_gradients)(const Normalization job, ptrdiff_t task, ptrdiff_t row, ptrdiff_t end) {
  const ptrdiff_t width = job.width;
  const double share = 1.0 / width;
  double *const by_scale = memset(job.sums + task * 2 * width, 0, 2 * width * sizeof(double));
  double *const by_offset = by_scale + width;
  for (; row < end; row++) {
    const float *x = job.x + row * width, *g = job.g + row * width;
    float *out = job.out + row * width;
    const double origin = job.centers ? x[0] : 0;
    vec sum = {0}, squares = {0}, slopes = {0}, products = {0};
    EACH_VECTOR(const vec d = NAMED(distances)(x + i, origin, n), t = LOAD(g + i) * v_load_n(job.scale + i, n);
                sum += d; squares = v_fma(d, d, squares); slopes += t; products = v_fma(t, d, products));
    const double shift = job.centers ? v_sum(sum) * share : 0, mean = origin + shift;
    const double level = job.centers ? v_sum(slopes) * share : 0;
    const double factor = inverse_deviation(v_sum(squares) * share - shift * shift, job.epsilon);
    const vec radial = v_set((shift * level - v_sum(products) * share) * factor);
    EACH_VECTOR(const vec y = (LOAD(x + i) - mean) * factor, upstream = LOAD(g + i);
                const vec centered = v_fma(upstream, v_load_n(job.scale + i, n), v_set(-level));
                NAMED(store_floats)(out + i, v_fma(y, radial, centered) * factor, n);
                v_store_n(by_scale + i, v_fma(upstream, y, v_load_n(by_scale + i, n)), n);
                ADD_TO(by_offset + i, upstream));
  }
}

INLINE void NAMED(sum_block)(const Normalization *job, const int with_gradient, ptrdiff_t at, ptrdiff_t rows,
                             double *sums, ptrdiff_t i, ptrdiff_t n) {
  const ptrdiff_t width = job->width;
  const vec origin = LOAD(job->x + i);
  vec sum = {0}, squares = {0}, slopes = {0}, products = {0};
  for (at += i; rows > 0; rows--, at += width) {
    const vec d = LOAD(job->x + at) - origin, g = with_gradient ? LOAD(job->g + at) : v_set(0);
    sum += d, squares = v_fma(d, d, squares), slopes += g, products = v_fma(g, d, products);
  }
  ADD_TO(sums + i, sum), ADD_TO(sums + width + i, squares);
  if (with_gradient) ADD_TO(sums + 2 * width + i, slopes), ADD_TO(sums + 3 * width + i, products);
}

KERNEL void NAMED(sum_columns)(const Normalization job, ptrdiff_t task, ptrdiff_t row, ptrdiff_t end) {
  const ptrdiff_t width = job.width, each = (job.g ? 4 : 2) * width;
  double *const sums = memset(job.sums + task * each, 0, each * sizeof(double));
  for (; row < end; row += BLOCK_ROWS) {
    const ptrdiff_t rows = lesser(BLOCK_ROWS, end - row);
    if (job.g) EACH_VECTOR(NAMED(sum_block)(&job, 1, row * width, rows, sums, i, n));
    else EACH_VECTOR(NAMED(sum_block)(&job, 0, row * width, rows, sums, i, n));
  }
}

KERNEL void NAMED(map_columns)(const Normalization job, ptrdiff_t task, ptrdiff_t row, ptrdiff_t end) {
  const ptrdiff_t width = job.width;
  const double *const mean = job.coefficients, *a = mean + width, *b = a + width, *c = b + width;
  for (ptrdiff_t at = row * width; at < end * width; at += width)
    EACH_VECTOR(vec y = v_fma(LOAD(job.x + at + i) - v_load_n(mean + i, n), v_load_n(a + i, n), v_load_n(b + i, n));
                if (job.g) y = v_fma(LOAD(job.g + at + i), v_load_n(c + i, n), y);
                NAMED(store_floats)(job.out + at + i, y, n));
}

#undef LOAD
#undef ADD_TO
#undef EACH_VECTOR
#endif
