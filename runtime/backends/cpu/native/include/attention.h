/* What attention does to a block of scores between its products. The second half is a template: see each_path.h.

   A block has a row for each key and a column for each query, so that a vector holds several queries and no sum runs
   across its lanes. */
#ifndef PATH
#include <float.h>

#include "dropout.h"

#define BLOCK_QUERIES 64
#define SHORT_SUM 32 /* This many terms are added plainly. Their sums are then added with compensation. */

typedef struct {
  float *scores, *slopes; /* The slopes are the gradient of the weights, and then of the scores. */
  ptrdiff_t item, first; /* Which head of which example, and the number of the first query. */
  ptrdiff_t keys, queries, pitch;
  float scale;
  const Dropout *dropout; /* Or NULL. */
  /* Among all weights, the position of the first query's first, and the step from one query to the next. */
  uint32_t position, step;
  int path;
} Block;

static inline void hide_later_keys(const Block *block) {
  const ptrdiff_t first = block->first;
  for (ptrdiff_t key = first + 1; key < block->keys; key++)
    for (ptrdiff_t query = 0; query < key - first; query++) block->scores[key * block->pitch + query] = -INFINITY;
}

static inline void apply_mask(const Block *block, const char *mask, ptrdiff_t query_step, ptrdiff_t key_step) {
  float *row = block->scores;
  for (ptrdiff_t key = 0; key < block->keys; key++, row += block->pitch, mask += key_step)
    if (query_step || !*mask)
      for (ptrdiff_t query = 0; query < block->queries; query++) {
        const float choices[] = {-INFINITY, row[query]}; /* A branch on an irregular mask would be mispredicted. */
        row[query] = choices[mask[query * query_step] != 0];
      }
}

#define TEMPLATE "attention.h"
#include "each_path.h"

#define scores_to_weights(block, drops) PICK(scores_to_weights, (block)->path)(*(block), drops)
#define weights_to_slopes(block) PICK(weights_to_slopes, (block)->path)(*(block))
#define move_rows(path, ...) PICK(move_rows, path)(__VA_ARGS__)

#else

/* Adds up `term`, for which the statements are run at each key. */
#define SUM_OVER_KEYS(total, ...)                                                     \
  vec total = {0}, excess = {0};                                                      \
  for (ptrdiff_t key = 0; key < block.keys;) {                                        \
    vec sum = -excess;                                                                \
    for (const ptrdiff_t end = lesser(block.keys, key + SHORT_SUM); key < end; key++) { \
      const ptrdiff_t at = key * block.pitch + query;                                 \
      __VA_ARGS__;                                                                    \
      sum += term;                                                                    \
    }                                                                                 \
    const vec next = total + sum;                                                     \
    excess = (next - total) - sum, total = next;                                      \
  }

/* Softmax over the keys and, if it `drops`, dropout. The scale is positive. */
KERNEL void NAMED(scores_to_weights)(const Block block, int drops) {
  for (ptrdiff_t query = 0; query < block.queries; query += LANES) {
    const ptrdiff_t n = block.queries - query;
    vec top = v_set(-FLT_MAX), other = top;
    for (ptrdiff_t key = 0; key < block.keys; key++) {
      const vec larger = v_max(v_load_n(block.scores + key * block.pitch + query, n), other);
      other = top, top = larger; /* Two chains, since one would wait for each result. */
    }
    top = v_max(top, other);
    SUM_OVER_KEYS(total, const vec term = v_exp((v_load_n(block.scores + at, n) - top) * block.scale);
                  v_store(block.scores + at, term));
    const vec factor = v_select(total == 0, v_set(0), 1 / total);
    uvec positions = v_positions(block.position + query * block.step, block.step);
    for (ptrdiff_t key = 0; key < block.keys; key++, positions += 1) {
      float *at = block.scores + key * block.pitch + query;
      const vec weight = v_load(at) * factor;
      v_store(at, drops ? v_dropped(block.dropout, v_stays(block.dropout, positions), weight) : weight);
    }
  }
}

/* Takes the slopes back through dropout and softmax, and applies dropout to the weights. */
KERNEL void NAMED(weights_to_slopes)(const Block block) {
  for (ptrdiff_t query = 0; query < block.queries; query += LANES) {
    const ptrdiff_t n = block.queries - query;
    const uvec positions = v_positions(block.position + query * block.step, block.step);
    SUM_OVER_KEYS(level, vec slope = v_load_n(block.slopes + at, n);
                  const uvec own = positions + (uint32_t)key;
                  if (block.dropout) slope = v_dropped(block.dropout, v_stays(block.dropout, own), slope);
                  v_store(block.slopes + at, slope);
                  const vec term = slope * v_load(block.scores + at));
    for (ptrdiff_t key = 0; key < block.keys; key++) {
      const ptrdiff_t at = key * block.pitch + query;
      const vec weight = v_load(block.scores + at);
      v_store(block.slopes + at, (v_load(block.slopes + at) - level) * block.scale * weight);
      if (block.dropout)
        v_store(block.scores + at, v_dropped(block.dropout, v_stays(block.dropout, positions + (uint32_t)key), weight));
    }
  }
}

/* Copies, or `adds`, rows of `width` floats from and to the given pitches. */
KERNEL void NAMED(move_rows)(const float *from, ptrdiff_t from_pitch, float *to, ptrdiff_t to_pitch, ptrdiff_t rows,
                             ptrdiff_t width, int adds) {
  for (; rows > 0; rows--, from += from_pitch, to += to_pitch)
    for (ptrdiff_t i = 0; i < width; i += LANES) {
      const vec x = v_load_n(from + i, width - i);
      v_store_n(to + i, adds ? x + v_load_n(to + i, width - i) : x, width - i);
    }
}

#undef SUM_OVER_KEYS
#endif
