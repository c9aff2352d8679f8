/* Includes the file that TEMPLATE names once for each instruction set, for float and, with WITH_DOUBLE, for double.

   Within it, `real` is the type and `vec` holds LANES of them. NAMED(f) is a name for this instance alone. Declare
   functions with KERNEL or INLINE, and pick one at run time with PICK or PICK_TYPED. */
#ifndef PATH

#define PATH portable
#define VECTOR_BYTES 16
#define TARGET
#include "each_path.h"

#ifdef __x86_64__
#define PATH avx2
#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma")))
#include "each_path.h"

#define PATH avx512
#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")))
#include "each_path.h"
#endif

#undef TEMPLATE
#undef WITH_DOUBLE

#else

#define real float
#define REAL_BYTES 4
#include TEMPLATE
#undef real
#undef REAL_BYTES

#ifdef WITH_DOUBLE
#define real double
#define REAL_BYTES 8
#include TEMPLATE
#undef real
#undef REAL_BYTES
#endif

#undef PATH
#undef VECTOR_BYTES
#undef TARGET
#endif
