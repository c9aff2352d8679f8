/* The inner loops of product.h. A template: see each_path.h.

   A tile of the result stays in registers. Values of `a` are broadcast from where they lie, and vectors of `b` come from
   a panel that was packed for the purpose. The order of a sum's terms does not depend on its tile. */

#define MOST_VECTORS (VECTOR_BYTES == 64 ? 4 : 2) /* Six rows of as many fill the registers. */
#define PANEL (MOST_VECTORS * LANES)
#define EACH_ROW UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)

typedef struct {
  const real *a, *b;
  real *out;
  const ptrdiff_t *a_rows, *out_rows, *a_inner, *b_inner;
  ptrdiff_t rows, width, depth, b_pitch;
  int adds;
} NAMED(Strip);

/* Rows past the strip's end are computed, and dropped. */
INLINE void NAMED(tile)(const int rows, const int vectors, const NAMED(Strip) *strip, ptrdiff_t top) {
  const ptrdiff_t *a_inner = strip->a_inner, *const end = a_inner + strip->depth, b_pitch = strip->b_pitch;
  const ptrdiff_t left = strip->rows - top;
  const real *a[8], *b = strip->b;
  vec sums[8][MOST_VECTORS], values[MOST_VECTORS];
  EACH_ROW {
    a[i] = strip->a + strip->a_rows[top + (i < left ? i : 0)];
    EACH_VECTOR sums[i][v] = v_set(0);
  }
  if (strip->depth > 32)
    EACH_ROW if (i < left) EACH_VECTOR __builtin_prefetch(strip->out + strip->out_rows[top + i] + v * LANES, 1);
#define ADD_TERM(k)                                                                     \
  EACH_VECTOR values[v] = v_load(b + k * b_pitch + v * LANES);                          \
  EACH_ROW EACH_VECTOR sums[i][v] = v_fma(v_set(a[i][a_inner[k]]), values[v], sums[i][v]);
  /* Each row of the next tile gets a turn once in a cache line. The processor does not foresee so many short runs. */
  const ptrdiff_t *const next_rows = strip->a_rows + top + rows;
  for (unsigned turn = 0; a_inner + 1 < end; a_inner += 2, b += 2 * b_pitch, turn = (turn + 1) % 8) {
    __builtin_prefetch((const real *)((uintptr_t)(strip->a + *a_inner) + (uintptr_t)next_rows[turn] * REAL_BYTES));
    ADD_TERM(0)
    ADD_TERM(1)
  }
  if (a_inner < end) {
    ADD_TERM(0)
  }
#undef ADD_TERM
  const ptrdiff_t last = strip->width - (vectors - 1) * LANES, *out_rows = strip->out_rows + top;
  const int adds = strip->adds;
  real *const out = strip->out;
  EACH_ROW if (i < left) {
    real *const to = out + out_rows[i];
    if (adds) EACH_VECTOR sums[i][v] += v_load_n(to + v * LANES, v + 1 < vectors ? LANES : last);
    EACH_VECTOR v_store_n(to + v * LANES, sums[i][v], v + 1 < vectors ? LANES : last);
  }
}

INLINE void NAMED(tiles)(const int vectors, const NAMED(Strip) *strip) {
  const int rows = vectors == MOST_VECTORS ? 6 : 8;
  ptrdiff_t top = 0;
  for (; strip->rows - top > 4; top += rows) NAMED(tile)(rows, vectors, strip, top);
  for (; top < strip->rows; top += 2) NAMED(tile)(2, vectors, strip, top);
}

KERNEL void NAMED(multiply_strip)(const NAMED(Strip) *strip) {
  if (strip->width <= LANES) NAMED(tiles)(1, strip);
  else if (strip->width <= 2 * LANES) NAMED(tiles)(2, strip);
#if VECTOR_BYTES == 64
  else if (strip->width <= 3 * LANES) NAMED(tiles)(3, strip);
  else NAMED(tiles)(4, strip);
#endif
}

/* Copies `width` values, `step` apart, from each of `depth` places, to rows that are filled up to whole vectors. */
KERNEL void NAMED(pack)(const real *from, const ptrdiff_t *places, ptrdiff_t depth, ptrdiff_t width, ptrdiff_t step,
                        real *to) {
  const ptrdiff_t pitch = round_up(width, LANES);
  if (step == 1 || width == 1) {
    for (ptrdiff_t k = 0; k < depth; k++, to += pitch) {
      const real *row = from + places[k], *ahead = from + places[lesser(k + 8, depth - 1)];
      UNROLLED for (int c = 0; c < greater(PANEL, STRIP_ROWS); c += LANES) if (c < width) {
        __builtin_prefetch(ahead + c);
        v_store(to + c, v_load_n(row + c, width - c));
      }
    }
    return;
  }
  for (ptrdiff_t c = 0; c < width; c += LANES)
    for (ptrdiff_t k = 0, run; k < depth; k += run) { /* Places that lie side by side are loaded at once. */
      run = lesser(LANES, depth - k);
      ptrdiff_t gaps = 0;
      if (run == LANES)
        for (int i = 0; i < LANES; i++) gaps |= places[k + i] - places[k] - i;
      if (gaps || run < LANES)
        for (run = 1; run < LANES && k + run < depth && places[k + run] == places[k] + run;) run++;
      vec square[LANES];
      const real *source = from + places[k] + c * step;
      if (run == LANES && c + LANES <= width) {
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = v_load(source + i * step);
        v_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) v_store(to + (k + i) * pitch + c, square[i]);
        continue;
      }
      vec partial[LANES] = {0};
      for (int i = 0; i < lesser(LANES, width - c); i++) partial[i] = v_load_n(source + i * step, run);
      v_transpose(partial);
      for (int i = 0; i < run; i++) v_store(to + (k + i) * pitch + c, partial[i]);
    }
}

