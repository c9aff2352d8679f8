/* The functions of vector_math.h as inner loops of ufuncs. The second half is a template: see each_path.h. */
#ifndef PATH
#include <complex.h>

#include "simd.h"

#define TEMPLATE "functions.h"
#include "each_path.h"

static int (*path_in_use)(void);

#define DEFINE_LOOP(name, type, value)                                                           \
  static void name(char **arrays, const ptrdiff_t *count, const ptrdiff_t *strides, void *data) { \
    for (ptrdiff_t i = 0; i < *count; i++) {                                                     \
      const type x = *(const type *)(arrays[0] + i * strides[0]);                                \
      *(type *)(arrays[1] + i * strides[1]) = value;                                             \
    }                                                                                            \
  }
#define DEFINE_FLOAT_LOOP(name)                                                                            \
  static void name##_floats(char **arrays, const ptrdiff_t *count, const ptrdiff_t *strides, void *data) { \
    PICK(name, path_in_use())(arrays[0], strides[0], arrays[1], strides[1], *count);                       \
  }

DEFINE_FLOAT_LOOP(exp)
DEFINE_FLOAT_LOOP(tanh)
DEFINE_FLOAT_LOOP(sigmoid)
DEFINE_FLOAT_LOOP(erf)
DEFINE_FLOAT_LOOP(erfc)
DEFINE_LOOP(erf_doubles, double, erf(x))
DEFINE_LOOP(erfc_doubles, double, erfc(x))
DEFINE_LOOP(sigmoid_doubles, double, x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)))
DEFINE_LOOP(sigmoid_complex_floats, float complex, 1 / (1 + cexpf(-x)))
DEFINE_LOOP(sigmoid_complex_doubles, double complex, 1 / (1 + cexp(-x)))

#else

/* Values that are not contiguous pass through a vector too, so that a result does not depend on the layout. */
#define DEFINE_KERNEL(name)                                                                             \
  KERNEL void NAMED(name)(const char *x, ptrdiff_t x_step, char *y, ptrdiff_t y_step, ptrdiff_t count) { \
    if (x_step == REAL_BYTES && y_step == REAL_BYTES)                                                   \
      for (; count > 0; count -= LANES, x += VECTOR_BYTES, y += VECTOR_BYTES)                           \
        v_store_n((real *)y, v_##name(v_load_n((const real *)x, count)), count);                        \
    for (; count > 0; count -= LANES) {                                                                 \
      real lanes[LANES] = {0};                                                                          \
      for (int i = 0; i < lesser(count, LANES); i++, x += x_step) lanes[i] = *(const real *)x;          \
      v_store(lanes, v_##name(v_load(lanes)));                                                          \
      for (int i = 0; i < lesser(count, LANES); i++, y += y_step) *(real *)y = lanes[i];                \
    }                                                                                                   \
  }

DEFINE_KERNEL(exp)
DEFINE_KERNEL(tanh)
DEFINE_KERNEL(sigmoid)
DEFINE_KERNEL(erf)
DEFINE_KERNEL(erfc)
#undef DEFINE_KERNEL

#endif
