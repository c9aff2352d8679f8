/* A float32 matrix product whose left operand is never laid out: its entry (i, j) is a[rows[i] + columns[j]].
   It needs AVX2 and FMA, which are looked for at run time. Without them, callers use BLAS. */
#include <stdint.h>

#define TILE_ROWS 6 /* Twelve sums, two values of `b` and one of `a` fill the vector registers. */
#define TILE_WIDTH 16
#define CHUNK 256 /* This many rows of `b` stay in the cache while every tile passes over them. */

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32)
#include <immintrin.h>

static int has_indexed_product(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

#define EACH_ROW _Pragma("GCC unroll 6") for (int i = 0; i < TILE_ROWS; i++)

/* out (m, n) = or += left (m, k) @ b (k, n), for `n` a multiple of TILE_WIDTH. */
__attribute__((target("avx2,fma"))) static void product_avx2(
    const float *a, const int64_t *rows, const int64_t *columns, const float *b, float *out, int64_t m, int64_t k,
    int64_t n, int add) {
  for (int64_t start = 0; start < k; start += CHUNK, add = 1) {
    const int64_t stop = start + CHUNK < k ? start + CHUNK : k;
    for (int64_t top = 0; top < m; top += TILE_ROWS) {
      const float *from[TILE_ROWS];
      EACH_ROW from[i] = a + rows[top + i < m ? top + i : top]; /* Rows past the end are computed, and dropped. */
      for (int64_t left = 0; left < n; left += TILE_WIDTH) {
        __m256 low[TILE_ROWS], high[TILE_ROWS];
        EACH_ROW low[i] = high[i] = _mm256_setzero_ps();
        const float *right = b + start * n + left;
        for (int64_t j = start; j < stop; j++, right += n) {
          const __m256 b_low = _mm256_loadu_ps(right), b_high = _mm256_loadu_ps(right + 8);
          const int64_t column = columns[j];
          EACH_ROW {
            const __m256 value = _mm256_set1_ps(from[i][column]);
            low[i] = _mm256_fmadd_ps(value, b_low, low[i]);
            high[i] = _mm256_fmadd_ps(value, b_high, high[i]);
          }
        }
        EACH_ROW if (top + i < m) {
          float *to = out + (top + i) * n + left;
          _mm256_storeu_ps(to, add ? _mm256_add_ps(low[i], _mm256_loadu_ps(to)) : low[i]);
          _mm256_storeu_ps(to + 8, add ? _mm256_add_ps(high[i], _mm256_loadu_ps(to + 8)) : high[i]);
        }
      }
    }
  }
}

#define WIDE_ROWS 8
#define EACH_WIDE_ROW _Pragma("GCC unroll 8") for (int i = 0; i < WIDE_ROWS; i++)
#define EACH_VECTOR _Pragma("GCC unroll 2") for (int v = 0; v < vectors; v++)

/* The same sums in the same order, and so the same bits, on tiles that are one or two vectors wide. */
__attribute__((target("avx512f"), always_inline)) static inline void product_avx512_by(
    const int vectors, const float *a, const int64_t *rows, const int64_t *columns, const float *b, float *out,
    int64_t m, int64_t k, int64_t n, int add) {
  for (int64_t start = 0; start < k; start += CHUNK, add = 1) {
    const int64_t stop = start + CHUNK < k ? start + CHUNK : k;
    for (int64_t top = 0; top < m; top += WIDE_ROWS) {
      const float *from[WIDE_ROWS];
      EACH_WIDE_ROW from[i] = a + rows[top + i < m ? top + i : top];
      for (int64_t left = 0; left < n; left += vectors * TILE_WIDTH) {
        __m512 sums[WIDE_ROWS][2], values[2];
        EACH_WIDE_ROW EACH_VECTOR sums[i][v] = _mm512_setzero_ps();
        const float *right = b + start * n + left;
        for (int64_t j = start; j < stop; j++, right += n) {
          const int64_t column = columns[j];
          EACH_VECTOR values[v] = _mm512_loadu_ps(right + v * TILE_WIDTH);
          EACH_WIDE_ROW EACH_VECTOR sums[i][v] = _mm512_fmadd_ps(_mm512_set1_ps(from[i][column]), values[v], sums[i][v]);
        }
        EACH_WIDE_ROW if (top + i < m) EACH_VECTOR {
          float *to = out + (top + i) * n + left + v * TILE_WIDTH;
          _mm512_storeu_ps(to, add ? _mm512_add_ps(sums[i][v], _mm512_loadu_ps(to)) : sums[i][v]);
        }
      }
    }
  }
}

__attribute__((target("avx512f"))) static void product_avx512(
    const float *a, const int64_t *rows, const int64_t *columns, const float *b, float *out, int64_t m, int64_t k,
    int64_t n, int add) {
  if (n % (2 * TILE_WIDTH))
    product_avx512_by(1, a, rows, columns, b, out, m, k, n, add);
  else
    product_avx512_by(2, a, rows, columns, b, out, m, k, n, add);
}

static int has_wide_vectors(void) { return __builtin_cpu_supports("avx512f"); }

#define indexed_product(wide, ...) ((wide) ? product_avx512 : product_avx2)(__VA_ARGS__)

#else
static int has_wide_vectors(void) { return 0; }
static int has_indexed_product(void) { return 0; }
#define indexed_product(...) ((void)0)
#endif