/* The last two panels share what is left evenly, since a narrow one is slow. */
INLINE ptrdiff_t NAMED(panel_width)(ptrdiff_t left) {
  return left <= PANEL ? left : left < 2 * PANEL ? round_up(divide_up(left, 2), LANES) : PANEL;
}

INLINE int NAMED(are_adjacent)(const ptrdiff_t *places, ptrdiff_t count) {
  ptrdiff_t gaps = 0;
  for (ptrdiff_t i = 0; i < count; i++) gaps |= places[i] - places[0] - i;
  return !gaps;
}

/* For at most MOST_DEPTH terms, whose places are in the workspace. `further` more follow them in the product. */
INLINE void NAMED(multiply_block)(const Part *part, Workspace *space, ptrdiff_t depth, ptrdiff_t further, int adds) {
  const Product *product = part->product;
  const Grid *inner = &product->inner;
  const real *const b = part->b;
  real *const packed = (real *)space->b;
  /* Packing pays only if the panel is used often, and is not already as good as packed. A panel that does not fill its
     last vector can stay in place too if what is read beyond it, and dropped, belongs to later rows. */
  const ptrdiff_t pitch = inner->b[2];
  const int has_even_rows = product->b_step == 1 && depth &&
                            (inner->counts[1] == 1 || inner->b[1] == inner->counts[2] * pitch) &&
                            (inner->counts[0] == 1 || inner->b[0] == inner->counts[1] * inner->counts[2] * pitch);
  const int b_in_place = has_even_rows && (part->rows <= 8 || (size_t)pitch <= PANEL);
  const int may_overrun = part->rows <= STRIP_ROWS && pitch > 0 && further >= LANES;
#define STAYS(width) (b_in_place && (width % LANES == 0 || may_overrun))
  for (ptrdiff_t c = 0, width; c < part->columns; c += width) {
    width = NAMED(panel_width)(part->columns - c);
    if (!STAYS(width))
      NAMED(pack)(b + c * product->b_step, space->b_inner, depth, width, product->b_step, packed + c * depth);
  }
  /* In a transposed `a` each term lies in a cache line of its own, and with a long step those evict each other. */
  const int a_is_scattered = inner->a[2] * REAL_BYTES >= 512 && part->columns > PANEL;
  for (ptrdiff_t top = 0; top < part->rows; top += STRIP_ROWS) {
    NAMED(Strip) strip = {
        .a = part->a, .a_rows = part->a_rows + top, .a_inner = space->a_inner, .out_rows = part->out_rows + top,
        .rows = lesser(STRIP_ROWS, part->rows - top), .depth = depth, .adds = adds};
    if (a_is_scattered && NAMED(are_adjacent)(strip.a_rows, strip.rows)) {
      NAMED(pack)(strip.a + strip.a_rows[0], strip.a_inner, depth, strip.rows, 1, (real *)space->a);
      for (ptrdiff_t i = 0; i < strip.rows; i++) space->packed_rows[i] = i;
      for (ptrdiff_t k = 0; k < depth; k++) space->packed_inner[k] = k * round_up(strip.rows, LANES);
      strip.a = (real *)space->a, strip.a_rows = space->packed_rows, strip.a_inner = space->packed_inner;
    }
    for (ptrdiff_t c = 0; c < part->columns; c += strip.width) {
      strip.width = NAMED(panel_width)(part->columns - c);
      strip.out = (real *)part->out + c;
      if (STAYS(strip.width))
        strip.b = b + space->b_inner[0] + c, strip.b_pitch = pitch;
      else
        strip.b = packed + c * depth, strip.b_pitch = round_up(strip.width, LANES);
      NAMED(multiply_strip)(&strip);
    }
  }
#undef STAYS
}

