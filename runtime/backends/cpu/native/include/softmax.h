/* Softmax, or its logarithm, of contiguous rows of floats. The second half is a template: see each_path.h. */
#ifndef PATH
#include "simd.h"

#define TEMPLATE "softmax.h"
#include "each_path.h"

#define softmax_rows(path, ...) PICK(softmax, path)(__VA_ARGS__)

#else

KERNEL void NAMED(softmax)(const float *x, float *y, ptrdiff_t rows, ptrdiff_t n, int logarithm) {
  for (; rows > 0; rows--, x += n, y += n) {
    vec largest = v_set(-INFINITY);
    for (ptrdiff_t i = 0; i < n; i += LANES) largest = v_max(v_load_logits(x + i, n - i), largest);
    const float top = v_largest(largest);
    double total = 0; /* Floats take only short blocks, so that the error does not grow with `n`. */
    for (ptrdiff_t i = 0; i < n;) {
      vec sum = v_set(0);
      for (const ptrdiff_t end = lesser(n, i + 32 * LANES); i < end; i += LANES) {
        const vec weight = v_exp(v_load_logits(x + i, n - i) - top);
        if (!logarithm) v_store_n(y + i, weight, n - i);
        sum += weight;
      }
      total += v_sum(sum);
    }
    const float by = logarithm ? log(total) : total;
    for (ptrdiff_t i = 0; i < n; i += LANES)
      v_store_n(y + i, logarithm ? v_load_n(x + i, n - i) - top - by : v_load_n(y + i, n - i) / by, n - i);
  }
}

#endif
