/* Copies a tile of any strides, which are in bytes, to contiguous rows. Values only move, so `real` stands for every
   type of its size. A template: see each_path.h. */

KERNEL void NAMED(copy_tile)(char *to, ptrdiff_t to_row, const char *from, ptrdiff_t from_row, ptrdiff_t from_column,
                             ptrdiff_t rows, ptrdiff_t columns) {
  if (from_row == REAL_BYTES && from_column != REAL_BYTES && from_column && rows > 2 && columns > 2) {
    for (ptrdiff_t top = 0; top < rows; top += LANES)
      for (ptrdiff_t left = 0; left < columns; left += LANES) {
        vec square[LANES];
        const char *source = from + top * REAL_BYTES + left * from_column;
        UNROLLED for (int i = 0; i < LANES; i++)
          square[i] = v_load_n((const real *)(source + lesser(i, columns - left - 1) * from_column), rows - top);
        v_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++)
          if (top + i < rows) v_store_n((real *)(to + (top + i) * to_row) + left, square[i], columns - left);
      }
    return;
  }
  for (; rows > 0; rows--, to += to_row, from += from_row) {
    real *const row = (real *)to;
    ptrdiff_t c = 0;
    if (from_column == REAL_BYTES) {
      for (; c < columns; c += LANES) v_store_n(row + c, v_load_n((const real *)from + c, columns - c), columns - c);
    } else if (from_column == 0) {
      __typeof__((ivec){0}[0]) bits; /* As a whole number, since arithmetic would change some NaNs. */
      memcpy(&bits, from, REAL_BYTES);
      for (; c < columns; c += LANES) v_store_n(row + c, (vec)((ivec){0} | bits), columns - c);
    } else {
      for (; c < columns; c++) memcpy(row + c, from + c * from_column, REAL_BYTES);
    }
  }
}
