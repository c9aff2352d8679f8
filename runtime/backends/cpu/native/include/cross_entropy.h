/* Softmax cross-entropy of contiguous rows against class indices. The second half is a template: see each_path.h. */
#ifndef PATH
#include "simd.h"

typedef struct {
  const void *logits, *g; /* With `g`, the losses' gradient, `out` is that of the logits, and may be the logits. */
  const int64_t *labels;
  void *out;
  ptrdiff_t rows, classes, task_rows;
  int single, path;
} CrossEntropy;

#define TEMPLATE "cross_entropy.h"
#define WITH_DOUBLE
#include "each_path.h"

static void cross_entropy_task(void *pointer, ptrdiff_t task) {
  const CrossEntropy *job = pointer;
  const ptrdiff_t first = task * job->task_rows;
  PICK_TYPED(cross_entropy, job->path, job->single)(*job, first, lesser(first + job->task_rows, job->rows));
}

#else

INLINE vec NAMED(weights_of)(vec x) {
#if REAL_BYTES == 4
  return v_exp(x);
#else
  for (int i = 0; i < LANES; i++) x[i] = exp(x[i]);
  return x;
#endif
}

KERNEL void NAMED(cross_entropy)(const CrossEntropy job, ptrdiff_t row, ptrdiff_t end) {
  const ptrdiff_t n = job.classes;
  for (; row < end; row++) {
    const real *x = (const real *)job.logits + row * n;
    real *out = (real *)job.out + (job.g ? row * n : row);
    vec largest = v_set(-INFINITY);
    for (ptrdiff_t i = 0; i < n; i += LANES) largest = v_max(v_load_logits(x + i, n - i), largest);
    const real top = v_largest(largest);
    double total = 0; /* Vectors take only short blocks, so that the error does not grow with `n`. */
    for (ptrdiff_t i = 0; i < n;) {
      vec sum = v_set(0);
      for (const ptrdiff_t stop = lesser(n, i + 32 * LANES); i < stop; i += LANES) {
        const vec weight = NAMED(weights_of)(v_load_logits(x + i, n - i) - top);
        if (job.g) v_store_n(out + i, weight, n - i);
        sum += weight;
      }
      total += v_sum(sum);
    }
    const int64_t label = job.labels[row];
    if (!job.g) {
      *out = log(total) - ((double)x[label] - top);
      continue;
    }
    const double factor = ((const real *)job.g)[row] / total, own = (out[label] - total) * factor;
    for (ptrdiff_t i = 0; i < n; i += LANES) v_store_n(out + i, v_load_n(out + i, n - i) * (real)factor, n - i);
    out[label] = own;
  }
}

#endif
