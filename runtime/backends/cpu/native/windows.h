/* Loops that slide a window over contiguous NHWC images. The second half of this file is included once for float
   and once for double. Every loop clips the window to the image, so no geometry leads outside an array. */
#ifndef T
#include <stdint.h>
#include <string.h>

#include "loops.h"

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

TW_INLINE Span span(Axis axis, int64_t output) {
  int64_t first = output * axis.stride - axis.before, end = first + axis.taps;
  Span clipped = {first < 0 ? 0 : first, end > axis.size ? axis.size : end};
  return clipped;
}

typedef enum { MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD, AVG_POOL, AVG_POOL_GRAD } Pooling;

/* Channels are pooled this many at a time, so that the running values stay in registers. */
#define LANES 8
#define EACH_LANE TW_ONE_VECTOR for (int c = 0; c < lanes; c++)
#define EACH_PIXEL                           \
  for (int64_t row = 0; row < height; row++) \
    for (int64_t column = 0, at = row * pitch; column < width; column++, at += channels)

#define T float
#define NAMED(name) name##_float
#include "windows.h"
#undef T
#undef NAMED
#define T double
#define NAMED(name) name##_double
#include "windows.h"
#undef T
#undef NAMED

#else

/* Copies `n` values from the image to a patch or, `back`, adds them from the patch to the image. */
TW_INLINE void NAMED(move)(T *__restrict image, T *__restrict patch, int64_t n, int back) {
  int64_t i = 0;
  if (back) {
    for (; i < n; i++) image[i] += patch[i];
  } else if (n >= LANES) { /* Runs are short, and a call to memcpy would cost more than the copy. */
    for (; i + LANES < n; i += LANES) memcpy(patch + i, image + i, LANES * sizeof(T));
    memcpy(patch + n - LANES, image + n - LANES, LANES * sizeof(T));
  } else if (n >= 4) {
    memcpy(patch, image, 4 * sizeof(T));
    memcpy(patch + n - 4, image + n - 4, 4 * sizeof(T));
  } else if (n >= 2) {
    memcpy(patch, image, 2 * sizeof(T));
    memcpy(patch + n - 2, image + n - 2, 2 * sizeof(T));
  } else if (n) {
    *patch = *image;
  }
}

TW_INLINE void NAMED(move_patches)(T *images, T *patch, Window w, int64_t first, int64_t count, int back) {
  const int64_t channels = w.channels, pitch = w.across.size * channels, run = w.across.taps * channels;
  int64_t across = first % w.across.outputs, down = first / w.across.outputs % w.down.outputs;
  images += first / w.across.outputs / w.down.outputs * w.down.size * pitch;
  for (; count > 0; count--) {
    const int64_t left = across * w.across.stride - w.across.before;
    const int whole = w.across.dilation == 1 && left >= 0 && left + w.across.taps <= w.across.size;
    int64_t row = down * w.down.stride - w.down.before;
    for (int64_t i = 0; i < w.down.taps; i++, row += w.down.dilation, patch += run) {
      const int inside = row >= 0 && row < w.down.size;
      if (inside && whole) {
        NAMED(move)(images + row * pitch + left * channels, patch, run, back);
        continue;
      }
      if (!back) memset(patch, 0, run * sizeof(T));
      for (int64_t j = 0, column = left; inside && j < w.across.taps; j++, column += w.across.dilation)
        if (column >= 0 && column < w.across.size)
          NAMED(move)(images + row * pitch + column * channels, patch + j * channels, channels, back);
    }
    if (++across == w.across.outputs) {
      across = 0;
      if (++down == w.down.outputs) down = 0, images += w.down.size * pitch;
    }
  }
}

/* A row of `patches` is the window of one output pixel. Pixels are numbered through the whole batch. */
TW_LOOP NAMED(patches)(T *images, T *patches, Window w, int64_t first, int64_t count, int back) {
  if (back)
    NAMED(move_patches)(images, patches, w, first, count, 1);
  else
    NAMED(move_patches)(images, patches, w, first, count, 0);
}

