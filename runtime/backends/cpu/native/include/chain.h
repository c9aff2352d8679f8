/* Runs a chain of elementwise loops over one small block after another, so that only its inputs and its result pass
   through memory. */
#include <string.h>

#include "loops.h"

#define MOST_STEPS 16
#define MOST_INPUTS (MOST_STEPS + 1)
#define BLOCK_BYTES 4096
#define CHAIN_TASK_SIZE 16384

typedef void (*InnerLoop)(char **, ptrdiff_t *, ptrdiff_t *, void *);

typedef struct {
  InnerLoop loop;
  void *data;
  int arity, operands[2]; /* The inputs are numbered first, and then the steps' results. */
} ChainStep;

/* An input as it is broadcast to the result, with the quickest axis first. A scalar has none. */
typedef struct {
  char *start;
  int rank;
  ptrdiff_t counts[64], strides[64];
} Source;

typedef struct {
  const ChainStep *steps;
  Source inputs[MOST_INPUTS];
  char *out; /* It may be one of the inputs, since only the last step writes to it. */
  ptrdiff_t size;
  int step_count, input_count, item_size, failed;
} Chaining;

/* Adds the next slower axis, as part of the last one if it continues that. */
static inline void add_source_axis(Source *source, ptrdiff_t count, ptrdiff_t stride) {
  const int last = source->rank - 1;
  if (count == 1) return;
  if (last >= 0 && stride == source->counts[last] * source->strides[last]) source->counts[last] *= count;
  else source->counts[source->rank] = count, source->strides[source->rank++] = stride;
}

static void gather(const Source *source, ptrdiff_t first, ptrdiff_t n, int item_size, char *to) {
  const ptrdiff_t stride = source->strides[0];
  for (ptrdiff_t run; n > 0; first += run, n -= run, to += run * item_size) {
    const char *from = source->start;
    ptrdiff_t rest = first;
    for (int axis = 0; axis < source->rank && rest; rest /= source->counts[axis++])
      from += rest % source->counts[axis] * source->strides[axis];
    run = source->counts[0] - first % source->counts[0];
    run = run < n ? run : n;
    if (stride == item_size) memcpy(to, from, run * item_size);
    else if (item_size == 4) for (ptrdiff_t i = 0; i < run; i++) memcpy(to + 4 * i, from + i * stride, 4);
    else for (ptrdiff_t i = 0; i < run; i++) memcpy(to + 8 * i, from + i * stride, 8);
  }
}

/* The scratch has a block for each input and each step. */
static void run_chain(const Chaining *job, ptrdiff_t task, char *scratch) {
  const ptrdiff_t size = job->item_size, block = BLOCK_BYTES / size, limit = (task + 1) * CHAIN_TASK_SIZE;
  const ptrdiff_t end = limit < job->size ? limit : job->size;
  char *values[MOST_INPUTS + MOST_STEPS];
  ptrdiff_t strides[MOST_INPUTS + MOST_STEPS];
  for (ptrdiff_t first = task * CHAIN_TASK_SIZE; first < end; first += block) {
    ptrdiff_t n = end - first < block ? end - first : block;
    int at = 0;
    for (; at < job->input_count; at++) {
      const Source *source = &job->inputs[at];
      strides[at] = source->rank ? source->strides[0] : 0;
      if (!source->rank || (source->rank == 1 && (strides[at] == size || !strides[at]))) {
        values[at] = source->start + first * strides[at];
      } else {
        gather(source, first, n, size, values[at] = scratch + at * BLOCK_BYTES);
        strides[at] = size;
      }
    }
    for (int number = 0; number < job->step_count; number++, at++) {
      const ChainStep *step = &job->steps[number];
      char *arrays[3];
      ptrdiff_t steps[3];
      for (int i = 0; i < step->arity; i++)
        arrays[i] = values[step->operands[i]], steps[i] = strides[step->operands[i]];
      values[at] = number + 1 < job->step_count ? scratch + at * BLOCK_BYTES : job->out + first * size;
      arrays[step->arity] = values[at];
      steps[step->arity] = strides[at] = size;
      step->loop(arrays, &n, steps, step->data);
    }
  }
}

/* ReLU and its gradient have no ufunc. In a chain, an operand's stride is 0 or its item's size. */
#define DEFINE_RECTIFIERS(T)                                                                         \
  TW_LOOP relu_##T(char **arrays, ptrdiff_t *count, ptrdiff_t *strides, void *data) {                \
    const T *x = (const T *)arrays[0];                                                               \
    T *out = (T *)arrays[1];                                                                         \
    const ptrdiff_t n = *count;                                                                      \
    if (strides[0]) for (ptrdiff_t i = 0; i < n; i++) out[i] = x[i] < 0 ? 0 : x[i];                  \
    else for (ptrdiff_t i = 0; i < n; i++) out[i] = *x < 0 ? 0 : *x;                                 \
  }                                                                                                  \
  TW_LOOP relu_grad_##T(char **arrays, ptrdiff_t *count, ptrdiff_t *strides, void *data) {           \
    const T *g = (const T *)arrays[0], *y = (const T *)arrays[1];                                    \
    T *out = (T *)arrays[2];                                                                         \
    const ptrdiff_t n = *count;                                                                      \
    if (strides[0] && strides[1])                                                                    \
      for (ptrdiff_t i = 0; i < n; i++) {                                                            \
        const T slope = g[i];                                                                        \
        out[i] = y[i] > 0 ? slope : 0;                                                               \
      }                                                                                              \
    else for (ptrdiff_t i = 0; i < n; i++) out[i] = y[strides[1] ? i : 0] > 0 ? g[strides[0] ? i : 0] : 0; \
  }
DEFINE_RECTIFIERS(float)
DEFINE_RECTIFIERS(double)
