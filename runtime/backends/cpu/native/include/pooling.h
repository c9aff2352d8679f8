/* Pooling of contiguous NHWC images, a vector of channels at a time. Every window is clipped to its image, so no
   geometry leads outside an array. The second half is a template: see each_path.h. */
#ifndef PATH
#include "simd.h"

/* One spatial axis. Output `i` sees the inputs `i * stride - before + tap * dilation`, for each of `taps`. */
typedef struct {
  int64_t size, taps, stride, dilation, before, outputs;
} Axis;

typedef struct {
  Axis down, across;
  int64_t channels;
} Window;

/* The inputs from `first` up to `end` that an undilated window covers. */
typedef struct {
  int64_t first, end;
} Span;

static inline Span span(Axis axis, int64_t output) {
  const int64_t first = output * axis.stride - axis.before;
  return (Span){greater(first, 0), lesser(first + axis.taps, axis.size)};
}

static inline int overlaps(Axis axis) { return axis.taps > axis.stride; }
static inline int covers(Axis axis) {
  return axis.taps >= axis.stride && axis.outputs && span(axis, axis.outputs - 1).end == axis.size;
}

typedef enum { MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD, AVG_POOL, AVG_POOL_GRAD } Pooling;

#define EACH_PIXEL                           \
  for (int64_t row = 0; row < height; row++) \
    for (int64_t column = 0, at = row * pitch; column < width; column++, at += channels)

#define TEMPLATE "pooling.h"
#define WITH_DOUBLE
#include "each_path.h"

#define pool_images(path, single, ...) PICK_TYPED(pool, path, single)(__VA_ARGS__)

#else

/* `n` channels of one window. `x` and `large` point at its first pixel, and `small` at its output. */
INLINE void NAMED(pool_window)(Pooling kind, const real *x, real *large, real *small, int64_t height, int64_t width,
                               int64_t pitch, int64_t channels, ptrdiff_t n, int adds) {
  const vec zero = v_set(0);
  if (kind == AVG_POOL) {
    typedef double Sums __attribute__((vector_size(LANES * sizeof(double)))); /* A window may hold a whole image. */
    Sums sums = {0};
    EACH_PIXEL sums += __builtin_convertvector(v_load_n(large + at, n), Sums);
    v_store_n(small, __builtin_convertvector(sums / (double)(height * width), vec), n);
    return;
  }
  if (kind == AVG_POOL_GRAD) {
    const vec share = v_load_n(small, n) / (real)(height * width);
    EACH_PIXEL v_store_n(large + at, adds ? share + v_load_n(large + at, n) : share, n);
    return;
  }
  /* The winner is the first NaN, else the first of the largest values. */
  vec top = v_set(-INFINITY);
  EACH_PIXEL {
    const vec value = v_load_n(x + at, n);
    top = v_select(value != value, value, v_max(value, top));
  }
  if (kind == MAX_POOL) {
    v_store_n(small, top, n);
    return;
  }
  ivec open = zero == zero;
  vec moved = kind == MAX_POOL_GRAD ? v_load_n(small, n) : zero;
  EACH_PIXEL {
    const vec value = v_load_n(x + at, n);
    const ivec wins = ((value == top) | (value != value)) & open;
    open &= ~wins;
    if (kind == MAX_POOL_GRAD_GRAD) {
      moved = v_select(wins, v_load_n(large + at, n), moved);
    } else {
      const vec won = v_select(wins, moved, zero);
      v_store_n(large + at, adds ? won + v_load_n(large + at, n) : won, n);
    }
  }
  if (kind == MAX_POOL_GRAD_GRAD) v_store_n(small, moved, n);
}

INLINE void NAMED(pool_image)(Pooling kind, const real *x, real *large, real *small, Window w) {
  const int64_t channels = w.channels, pitch = w.across.size * channels;
  const int adds = overlaps(w.down) || overlaps(w.across);
  if ((kind == MAX_POOL_GRAD || kind == AVG_POOL_GRAD) && (adds || !covers(w.down) || !covers(w.across)))
    memset(large, 0, w.down.size * pitch * sizeof(real));
  for (int64_t down = 0; down < w.down.outputs; down++)
    for (int64_t across = 0; across < w.across.outputs; across++, small += channels) {
      const Span rows = span(w.down, down), columns = span(w.across, across);
      const int64_t height = rows.end - rows.first, width = columns.end - columns.first;
      for (int64_t c = 0, at = rows.first * pitch + columns.first * channels; c < channels; c += LANES, at += LANES)
        if (REAL_BYTES == 4 && height == 2 && width == 2) /* The usual window is worth loops of constant length. */
          NAMED(pool_window)(kind, x + at, large + at, small + c, 2, 2, pitch, channels, channels - c, adds);
        else
          NAMED(pool_window)(kind, x + at, large + at, small + c, height, width, pitch, channels, channels - c, adds);
    }
}

/* `x` and `large` are shaped like the input, and `small` like the output. The two gradients write `large`, and
   the others `small`. `x` is the forward input, from which max pooling finds its winners. */
KERNEL void NAMED(pool)(Pooling kind, const void *xs, void *larges, void *smalls, Window w, int64_t first,
                        int64_t end) {
  const int64_t input = w.down.size * w.across.size * w.channels;
  const int64_t output = w.down.outputs * w.across.outputs * w.channels;
  for (int64_t image = first; image < end; image++) {
    const real *x = (const real *)xs + image * input;
    real *large = (real *)larges + image * input, *small = (real *)smalls + image * output;
    switch (kind) { /* A constant `kind` gives each its own loops. */
      case MAX_POOL: NAMED(pool_image)(MAX_POOL, x, large, small, w); break;
      case MAX_POOL_GRAD: NAMED(pool_image)(MAX_POOL_GRAD, x, large, small, w); break;
      case MAX_POOL_GRAD_GRAD: NAMED(pool_image)(MAX_POOL_GRAD_GRAD, x, large, small, w); break;
      case AVG_POOL: NAMED(pool_image)(AVG_POOL, x, large, small, w); break;
      case AVG_POOL_GRAD: NAMED(pool_image)(AVG_POOL_GRAD, x, large, small, w); break;
    }
  }
}

#endif
