/* Inner loops that add float or double terms in double. With `squares`, a term is its squared distance from a
   center. The order of the additions is written out, so every build gives the same bits. */
#include "loops.h"

#define SUM_LANES 16 /* Independent sums, so that an addition need not wait for the one before. */

TW_INLINE double term(double value, double center, int squares) {
  return squares ? (value - center) * (value - center) : value;
}

#define TW_DEFINE_SUMS(T)                                                                                    \
  TW_INLINE double sum_of_run_##T(const T *x, ptrdiff_t n, double center, int squares) {                     \
    double sum = 0;                                                                                          \
    ptrdiff_t i = 0;                                                                                         \
    if (n >= SUM_LANES) {                                                                                    \
      double lanes[SUM_LANES] = {0};                                                                         \
      for (; i + SUM_LANES <= n; i += SUM_LANES)                                                             \
        for (int c = 0; c < SUM_LANES; c++) lanes[c] += term(x[i + c], center, squares);                     \
      for (int c = 0; c < 4; c++) sum += (lanes[c] + lanes[c + 4]) + (lanes[c + 8] + lanes[c + 12]);         \
    }                                                                                                        \
    for (; i < n; i++) sum += term(x[i], center, squares);                                                   \
    return sum;                                                                                              \
  }                                                                                                          \
  TW_INLINE void add_columns_##T(const T *x, const double *centers, double *__restrict sums, ptrdiff_t rows, \
                                 ptrdiff_t width, ptrdiff_t pitch, int squares) {                            \
    if (pitch == 1) {                                                                                        \
      sums[0] += sum_of_run_##T(x, rows, squares ? centers[0] : 0, squares);                                 \
      return;                                                                                                \
    }                                                                                                        \
    for (; rows >= 4; rows -= 4, x += 4 * pitch) /* Four at a time, for fewer waits on `sums`. */            \
      for (ptrdiff_t c = 0; c < width; c++) {                                                                \
        const double center = squares ? centers[c] : 0;                                                      \
        sums[c] += (term(x[c], center, squares) + term(x[c + pitch], center, squares)) +                     \
                   (term(x[c + 2 * pitch], center, squares) + term(x[c + 3 * pitch], center, squares));      \
      }                                                                                                      \
    for (; rows > 0; rows--, x += pitch)                                                                     \
      for (ptrdiff_t c = 0; c < width; c++) sums[c] += term(x[c], squares ? centers[c] : 0, squares);        \
  }                                                                                                          \
  /* Adds `width` columns of `rows` rows, which lie `pitch` apart. Given `centers`, it adds squares. */      \
  TW_LOOP add_rows_##T(const T *x, const double *centers, double *sums, ptrdiff_t rows, ptrdiff_t width,     \
                       ptrdiff_t pitch) {                                                                    \
    if (centers)                                                                                             \
      add_columns_##T(x, centers, sums, rows, width, pitch, 1);                                              \
    else                                                                                                     \
      add_columns_##T(x, centers, sums, rows, width, pitch, 0);                                              \
  }

TW_DEFINE_SUMS(float)
TW_DEFINE_SUMS(double)
