/* The operations on vectors that C has no operator for. A template: see each_path.h. */
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
#if REAL_BYTES == 4
typedef int32_t ivec __attribute__((vector_size(VECTOR_BYTES))); /* A comparison gives -1 or 0 in each lane. */
#define BY_TYPE(name) name##_ps
#else
typedef int64_t ivec __attribute__((vector_size(VECTOR_BYTES)));
#define BY_TYPE(name) name##_pd
#endif

#if LANES == 2
#define EACH_INDEX(f) f(0), f(1)
#elif LANES == 4
#define EACH_INDEX(f) f(0), f(1), f(2), f(3)
#elif LANES == 8
#define EACH_INDEX(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define EACH_INDEX(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#endif
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_INDEX(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (ivec){EACH_INDEX(f)})
#endif
#define ZIP_LOW(i) (i / 2 + i % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)

INLINE vec v_set(real x) { return x - (vec){0}; }

INLINE vec v_load(const real *from) {
  vec x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINE void v_store(real *to, vec x) { memcpy(to, &x, sizeof x); }

/* Holds in the first `n` lanes. */
INLINE ivec v_first(ptrdiff_t n) { return (ivec){EACH_INDEX()} < (int32_t)lesser(n, LANES); }

/* These two touch only the first `n` values, where `n` is not negative and may exceed LANES. Other lanes load as 0.
   The sanitizer does not see masked accesses, so it gets the plain loops. */
INLINE vec v_load_n(const real *from, ptrdiff_t n) {
  if (n >= LANES) return v_load(from);
#if VECTOR_BYTES == 64 && !defined(__SANITIZE_ADDRESS__)
  return BY_TYPE(_mm512_maskz_loadu)((1u << n) - 1, from);
#elif VECTOR_BYTES == 32 && !defined(__SANITIZE_ADDRESS__)
  return BY_TYPE(_mm256_maskload)(from, (__m256i)v_first(n));
#else
  vec x = {0};
  for (int i = 0; i < LANES - 1; i++)
    if (i < n) x[i] = from[i];
  return x;
#endif
}

INLINE void v_store_n(real *to, vec x, ptrdiff_t n) {
  if (n >= LANES) {
    v_store(to, x);
    return;
  }
#if VECTOR_BYTES == 64 && !defined(__SANITIZE_ADDRESS__)
  BY_TYPE(_mm512_mask_storeu)(to, (1u << n) - 1, x);
#elif VECTOR_BYTES == 32 && !defined(__SANITIZE_ADDRESS__)
  BY_TYPE(_mm256_maskstore)(to, (__m256i)v_first(n), x);
#else
  for (int i = 0; i < LANES - 1; i++)
    if (i < n) to[i] = x[i];
#endif
}

/* a * b + c, rounded once where the processor can. */
INLINE vec v_fma(vec a, vec b, vec c) {
#if VECTOR_BYTES == 64
  return BY_TYPE(_mm512_fmadd)(a, b, c);
#elif VECTOR_BYTES == 32
  return BY_TYPE(_mm256_fmadd)(a, b, c);
#elif defined(__aarch64__)
  for (int i = 0; i < LANES; i++) c[i] = REAL_BYTES == 4 ? fmaf(a[i], b[i], c[i]) : fma(a[i], b[i], c[i]);
  return c;
#else
  return a * b + c;
#endif
}

INLINE vec v_select(ivec holds, vec yes, vec no) { return (vec)((holds & (ivec)yes) | (~holds & (ivec)no)); }

/* Like v_load_n, but the other lanes are minus infinity, which changes no maximum and no sum of exponentials. */
INLINE vec v_load_logits(const real *from, ptrdiff_t n) {
  return n >= LANES ? v_load(from) : v_select(v_first(n), v_load_n(from, n), v_set(-INFINITY));
}

/* Where either is NaN, these give `b`. */
#if VECTOR_BYTES == 64
INLINE vec v_max(vec a, vec b) { return BY_TYPE(_mm512_max)(a, b); }
INLINE vec v_min(vec a, vec b) { return BY_TYPE(_mm512_min)(a, b); }
#elif VECTOR_BYTES == 32
INLINE vec v_max(vec a, vec b) { return BY_TYPE(_mm256_max)(a, b); }
INLINE vec v_min(vec a, vec b) { return BY_TYPE(_mm256_min)(a, b); }
#else
INLINE vec v_max(vec a, vec b) { return v_select(a > b, a, b); }
INLINE vec v_min(vec a, vec b) { return v_select(a < b, a, b); }
#endif

INLINE vec v_abs(vec x) { return (vec)((ivec)x & ~(ivec)v_set(-0.0)); }

INLINE real v_sum(vec x) {
  UNROLLED for (int left = LANES; left > 1; left /= 2) x = SHUFFLE(x, x, ZIP_LOW) + SHUFFLE(x, x, ZIP_HIGH);
  return x[0];
}

/* Of the lanes. It may pass over a NaN. */
INLINE real v_largest(vec x) {
  UNROLLED for (int left = LANES; left > 1; left /= 2) x = v_max(SHUFFLE(x, x, ZIP_LOW), SHUFFLE(x, x, ZIP_HIGH));
  return x[0];
}

/* Of a square of LANES vectors, in place. */
INLINE void v_transpose(vec *rows) {
  UNROLLED for (int left = LANES; left > 1; left /= 2) {
    vec zipped[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_LOW);
      zipped[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_HIGH);
    }
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
  }
}

#undef BY_TYPE
#undef EACH_INDEX
#undef SHUFFLE
#undef ZIP_LOW
#undef ZIP_HIGH