/* Where each column is a product of its own, a tile is some rows of one vector, and nothing is packed. */
INLINE void NAMED(channel_tile)(const int rows, const NAMED(Strip) *strip, ptrdiff_t top, ptrdiff_t c, ptrdiff_t n) {
  const real *a[9], *const b = strip->b + c;
  vec sums[9];
  EACH_ROW a[i] = strip->a + strip->a_rows[top + i] + c, sums[i] = v_set(0);
  for (ptrdiff_t k = 0; k < strip->depth; k++) {
    const vec value = v_load_n(b + strip->b_inner[k], n);
    const ptrdiff_t at = strip->a_inner[k];
    EACH_ROW sums[i] = v_fma(v_load_n(a[i] + at, n), value, sums[i]);
  }
  EACH_ROW {
    real *const to = strip->out + strip->out_rows[top + i] + c;
    v_store_n(to, strip->adds ? sums[i] + v_load_n(to, n) : sums[i], n);
  }
}

INLINE ptrdiff_t NAMED(channel_tiles)(const int rows, const NAMED(Strip) *strip, ptrdiff_t top) {
  const ptrdiff_t rest = strip->width % LANES, whole = strip->width - rest;
  for (; top + rows <= strip->rows; top += rows) {
    for (ptrdiff_t c = 0; c < whole; c += LANES) NAMED(channel_tile)(rows, strip, top, c, LANES);
    if (rest > 0) NAMED(channel_tile)(rows, strip, top, whole, rest);
  }
  return top;
}

KERNEL void NAMED(multiply_channels)(const Part *part, const Workspace *space, ptrdiff_t depth, int adds) {
  const NAMED(Strip) strip = {part->a, part->b, part->out, part->a_rows, part->out_rows, space->a_inner,
                              space->b_inner, part->rows, part->columns, depth, 0, adds};
  NAMED(channel_tiles)(1, &strip, NAMED(channel_tiles)(9, &strip, 0));
}

/* For one column, which would leave a tile's vectors nearly empty. Rows of `a` and the column are contiguous. */
KERNEL void NAMED(multiply_column)(const Part *part) {
  const real *const b = (const real *)part->b + part->first;
  for (ptrdiff_t row = 0; row < part->rows; row++) {
    const real *const a = (const real *)part->a + part->a_rows[row] + part->first;
    real *const to = (real *)part->out + part->out_rows[row];
    vec sums[4] = {0};
    ptrdiff_t k = 0;
    for (; k + 4 * LANES <= part->depth; k += 4 * LANES)
      UNROLLED for (int v = 0; v < 4; v++) sums[v] = v_fma(v_load(a + k + v * LANES), v_load(b + k + v * LANES), sums[v]);
    for (; k < part->depth; k += LANES)
      sums[0] = v_fma(v_load_n(a + k, part->depth - k), v_load_n(b + k, part->depth - k), sums[0]);
    *to = v_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) + (part->adds ? *to : 0);
  }
}

/* For at most MOST_PANEL_BYTES of columns. */
KERNEL void NAMED(multiply_part)(const Part *part, Workspace *space) {
  const Grid *inner = &part->product->inner;
  if (part->product->columns == 1 && inner->counts[2] == points(inner) && inner->a[2] == 1 && inner->b[2] == 1 &&
      inner->counts[2] >= 32) {
    NAMED(multiply_column)(part);
    return;
  }
  const ptrdiff_t most = part->product->a_step ? MOST_CHANNEL_DEPTH : MOST_DEPTH;
  const ptrdiff_t each = part->depth <= most ? most : round_up(divide_up(part->depth, divide_up(part->depth, most)), 16);
  ptrdiff_t done = 0;
  do {
    const ptrdiff_t depth = lesser(each, part->depth - done);
    locate(inner->counts, inner->a, part->first + done, depth, space->a_inner);
    locate(inner->counts, inner->b, part->first + done, depth, space->b_inner);
    if (part->product->a_step)
      NAMED(multiply_channels)(part, space, depth, part->adds || done);
    else
      NAMED(multiply_block)(part, space, depth, points(inner) - part->first - done - depth, part->adds || done);
  } while ((done += each) < part->depth);
}

/* Gives a part the sum of `count` contiguous results, which lie `apart` elements from each other. */
KERNEL void NAMED(add_results)(const Part *part, const void *results, ptrdiff_t pitch, ptrdiff_t count, ptrdiff_t apart) {
  for (ptrdiff_t row = 0; row < part->rows; row++)
    for (ptrdiff_t c = 0; c < part->columns; c += LANES) {
      const ptrdiff_t n = part->columns - c;
      const real *from = (const real *)results + row * pitch + c;
      real *to = (real *)part->out + part->out_rows[row] + c;
      vec sum = part->adds ? v_load_n(to, n) : v_set(0);
      for (ptrdiff_t i = 0; i < count; i++) sum += v_load_n(from + i * apart, n);
      v_store_n(to, sum, n);
    }
}

KERNEL void NAMED(locate_points)(const ptrdiff_t *counts, const ptrdiff_t *steps, ptrdiff_t first, ptrdiff_t n,
                                 ptrdiff_t *to) {
  locate(counts, steps, first, n, to);
}

#undef MOST_VECTORS
#undef PANEL
#undef EACH_ROW
#undef EACH_VECTOR
