/* The largest or least values along the middle axis of (outer, rows, inner). NaN wins. The second half is a template:
   see each_path.h. */
#ifndef PATH
#include "simd.h"

#define TEMPLATE "extremes.h"
#define WITH_DOUBLE
#include "each_path.h"

#define find_extremes(path, single, ...) PICK_TYPED(extremes, path, single)(__VA_ARGS__)

#else

INLINE vec NAMED(larger)(vec value, vec top) { return v_select(value != value, value, v_max(value, top)); }

/* For the results from `first` up to `end`. With a `sign` of -1, the largest values are the least. */
KERNEL void NAMED(extremes)(const void *values, void *results, ptrdiff_t first, ptrdiff_t end, ptrdiff_t rows,
                            ptrdiff_t inner, int sign) {
  const real by = sign;
  for (ptrdiff_t at = first, width; at < end; at += width) {
    real *out = (real *)results + at;
    if (inner == 1) {
      const real *x = (const real *)values + at * rows;
      vec top = v_set(-INFINITY);
      for (ptrdiff_t i = 0; i < rows; i += LANES)
        top = NAMED(larger)(v_select(v_first(rows - i), by * v_load_n(x + i, rows - i), top), top);
      const real nans = v_sum(v_select(top != top, top, v_set(0)));
      *out = nans != nans ? nans : by * v_largest(top), width = 1;
      continue;
    }
    const real *x = (const real *)values + at / inner * rows * inner + at % inner;
    vec tops[4];
    width = lesser(lesser(inner - at % inner, end - at), 4 * LANES);
    UNROLLED for (int v = 0; v < 4; v++) tops[v] = v_set(-INFINITY);
    for (ptrdiff_t row = 0; row < rows; row++, x += inner)
      UNROLLED for (int v = 0; v < 4; v++)
        if (v * LANES < width) tops[v] = NAMED(larger)(by * v_load_n(x + v * LANES, width - v * LANES), tops[v]);
    UNROLLED for (int v = 0; v < 4; v++)
      if (v * LANES < width) v_store_n(out + v * LANES, by * tops[v], width - v * LANES);
  }
}

#endif
