/* Functions that multiply each float by a gate: GELU, SiLU, their gradients, and dropout. The second half is a
   template: see each_path.h. */
#ifndef PATH
#include "dropout.h"

#define GATES_TASK_SIZE 16384
#define GELU_LINEAR 1.5957691216057308f /* sqrt(8 / pi) */
#define GELU_CUBIC (GELU_LINEAR * 0.044715f)

typedef enum { GELU, APPROXIMATE_GELU, SILU, DROPOUT } Gate;

typedef struct {
  const float *x, *g; /* With `g`, the result is `g` times the derivative. */
  float *out;         /* It may be either of them. */
  ptrdiff_t size;
  Gate gate;
  int path;
  Dropout dropout;
} Gating;

#define TEMPLATE "gates.h"
#include "each_path.h"

static void gate_task(void *pointer, ptrdiff_t task) {
  const Gating *job = pointer;
  const ptrdiff_t first = task * GATES_TASK_SIZE;
  PICK(apply_gate, job->path)(*job, first, lesser(first + GATES_TASK_SIZE, job->size));
}

#else

INLINE vec NAMED(gate_of)(const Gate gate, vec x) {
  if (gate == GELU) return 0.5f * v_erfc(x * -0.70710678f);
  return v_sigmoid(gate == SILU ? x : x * v_fma(x * GELU_CUBIC, x, v_set(GELU_LINEAR)));
}

INLINE vec NAMED(slope_of)(const Gate gate, vec x) {
  const vec open = NAMED(gate_of)(gate, x);
  if (gate == GELU) return v_fma(x * 0.39894228f, v_exp(-0.5f * x * x), open);
  const vec rise = x * (open * (1 - open)); /* It comes first below, since it is 0 where x * x would overflow. */
  return gate == SILU ? open + rise : v_fma(rise * (3 * GELU_CUBIC) * x, x, v_fma(rise, v_set(GELU_LINEAR), open));
}

INLINE void NAMED(gate_each)(const Gate gate, const Gating *job, ptrdiff_t i, ptrdiff_t end) {
  if (job->g)
    for (; i < end; i += LANES) {
      const vec slope = NAMED(slope_of)(gate, v_load_n(job->x + i, end - i));
      v_store_n(job->out + i, v_load_n(job->g + i, end - i) * slope, end - i);
    }
  for (; i < end; i += LANES) {
    const vec x = v_load_n(job->x + i, end - i);
    v_store_n(job->out + i, x * NAMED(gate_of)(gate, x), end - i);
  }
}

KERNEL void NAMED(apply_gate)(const Gating job, ptrdiff_t i, ptrdiff_t end) {
  if (job.gate == GELU) NAMED(gate_each)(GELU, &job, i, end);
  else if (job.gate == APPROXIMATE_GELU) NAMED(gate_each)(APPROXIMATE_GELU, &job, i, end);
  else if (job.gate == SILU) NAMED(gate_each)(SILU, &job, i, end);
  else
    for (uvec positions = v_positions(i, 1); i < end; i += LANES, positions += LANES) {
      const ivec stays = v_stays(&job.dropout, positions);
      v_store_n(job.out + i, v_dropped(&job.dropout, stays, v_load_n(job.x + i, end - i)), end - i);
    }
}

#endif
