/* `condition ? x : y` for one row of any strides, with no branch to mispredict. A template: see each_path.h. */

INLINE vec NAMED(operand)(const char *from, ptrdiff_t step, ptrdiff_t n) {
  if (step == REAL_BYTES) return v_load_n((const real *)from, n);
  ivec bits = {0};
  __typeof__(bits[0]) one;
  if (step == 0) return memcpy(&one, from, REAL_BYTES), (vec)(bits | one);
  for (int i = 0; i < lesser(n, LANES); i++) memcpy(&one, from + i * step, REAL_BYTES), bits[i] = one;
  return (vec)bits;
}

KERNEL void NAMED(select_row)(char *const *starts, const ptrdiff_t *steps, ptrdiff_t n) {
  typedef signed char Flags __attribute__((vector_size(LANES)));
  real *out = (real *)starts[0];
  const char *condition = starts[1], *x = starts[2], *y = starts[3];
  const ptrdiff_t condition_step = steps[1], x_step = steps[2], y_step = steps[3];
  for (; n > 0; n -= LANES, out += LANES, condition += LANES * condition_step, x += LANES * x_step, y += LANES * y_step) {
    Flags flags = {0};
    if (condition_step == 1 && n >= LANES)
      memcpy(&flags, condition, LANES);
    else if (condition_step == 0)
      flags |= (signed char)*condition;
    else
      for (int i = 0; i < lesser(n, LANES); i++) flags[i] = condition[i * condition_step];
    ivec holds;
    for (int i = 0; i < LANES; i++) holds[i] = flags[i];
    v_store_n(out, v_select(holds != 0, NAMED(operand)(x, x_step, n), NAMED(operand)(y, y_step, n)), n);
  }
}
