/* One kind of product that covers matrices, batches of them and convolutions, with no operand laid out first:

       out[item, row, column] = the sum over k of a[item, row, k] * b[item, k, column]

   Each of item, row and k walks a grid of three axes, so a row can be a pixel of a batch of images, and k a place in
   its window. This file multiplies a part of a product on one thread. product_tasks.h cuts it into parts. */
#ifndef TW_PRODUCT_H
#define TW_PRODUCT_H

#include "simd.h"

#define MOST_DEPTH 320       /* Terms that are added in registers, and rows of `b` that stay in the cache. */
#define MOST_CHANNEL_DEPTH 64
#define MOST_PANEL_BYTES 1024 /* Of one such row. */
#define MOST_ROWS 1536
#define STRIP_ROWS 48   /* These pass over all of the packed `b` while they are in the cache. */
#define LOOK_AHEAD 16   /* Rows past the last whose places, whatever those hold, may be prefetched. */
#define LONGEST_SUM 4096 /* A longer one is cut in halves, so that the error grows only with its logarithm. */

/* The steps are in elements, and the last axis is the quickest. */
typedef struct {
  ptrdiff_t counts[3], a[3], b[3], out[3];
} Grid;

typedef struct {
  ptrdiff_t a, b, out; /* Where each begins. */
  Grid items, rows, inner;
  /* The step from one column to the next. In `out` it is 1. In `a` it is 0, or else 1 as in `b`: each column is then a
     product of its own, as each channel is in a depthwise convolution. */
  ptrdiff_t columns, a_step, b_step;
} Product;

/* What one thread needs. Its start must be that of a cache line. */
typedef struct {
  char b[MOST_DEPTH * MOST_PANEL_BYTES], a[MOST_DEPTH * STRIP_ROWS * sizeof(double)];
  ptrdiff_t a_rows[MOST_ROWS + LOOK_AHEAD], packed_rows[STRIP_ROWS + LOOK_AHEAD], out_rows[MOST_ROWS];
  ptrdiff_t a_inner[MOST_DEPTH], b_inner[MOST_DEPTH], packed_inner[MOST_DEPTH];
} Workspace;

/* Some rows and columns of one item, and the terms from `first` on. */
typedef struct {
  const Product *product;
  const void *a, *b;
  void *out;
  const ptrdiff_t *a_rows, *out_rows;
  ptrdiff_t rows, columns, first, depth;
  int adds; /* To what `out` holds. */
} Part;

static inline ptrdiff_t points(const Grid *grid) { return grid->counts[0] * grid->counts[1] * grid->counts[2]; }

/* The positions of `n` points of a grid, from number `first` on. */
static inline __attribute__((always_inline)) void locate(const ptrdiff_t *counts, const ptrdiff_t *steps,
                                                         ptrdiff_t first, ptrdiff_t n, ptrdiff_t *to) {
  ptrdiff_t outer = 0, middle = 0, at = first;
  if (n && at >= counts[2]) middle = at / counts[2], at %= counts[2], outer = middle / counts[1], middle %= counts[1];
  for (const ptrdiff_t step = steps[2]; n > 0; at = 0) {
    const ptrdiff_t run = lesser(n, counts[2] - at);
    ptrdiff_t position = outer * steps[0] + middle * steps[1] + at * step;
    for (ptrdiff_t i = 0; i < run; i++, position += step) to[i] = position;
    to += run, n -= run;
    if (++middle == counts[1]) middle = 0, outer++;
  }
}

#define TEMPLATE "product_tiles.h"
#define WITH_DOUBLE
#include "each_path.h"

#endif
