/* exp, tanh, sigmoid, erf and erfc of float vectors, to a few units in the last place over their whole range. NaN
   gives NaN. A template: see each_path.h. */

#define POLYNOMIAL(x, ...) \
  NAMED(horner)(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec NAMED(horner)(vec x, const float *highest_first, int count) {
  vec y = v_set(highest_first[0]);
  UNROLLED for (int i = 1; i < count; i++) y = v_fma(y, x, v_set(highest_first[i]));
  return y;
}

/* Writes exp(x + rest) as 2**n * (1 + result), where `rest` is small. */
INLINE vec NAMED(reduced_expm1)(vec x, vec rest, vec *n) {
  const vec rounder = v_set(0x1.8p23f);
  *n = v_fma(x, v_set(1.44269504f), rounder) - rounder;
  /* ln 2 in two parts, of which the first is so short that its multiples are exact. */
  const vec r = v_fma(*n, v_set(-0x1.62e4p-1f), x) + v_fma(*n, v_set(-1.42860682e-6f), rest);
  return v_fma(POLYNOMIAL(r, 1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f), r * r, r);
}

/* x * 2**n for a whole `n` from -200 to 200. */
INLINE vec NAMED(scaled)(vec x, vec n) {
#if VECTOR_BYTES == 64
  return _mm512_scalef_ps(x, n);
#else
  const ivec whole = __builtin_convertvector(n, ivec), half = whole >> 1;
  return x * (vec)((half + 127) << 23) * (vec)((whole - half + 127) << 23);
#endif
}

INLINE vec v_exp(vec x) {
  /* Masked logits underflow by the thousand, and many processors are slow to arrive at 0 by arithmetic. */
  const ivec vanishes = x < -104.f;
  vec n;
  const vec y = NAMED(reduced_expm1)(v_select(vanishes, v_set(0), v_min(v_set(89), x)), v_set(0), &n) + 1;
  return v_select(vanishes, v_set(0), NAMED(scaled)(y, n));
}

INLINE vec NAMED(with_sign_of)(vec magnitude, vec x) { return (vec)((ivec)magnitude | ((ivec)x & INT32_MIN)); }

INLINE vec v_tanh(vec x) {
  vec n;
  const vec rest = NAMED(reduced_expm1)(2 * v_min(v_set(10), v_abs(x)), v_set(0), &n);
  const vec power = NAMED(scaled)(v_set(1), n), expm1 = v_fma(power, rest, power - 1);
  return NAMED(with_sign_of)(expm1 / (expm1 + 2), x);
}

INLINE vec v_sigmoid(vec x) {
  const vec small = v_exp(-v_abs(x));
  return v_select(x < 0, small, v_set(1)) / (1 + small);
}

/* The polynomials below are least-squares fits of the relative error, at Chebyshev's nodes. */
INLINE vec NAMED(erfc_of_positive)(vec x) {
  const ivec vanishes = x > 10.1f;
  x = v_select(vanishes, v_set(0), x);
  const vec t = 2 / (2 + x), high = (vec)((ivec)x & ~0xfff); /* With half of the bits, its square is exact. */
  const vec ratio = t * POLYNOMIAL(t - 0.5f, -0.0601549409f, 0.0490461774f, 0.0954743475f, -0.103148878f,
                                   -0.171870723f, 0.145749763f, 0.558939099f, 0.68716085f, 0.510791361f);
  vec n;
  const vec rest = NAMED(reduced_expm1)(-high * high, (high - x) * (high + x), &n);
  return v_select(vanishes, v_set(0), NAMED(scaled)(v_fma(ratio, rest, ratio), n));
}

INLINE vec v_erfc(vec x) {
  const vec tail = v_select(x == 0, v_set(1), NAMED(erfc_of_positive)(v_abs(x)));
  return v_select(x < 0, 2 - tail, tail);
}

INLINE vec v_erf(vec x) {
  const vec size = v_abs(x);
  const vec near = size * POLYNOMIAL(x * x, -0.000562539615f, 0.00491602346f, -0.0267099496f, 0.112801306f,
                                     -0.37612319f, 1.12837911f);
  return NAMED(with_sign_of)(v_select(size < 1, near, 1 - NAMED(erfc_of_positive)(size)), x);
}

#undef POLYNOMIAL
