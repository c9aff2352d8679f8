/* One step of an LSTM or a GRU for one example, forward and backward. A template: see each_path.h.

   `x`, `product`, `bias` and `record` hold one stretch of `n` values for each gate. */
#define EACH_VECTOR_OF(n) for (ptrdiff_t at = 0, left = n; left > 0; at += LANES, left -= LANES)
#define GET(from, stretch) v_load_n((from) + (stretch) * n + at, left)
#define PUT(to, stretch, value) v_store_n((to) + (stretch) * n + at, value, left)

/* Records the gates and the new memory. */
KERNEL void NAMED(lstm_step)(const real *x, const real *product, const real *bias, real *h, real *c, real *record,
                             ptrdiff_t n) {
#define SUM(stretch) (GET(x, stretch) + (GET(product, stretch) + GET(bias, stretch)))
  EACH_VECTOR_OF(n) {
    const vec write = v_sigmoid(SUM(0)), forget = v_sigmoid(SUM(1));
    const vec candidate = v_tanh(SUM(2)), read = v_sigmoid(SUM(3));
    const vec memory = forget * GET(c, 0) + write * candidate;
    PUT(record, 0, write), PUT(record, 1, forget), PUT(record, 2, candidate), PUT(record, 3, read);
    PUT(record, 4, memory), PUT(c, 0, memory), PUT(h, 0, read * v_tanh(memory));
  }
#undef SUM
}

/* `g` is the gradient of this step's output. `g_h` and `g_c` come as those of the new states, and leave as those of
   the old ones, apart from what passes through the product. */
KERNEL void NAMED(lstm_step_grad)(const real *record, const real *c_before, const real *g, real *g_h, real *g_c,
                                  real *g_x, ptrdiff_t n) {
  EACH_VECTOR_OF(n) {
    const vec write = GET(record, 0), forget = GET(record, 1), candidate = GET(record, 2), read = GET(record, 3);
    const vec squashed = v_tanh(GET(record, 4)), by_h = GET(g, 0) + GET(g_h, 0);
    const vec by_c = GET(g_c, 0) + by_h * read * (1 - squashed * squashed);
    PUT(g_x, 0, by_c * candidate * write * (1 - write));
    PUT(g_x, 1, by_c * GET(c_before, 0) * forget * (1 - forget));
    PUT(g_x, 2, by_c * write * (1 - candidate * candidate));
    PUT(g_x, 3, by_h * squashed * read * (1 - read));
    PUT(g_c, 0, by_c * forget), PUT(g_h, 0, v_set(0));
  }
}

/* Records the gates and the candidate's part of the product. */
KERNEL void NAMED(gru_step)(const real *x, const real *product, const real *bias, real *h, real *record, ptrdiff_t n) {
  EACH_VECTOR_OF(n) {
    const vec update = v_sigmoid(GET(x, 0) + (GET(product, 0) + GET(bias, 0)));
    const vec reset = v_sigmoid(GET(x, 1) + (GET(product, 1) + GET(bias, 1)));
    const vec recalled = GET(product, 2) + GET(bias, 2), candidate = v_tanh(GET(x, 2) + reset * recalled);
    PUT(record, 0, update), PUT(record, 1, reset), PUT(record, 2, candidate), PUT(record, 3, recalled);
    PUT(h, 0, candidate + update * (GET(h, 0) - candidate));
  }
}

KERNEL void NAMED(gru_step_grad)(const real *record, const real *h_before, const real *g, real *g_h, real *g_x,
                                 real *g_product, ptrdiff_t n) {
  EACH_VECTOR_OF(n) {
    const vec update = GET(record, 0), reset = GET(record, 1), candidate = GET(record, 2);
    const vec by_h = GET(g, 0) + GET(g_h, 0);
    const vec by_candidate = by_h * (1 - update) * (1 - candidate * candidate);
    const vec by_update = by_h * (GET(h_before, 0) - candidate) * update * (1 - update);
    const vec by_reset = by_candidate * GET(record, 3) * reset * (1 - reset);
    PUT(g_x, 0, by_update), PUT(g_x, 1, by_reset), PUT(g_x, 2, by_candidate);
    PUT(g_product, 0, by_update), PUT(g_product, 1, by_reset), PUT(g_product, 2, by_candidate * reset);
    PUT(g_h, 0, by_h * update);
  }
}

#undef EACH_VECTOR_OF
#undef GET
#undef PUT
