/* Inner loops over contiguous memory, for float and double. The compiler vectorizes them; where the loader can
   choose between builds of a function, there is an AVX2 one too. Both give the same bits. */
#include <float.h>
#include <math.h>
#include <stddef.h>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)
#define TW_LOOP __attribute__((target_clones("avx2", "default"), unused)) static void
#else
#define TW_LOOP static inline void
#endif

#ifdef __GNUC__
#define TW_INLINE static inline __attribute__((always_inline))
#else
#define TW_INLINE static inline
#endif

/* Before a short loop with independent steps. If GCC unrolled it first, it would no longer vectorize it. */
#if defined(__GNUC__) && !defined(__clang__)
#define TW_ONE_VECTOR _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#else
#define TW_ONE_VECTOR
#endif

/* A moment that decays for long becomes subnormal, which is many times slower to compute with. */
#define TW_FLUSH(x, TINY) (((x) < TINY) & ((x) > -TINY) ? 0 : (x))

#define TW_DEFINE_LOOPS(T, SQRT, TINY)                                                                       \
  TW_LOOP adam_##T(T *__restrict w, T *__restrict m, T *__restrict v, const T *__restrict g, ptrdiff_t n,    \
                   T keep, T step, T rest_1, T rest_2, T epsilon) {                                          \
    /* The range in which a number's square neither vanishes nor overflows. Adam's step does not depend on   \
       the scale of the gradients, so a larger one is clipped. An infinite one still gives NaN. */           \
    const T least = SQRT(TINY), most = 1 / least;                                                            \
    for (ptrdiff_t i = 0; i < n; i++) {                                                                      \
      T slope = g[i] > most ? most : g[i];                                                                   \
      slope = (slope < -most ? -most : slope) + (g[i] - g[i]);                                               \
      T mean = m[i] + (slope - m[i]) * rest_1;                                                               \
      T square = v[i] + (slope * slope - v[i]) * rest_2;                                                     \
      m[i] = mean = TW_FLUSH(mean, TINY);                                                                    \
      v[i] = square = TW_FLUSH(square, TINY);                                                                \
      T root = SQRT(square) + epsilon;                                                                       \
      w[i] = w[i] * keep - step * mean / (root < least ? least : root);                                      \
    }                                                                                                        \
  }                                                                                                          \
  TW_LOOP momentum_##T(T *__restrict w, T *__restrict m, const T *__restrict g, ptrdiff_t n, T keep, T rate, \
                       T momentum, int nesterov) {                                                           \
    for (ptrdiff_t i = 0; i < n; i++) {                                                                      \
      T velocity = m[i] * momentum - rate * g[i];                                                            \
      m[i] = velocity = TW_FLUSH(velocity, TINY);                                                            \
      w[i] = w[i] * keep + (nesterov ? velocity * momentum - rate * g[i] : velocity);                        \
    }                                                                                                        \
  }                                                                                                          \
  TW_LOOP descent_##T(T *__restrict w, const T *__restrict g, ptrdiff_t n, T keep, T rate) {                 \
    for (ptrdiff_t i = 0; i < n; i++) w[i] = w[i] * keep - rate * g[i];                                      \
  }

TW_DEFINE_LOOPS(float, sqrtf, FLT_MIN)
TW_DEFINE_LOOPS(double, sqrt, DBL_MIN)