/* Some channels of one window. `x` and `large` point at its first pixel, and `small` at its output. */
TW_INLINE void NAMED(pool_lanes)(Pooling kind, const T *__restrict x, T *__restrict large, T *__restrict small,
                                 int64_t height, int64_t width, int64_t pitch, int64_t channels, int lanes) {
  const T area = (T)(height * width);
  T top[LANES], held[LANES];
  if (kind == AVG_POOL) {
    double sums[LANES]; /* A window may hold a whole image. */
    EACH_LANE sums[c] = 0;
    EACH_PIXEL EACH_LANE sums[c] += large[at + c];
    EACH_LANE small[c] = (T)(sums[c] / (height * width));
    return;
  }
  if (kind == AVG_POOL_GRAD) {
    EACH_LANE held[c] = small[c] / area;
    EACH_PIXEL EACH_LANE large[at + c] += held[c];
    return;
  }
  EACH_LANE top[c] = -INFINITY;
  EACH_PIXEL EACH_LANE {
    T value = x[at + c], best = top[c];
    top[c] = (value > best) | (value != value) ? value : best;
  }
  if (kind == MAX_POOL) {
    EACH_LANE small[c] = top[c];
    return;
  }
  /* The winner is the first NaN, else the first of the largest values. */
  if (kind == MAX_POOL_GRAD) {
    EACH_LANE held[c] = small[c] + 0; /* A plain copy is made in halves, which stalls the next load. */
    EACH_PIXEL EACH_LANE {
      T value = x[at + c], unclaimed = held[c];
      int wins = (value == top[c]) | (value != value);
      large[at + c] += wins ? unclaimed : 0;
      held[c] = wins ? 0 : unclaimed;
    }
    return;
  }
  EACH_LANE held[c] = 0, small[c] = 0; /* `held` is 1 once the winner has been seen. */
  EACH_PIXEL EACH_LANE {
    T value = x[at + c], offered = large[at + c], taken = small[c], seen = held[c];
    int wins = ((value == top[c]) | (value != value)) & (seen == 0);
    small[c] = wins ? offered : taken;
    held[c] = wins ? 1 : seen;
  }
}

TW_INLINE void NAMED(pool_image)(Pooling kind, const T *x, T *large, T *small, Window w) {
  const int64_t channels = w.channels, pitch = w.across.size * channels;
  if (kind == MAX_POOL_GRAD || kind == AVG_POOL_GRAD) memset(large, 0, w.down.size * pitch * sizeof(T));
  for (int64_t down = 0; down < w.down.outputs; down++)
    for (int64_t across = 0; across < w.across.outputs; across++, small += channels) {
      const Span rows = span(w.down, down), columns = span(w.across, across);
      const int64_t height = rows.end - rows.first, width = columns.end - columns.first;
      int64_t c = 0, at = rows.first * pitch + columns.first * channels;
      if (height == 2 && width == 2) /* The usual window is worth loops of constant length. */
        for (; c + LANES <= channels; c += LANES, at += LANES)
          NAMED(pool_lanes)(kind, x + at, large + at, small + c, 2, 2, pitch, channels, LANES);
      for (; c + LANES <= channels; c += LANES, at += LANES)
        NAMED(pool_lanes)(kind, x + at, large + at, small + c, height, width, pitch, channels, LANES);
      for (; c < channels; c++, at++)
        NAMED(pool_lanes)(kind, x + at, large + at, small + c, height, width, pitch, channels, 1);
    }
}

/* `x` and `large` are shaped like the input, and `small` like the output. The two gradients write `large`, and
   the others `small`. `x` is the forward input, from which max pooling finds its winners. */
TW_LOOP NAMED(pool)(Pooling kind, const T *x, T *large, T *small, Window w, int64_t batch) {
  const int64_t input = w.down.size * w.across.size * w.channels;
  const int64_t output = w.down.outputs * w.across.outputs * w.channels;
  for (; batch > 0; batch--, x += input, large += input, small += output)
    switch (kind) { /* A constant `kind` gives each its own loops. */
      case MAX_POOL: NAMED(pool_image)(MAX_POOL, x, large, small, w); break;
      case MAX_POOL_GRAD: NAMED(pool_image)(MAX_POOL_GRAD, x, large, small, w); break;
      case MAX_POOL_GRAD_GRAD: NAMED(pool_image)(MAX_POOL_GRAD_GRAD, x, large, small, w); break;
      case AVG_POOL: NAMED(pool_image)(AVG_POOL, x, large, small, w); break;
      case AVG_POOL_GRAD: NAMED(pool_image)(AVG_POOL_GRAD, x, large, small, w); break;
    }
}

#endif
