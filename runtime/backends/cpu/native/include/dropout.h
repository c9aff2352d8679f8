/* Which elements Dropout keeps: the hash of ops/nn/dropout.py. The second half is a template: see each_path.h. */
#ifndef PATH
#include "simd.h"

typedef struct {
  uint32_t seed[2];
  int32_t threshold;
  float rescale;
} Dropout;

/* The rate is at least 0 and below 1. */
static inline Dropout dropout_of(const void *seed, double rate) {
  Dropout dropout = {{0}, (int64_t)(rate * 0x1p32) + INT32_MIN, 1 / (1 - rate)};
  memcpy(dropout.seed, seed, sizeof dropout.seed);
  return dropout;
}

#define uvec NAMED(uvec)
#define v_positions NAMED(v_positions)
#define v_stays NAMED(v_stays)
#define v_dropped NAMED(v_dropped)
#define TEMPLATE "dropout.h"
#include "each_path.h"

#else

typedef uint32_t uvec __attribute__((vector_size(VECTOR_BYTES)));

INLINE uvec v_positions(uint32_t first, uint32_t step) {
  uvec lanes = {0};
  UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = i;
  return lanes * step + first;
}

INLINE ivec v_stays(const Dropout *dropout, uvec positions) {
  uvec bits = (positions + dropout->seed[0]) * 0x9E3779B1u;
  bits = bits * ((uvec)((ivec)bits >> 16) + 0x85EBCA6Bu) + dropout->seed[1];
  bits = bits * ((uvec)((ivec)bits >> 16) + 0xC2B2AE35u);
  return (ivec)bits >= dropout->threshold;
}

INLINE vec v_dropped(const Dropout *dropout, ivec stays, vec x) { return (vec)(stays & (ivec)(x * dropout->rescale)); }

#endif
