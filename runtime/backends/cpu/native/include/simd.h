/* What a kernel needs to be written once and compiled for every instruction set: see each_path.h for how, vectors.h
   for the operations and vector_math.h for the functions. Vectors are GCC's and Clang's, so +, * and < work. */
#ifndef TW_SIMD_H
#define TW_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define JOIN_EXPANDED(name, type, path) name##_##type##_##path
#define JOIN(name, type, path) JOIN_EXPANDED(name, type, path)
#define NAMED(name) JOIN(name, real, PATH)
#define LANES (VECTOR_BYTES / REAL_BYTES)
#define KERNEL static TARGET __attribute__((unused, noinline))
#define INLINE static inline TARGET __attribute__((unused, always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* `path` is what `current_path()` of _paths.pxd gives. */
#ifdef __x86_64__
#include <immintrin.h>
#define PICK_FOR(name, type, path) \
  ((path) == 2 ? name##_##type##_avx512 : (path) ? name##_##type##_avx2 : name##_##type##_portable)
#else
#define PICK_FOR(name, type, path) name##_##type##_portable
#endif
#define PICK(name, path) PICK_FOR(name, float, path)
#define PICK_TYPED(name, path, single) ((single) ? PICK_FOR(name, float, path) : PICK_FOR(name, double, path))

static inline ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t greater(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
static inline ptrdiff_t divide_up(ptrdiff_t a, ptrdiff_t b) { return (a + b - 1) / b; }
static inline ptrdiff_t round_up(ptrdiff_t a, ptrdiff_t b) { return divide_up(a, b) * b; }

#define vec NAMED(vec)
#define ivec NAMED(ivec)
#define v_set NAMED(v_set)
#define v_load NAMED(v_load)
#define v_store NAMED(v_store)
#define v_load_n NAMED(v_load_n)
#define v_store_n NAMED(v_store_n)
#define v_first NAMED(v_first)
#define v_fma NAMED(v_fma)
#define v_select NAMED(v_select)
#define v_max NAMED(v_max)
#define v_min NAMED(v_min)
#define v_abs NAMED(v_abs)
#define v_load_logits NAMED(v_load_logits)
#define v_sum NAMED(v_sum)
#define v_largest NAMED(v_largest)
#define v_transpose NAMED(v_transpose)
#define TEMPLATE "vectors.h"
#define WITH_DOUBLE
#include "each_path.h"

#define v_exp NAMED(v_exp)
#define v_tanh NAMED(v_tanh)
#define v_sigmoid NAMED(v_sigmoid)
#define v_erf NAMED(v_erf)
#define v_erfc NAMED(v_erfc)
#define TEMPLATE "vector_math.h"
#include "each_path.h"

#endif
