/* Biases and ReLU over contiguous memory. The second half is a template: see each_path.h. */
#ifndef PATH
#include "simd.h"

typedef enum { RELU, RELU_GRAD, BIAS, BIAS_RELU } Pass;

#define TEMPLATE "channels.h"
#define WITH_DOUBLE
#include "each_path.h"

#define run_pass(path, single, ...) PICK_TYPED(pass, path, single)(__VA_ARGS__)

#else

INLINE vec NAMED(rectified)(vec x) { return v_select(x < 0, v_set(0), x); }

/* `other` is the bias or, for RELU_GRAD, where `x` is the gradient, the forward result. `out` may be `x`. */
KERNEL void NAMED(pass)(Pass pass, const void *values, const void *others, void *result, ptrdiff_t first, ptrdiff_t n,
                        ptrdiff_t channels) {
  const real *x = (const real *)values + first, *other = others;
  real *out = (real *)result + first;
  if (pass == RELU)
    for (ptrdiff_t i = 0; i < n; i += LANES) v_store_n(out + i, NAMED(rectified)(v_load_n(x + i, n - i)), n - i);
  else if (pass == RELU_GRAD)
    for (ptrdiff_t i = 0; i < n; i += LANES)
      v_store_n(out + i, v_select(v_load_n(other + first + i, n - i) > 0, v_load_n(x + i, n - i), v_set(0)), n - i);
  else {
    /* A short bias is repeated up to a length that whole vectors fill. */
    real repeated[64 * LANES];
    ptrdiff_t period = channels;
    if (channels % LANES && channels < 64 && n >= 4 * channels * LANES) {
      for (period = 0; period < channels * LANES; period += channels) memcpy(repeated + period, other, channels * REAL_BYTES);
      other = repeated;
    }
    for (; n > 0; n -= period, x += period, out += period)
      for (ptrdiff_t c = 0, left = lesser(period, n); left > 0; c += LANES, left -= LANES) {
        const vec sum = v_load_n(x + c, left) + v_load_n(other + c, left);
        v_store_n(out + c, pass == BIAS_RELU ? NAMED(rectified)(sum) : sum, left);
      }
  }
}

#endif
