/* The functions of vector_math.h and a few more as inner loops of ufuncs. The second half is a template: see
   each_path.h. */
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

#define DEFINE_BINARY_FLOAT_LOOP(name)                                                                     \
  static void name##_floats(char **arrays, const ptrdiff_t *count, const ptrdiff_t *strides, void *data) { \
    PICK(name, path_in_use())(arrays, strides, *count);                                                    \
  }

DEFINE_BINARY_FLOAT_LOOP(tanh_grad)
DEFINE_BINARY_FLOAT_LOOP(sigmoid_grad)

/* NumPy's power takes fifty times as long for a negative base, so it gets the magnitudes. `data` is its loop. */
static void power_floats(char **arrays, const ptrdiff_t *count, const ptrdiff_t *strides, void *data) {
  const struct {
    void (*function)(char **, const ptrdiff_t *, const ptrdiff_t *, void *);
    void *data;
  } *numpys = data;
  float magnitudes[256], powers[256];
  for (ptrdiff_t done = 0, n; (n = lesser(*count - done, 256)) > 0; done += n) {
    char *x = arrays[0] + done * strides[0], *y = arrays[1] + done * strides[1], *z = arrays[2] + done * strides[2];
    PICK(magnitude, path_in_use())(x, strides[0], (char *)magnitudes, 4, n);
    numpys->function((char *[]){(char *)magnitudes, y, (char *)powers}, &n, (ptrdiff_t[]){4, strides[1], 4}, numpys->data);
    PICK(give_signs, path_in_use())(x, y, powers, z, strides, n);
  }
}

DEFINE_LOOP(erf_doubles, double, erf(x))
DEFINE_LOOP(erfc_doubles, double, erfc(x))
DEFINE_LOOP(sigmoid_doubles, double, x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)))
DEFINE_LOOP(sigmoid_complex_floats, float complex, 1 / (1 + cexpf(-x)))
DEFINE_LOOP(sigmoid_complex_doubles, double complex, 1 / (1 + cexp(-x)))

#else

/* Values that are not contiguous pass through a vector too, so that a result does not depend on the layout. */
INLINE vec NAMED(take)(const char *from, ptrdiff_t step, ptrdiff_t at, ptrdiff_t count) {
  if (step == REAL_BYTES) return v_load_n((const real *)from + at, count - at);
  if (step == 0) return v_set(*(const real *)from);
  vec x = {0};
  for (int i = 0; i < lesser(count - at, LANES); i++) x[i] = *(const real *)(from + (at + i) * step);
  return x;
}

INLINE void NAMED(put)(char *to, ptrdiff_t step, ptrdiff_t at, ptrdiff_t count, vec x) {
  if (step == REAL_BYTES)
    v_store_n((real *)to + at, x, count - at);
  else
    for (int i = 0; i < lesser(count - at, LANES); i++) *(real *)(to + (at + i) * step) = x[i];
}

#define v_magnitude v_abs
#define DEFINE_KERNEL(name)                                                                              \
  KERNEL void NAMED(name)(const char *x, ptrdiff_t x_step, char *y, ptrdiff_t y_step, ptrdiff_t count) { \
    for (ptrdiff_t at = 0; at < count; at += LANES)                                                      \
      NAMED(put)(y, y_step, at, count, v_##name(NAMED(take)(x, x_step, at, count)));                     \
  }
#define DEFINE_GRADIENT(name, value)                                                                  \
  KERNEL void NAMED(name)(char *const *arrays, const ptrdiff_t *steps, ptrdiff_t count) {             \
    for (ptrdiff_t at = 0; at < count; at += LANES) {                                                 \
      const vec y = NAMED(take)(arrays[0], steps[0], at, count), g = NAMED(take)(arrays[1], steps[1], at, count); \
      NAMED(put)(arrays[2], steps[2], at, count, value);                                              \
    }                                                                                                 \
  }

/* Every float from 2**23 on is whole. */
INLINE ivec NAMED(is_whole)(vec magnitude) { return (magnitude >= 0x1p23f) | (magnitude + 0x1p23f - 0x1p23f == magnitude); }

/* From |x| ** y to x ** y. */
KERNEL void NAMED(give_signs)(const char *bases, const char *exponents, const float *powers, char *out,
                              const ptrdiff_t *steps, ptrdiff_t count) {
  for (ptrdiff_t at = 0; at < count; at += LANES) {
    const vec x = NAMED(take)(bases, steps[0], at, count), y = v_abs(NAMED(take)(exponents, steps[1], at, count));
    const ivec whole = NAMED(is_whole)(y), odd = whole & ~NAMED(is_whole)(y / 2);
    const vec z = (vec)((ivec)v_load_n(powers + at, count - at) ^ ((ivec)x & odd & INT32_MIN));
    NAMED(put)(out, steps[2], at, count, v_select((x < 0) & (x > -INFINITY) & ~whole, v_set(NAN), z));
  }
}

DEFINE_GRADIENT(tanh_grad, g * (1 - y * y))
DEFINE_GRADIENT(sigmoid_grad, g * y * (1 - y))
DEFINE_KERNEL(magnitude)
DEFINE_KERNEL(exp)
DEFINE_KERNEL(tanh)
DEFINE_KERNEL(sigmoid)
DEFINE_KERNEL(erf)
DEFINE_KERNEL(erfc)
#undef DEFINE_KERNEL
#undef DEFINE_GRADIENT
#undef v_magnitude

#endif
