/* Walks up to four arrays of one shape and any strides, in tiles of their last two axes. */
#ifndef TW_STRIDED_H
#define TW_STRIDED_H

#include "simd.h"

#define MOST_AXES 64
#define ARRAYS 4
#define TASK_SIZE 32768 /* Elements: enough to be worth another thread's while. */

typedef struct {
  ptrdiff_t size, strides[ARRAYS]; /* In bytes, and 0 for an array that is broadcast. */
} Dimension;

/* The quickest axis comes first. */
typedef struct {
  char *starts[ARRAYS];
  int rank;
  ptrdiff_t tile_columns, tile_rows, tiles, tiles_per_task;
  Dimension axes[MOST_AXES];
} Walk;

typedef struct {
  char *starts[ARRAYS];
  ptrdiff_t rows, columns;
} Tile;

/* Adds the next slower axis. One that runs on from the last in every array only makes that longer. */
static void add_axis(Walk *walk, Dimension axis) {
  if (axis.size == 1) return;
  int runs_on = walk->rank > 0;
  for (int i = 0, last = walk->rank - 1; runs_on && i < ARRAYS; i++)
    runs_on = axis.strides[i] == walk->axes[last].size * walk->axes[last].strides[i];
  if (runs_on)
    walk->axes[walk->rank - 1].size *= axis.size;
  else
    walk->axes[walk->rank++] = axis;
}

/* Cuts a walk that is not empty into tiles of about `area` elements. Gives the number of tasks. */
static ptrdiff_t cut_into_tiles(Walk *walk, ptrdiff_t most_columns, ptrdiff_t area) {
  while (walk->rank < 2) walk->axes[walk->rank++] = (Dimension){.size = 1};
  walk->tile_columns = lesser(walk->axes[0].size, most_columns);
  walk->tile_rows = lesser(walk->axes[1].size, greater(area / walk->tile_columns, 1));
  walk->tiles = divide_up(walk->axes[0].size, walk->tile_columns) * divide_up(walk->axes[1].size, walk->tile_rows);
  for (int axis = 2; axis < walk->rank; axis++) walk->tiles *= walk->axes[axis].size;
  walk->tiles_per_task = divide_up(TASK_SIZE, walk->tile_rows * walk->tile_columns);
  return divide_up(walk->tiles, walk->tiles_per_task);
}

static Tile tile_of(const Walk *walk, ptrdiff_t number) {
  Tile tile = {.rows = walk->tile_rows, .columns = walk->tile_columns};
  memcpy(tile.starts, walk->starts, sizeof tile.starts);
  for (int axis = 0; number; axis++) {
    const Dimension *along = walk->axes + axis;
    const ptrdiff_t each = axis == 0 ? walk->tile_columns : axis == 1 ? walk->tile_rows : 1;
    if (each == along->size) continue;
    const ptrdiff_t count = divide_up(along->size, each), at = number % count * each;
    number /= count;
    for (int i = 0; i < ARRAYS; i++) tile.starts[i] += at * along->strides[i];
    if (axis < 2) *(axis ? &tile.rows : &tile.columns) = lesser(each, along->size - at);
  }
  return tile;
}

#define EACH_TILE_OF(walk, task) \
  for (ptrdiff_t number = task * (walk)->tiles_per_task; number < lesser((walk)->tiles, (task + 1) * (walk)->tiles_per_task); number++)

#define TEMPLATE "copy_tile.h"
#define WITH_DOUBLE
#include "each_path.h"

/* Copies from the walk's second array to its first, whose columns are contiguous. */
typedef struct {
  Walk walk;
  int path, size;
} Copy;

static ptrdiff_t cut_copy(Copy *copy) {
  Dimension *axes = copy->walk.axes;
  /* A transposition goes by squares, whose other side is the axis along which the source is contiguous. */
  for (int axis = 1; axis < copy->walk.rank && axes[0].strides[1] != copy->size && axes[0].strides[1]; axis++)
    if (axes[axis].strides[1] == copy->size) {
      const Dimension contiguous = axes[axis];
      axes[axis] = axes[1], axes[1] = contiguous;
      return cut_into_tiles(&copy->walk, 128, 8192);
    }
  return cut_into_tiles(&copy->walk, TASK_SIZE, TASK_SIZE);
}

static void copy_task(void *job, ptrdiff_t task) {
  const Copy *copy = job;
  const ptrdiff_t *across = copy->walk.axes[0].strides, *down = copy->walk.axes[1].strides;
  EACH_TILE_OF(&copy->walk, task) {
    const Tile tile = tile_of(&copy->walk, number);
    PICK_TYPED(copy_tile, copy->path, copy->size == 4)(tile.starts[0], down[0], tile.starts[1], down[1], across[1],
                                                       tile.rows, tile.columns);
  }
}

/* Calls a ufunc's inner loop on the walk's arrays, of which the one after the inputs is the contiguous result. */
typedef void (*InnerLoop)(char **, ptrdiff_t *, ptrdiff_t *, void *);
typedef struct {
  Walk walk;
  InnerLoop loop;
  void *data;
  int path, size, inputs;
} Map;

#define BUFFER_SIZE 2048
#define SHORT_ROW 512 /* A call of the loop for each such row would cost more than gathering them. */

static ptrdiff_t cut_map(Map *map) {
  const int gathers = map->walk.rank > 1 && map->walk.axes[0].size < SHORT_ROW;
  return cut_into_tiles(&map->walk, TASK_SIZE, gathers ? BUFFER_SIZE : 1);
}

static void map_task(void *job, ptrdiff_t task) {
  const Map *map = job;
  const ptrdiff_t *across = map->walk.axes[0].strides, *down = map->walk.axes[1].strides;
  _Alignas(64) double buffers[2][BUFFER_SIZE];
  Tile held[2] = {0}; /* A row that is broadcast down is gathered only once. */
  EACH_TILE_OF(&map->walk, task) {
    Tile tile = tile_of(&map->walk, number);
    ptrdiff_t count = tile.rows * tile.columns, strides[3] = {across[0], across[1], across[2]};
    for (int i = 0; i < map->inputs && tile.rows > 1; i++)
      if (down[i] != tile.columns * across[i]) {
        if (held[i].starts[i] != tile.starts[i] || held[i].rows < tile.rows) {
          PICK_TYPED(copy_tile, map->path, map->size == 4)((char *)buffers[i], tile.columns * map->size, tile.starts[i],
                                                           down[i], across[i], tile.rows, tile.columns);
          held[i] = tile;
        }
        tile.starts[i] = (char *)buffers[i], strides[i] = map->size;
      }
    map->loop(tile.starts, &count, strides, map->data);
  }
}

#define TEMPLATE "select_tile.h"
#define WITH_DOUBLE
#include "each_path.h"

/* Takes a Copy whose arrays are the contiguous result, the condition and the two choices. */
static void select_task(void *job, ptrdiff_t task) {
  const Copy *copy = job;
  EACH_TILE_OF(&copy->walk, task)
    for (Tile tile = tile_of(&copy->walk, number); tile.rows > 0; tile.rows--) {
      PICK_TYPED(select_row, copy->path, copy->size == 4)(tile.starts, copy->walk.axes[0].strides, tile.columns);
      for (int i = 0; i < ARRAYS; i++) tile.starts[i] += copy->walk.axes[1].strides[i];
    }
}

#endif
