/* Cuts products into tasks for the pool. How rows and columns are cut changes no bit of a result, so that may follow
   the number of threads. How a sum is cut follows from the shapes alone. */
#include <pthread.h>
#include <stdatomic.h>

#include "product.h"

#define LEAST_TASK 600000.0 /* Multiplications: enough to be worth another thread's while. */
#define TASKS_PER_THREAD 4
#define LEAST_SECTION 512
#define MOST_SECTIONS 16
#define MOST_PARTIAL_RESULTS 300000 /* Elements, which should stay in the cache. */

/* These come from other compiled modules. */
static void *(*take_memory)(size_t);
static void (*release_memory)(void *);
static void (*share_loop)(void (*)(void *, ptrdiff_t), void *, ptrdiff_t);

static pthread_key_t workspace_key;

static void prepare_products(void *(*take)(size_t), void (*release)(void *),
                             void (*share)(void (*)(void *, ptrdiff_t), void *, ptrdiff_t)) {
  take_memory = take, release_memory = release, share_loop = share;
  pthread_key_create(&workspace_key, release);
}

/* Each thread keeps its own, which so stays in that core's cache. */
static Workspace *own_workspace(void) {
  Workspace *space = pthread_getspecific(workspace_key);
  if (!space) pthread_setspecific(workspace_key, space = take_memory(sizeof(Workspace)));
  return space;
}

/* How much of a product each task takes, and how many tasks that makes. */
typedef struct {
  ptrdiff_t items, rows, columns, depth, row_tasks, column_tasks, sections, end;
} Cut;

typedef struct {
  const Product *products;
  Cut *cuts;
  ptrdiff_t count;
  const char *a, *b;
  char *out, *partial; /* A sum that is cut into sections leaves one result for each in `partial`. */
  int path, size, adds;
  atomic_int failed;
} Job;

#define CHOSEN(name) PICK_TYPED(name, job->path, job->size == sizeof(float))

static void multiply_in_halves(Job *job, const Part *part, Workspace *space) {
  if (part->depth <= LONGEST_SUM) {
    CHOSEN(multiply_part)(part, space);
    return;
  }
  Part first = *part, second = *part;
  first.depth = part->depth / 2;
  multiply_in_halves(job, &first, space);
  ptrdiff_t *rows = take_memory(part->rows * (sizeof(ptrdiff_t) + part->columns * job->size));
  if (!rows) {
    job->failed = 1;
    return;
  }
  for (ptrdiff_t i = 0; i < part->rows; i++) rows[i] = i * part->columns;
  second.first += first.depth, second.depth -= first.depth;
  second.out = rows + part->rows, second.out_rows = rows, second.adds = 0;
  multiply_in_halves(job, &second, space);
  first.adds = 1;
  CHOSEN(add_results)(&first, second.out, part->columns, 1, 0);
  release_memory(rows);
}

/* The next digit of a task's number. Most have a base of 1, and a division takes as long as a tiny product. */
static ptrdiff_t next_digit(ptrdiff_t *task, ptrdiff_t base) {
  if (base == 1) return 0;
  const ptrdiff_t digit = *task % base;
  *task /= base;
  return digit;
}

/* With `gathers`, it adds up the sections' results in place of multiplying. */
static void run_task(Job *job, ptrdiff_t task, int gathers) {
  Workspace *space = own_workspace();
  if (!space) {
    job->failed = 1;
    return;
  }
  ptrdiff_t index = 0;
  for (ptrdiff_t last = job->count - 1, middle; index < last;)
    if (task < job->cuts[middle = (index + last) / 2].end) last = middle;
    else index = middle + 1;
  const Product *p = job->products + index;
  const Cut *cut = job->cuts + index;
  task -= index ? cut[-1].end : 0;
  const ptrdiff_t left = next_digit(&task, cut->column_tasks) * cut->columns;
  const ptrdiff_t top = next_digit(&task, cut->row_tasks) * cut->rows;
  const ptrdiff_t section = gathers ? 0 : next_digit(&task, cut->sections);
  const ptrdiff_t items = points(&p->items), rows = points(&p->rows), outputs = items * rows * p->columns;
  const int is_partial = cut->sections > 1 && !gathers;

  Part part = {.product = p, .a_rows = space->a_rows, .out_rows = space->out_rows, .adds = job->adds && !is_partial};
  part.rows = lesser(cut->rows, rows - top), part.columns = lesser(cut->columns, p->columns - left);
  part.first = section * cut->depth, part.depth = lesser(cut->depth, points(&p->inner) - part.first);
  CHOSEN(locate_points)(p->rows.counts, p->rows.a, top, part.rows, space->a_rows);
  if (is_partial)
    for (ptrdiff_t i = 0; i < part.rows; i++) space->out_rows[i] = i * p->columns;
  else
    CHOSEN(locate_points)(p->rows.counts, p->rows.out, top, part.rows, space->out_rows);

  for (ptrdiff_t item = task * cut->items; item < lesser(items, (task + 1) * cut->items); item++) {
    ptrdiff_t a = p->a + left * p->a_step, b = p->b + left * p->b_step, out = p->out + left;
    for (ptrdiff_t axis = 2, rest = item; rest; axis--) {
      const ptrdiff_t at = next_digit(&rest, p->items.counts[axis]);
      a += at * p->items.a[axis], b += at * p->items.b[axis], out += at * p->items.out[axis];
    }
    const ptrdiff_t partial = (section * outputs + (item * rows + top) * p->columns + left) * job->size;
    part.a = job->a + a * job->size, part.b = job->b + b * job->size;
    part.out = is_partial ? job->partial + partial : job->out + out * job->size;
    if (gathers)
      CHOSEN(add_results)(&part, job->partial + partial, p->columns, cut->sections, outputs);
    else
      multiply_in_halves(job, &part, space);
  }
}

static void multiply_task(void *job, ptrdiff_t task) { run_task(job, task, 0); }
static void gather_task(void *job, ptrdiff_t task) { run_task(job, task, 1); }

/* Roughly in multiplications. A narrow tile costs as much as a whole vector, and storing it as much as a few terms. */
static double cost(const Product *p, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth) {
  return (rows + 8.0) * round_up(columns, 16) * (depth + 8.0) * (p->a_step ? 4 : 1);
}

/* The size of equal parts, none above `most`, that is a multiple of `unit`. */
static ptrdiff_t evenly(ptrdiff_t total, ptrdiff_t most, ptrdiff_t unit) {
  return total <= most ? total : round_up(divide_up(total, divide_up(total, most)), unit);
}

static Cut cut_product(const Job *job, const Product *p, double task_cost, int threads) {
  const ptrdiff_t items = points(&p->items), rows = points(&p->rows), depth = points(&p->inner);
  Cut cut = {1, 1, 1, depth, 1, 1, 1, 0};
  if (!items || !rows || !p->columns) return cut;
  /* A small result of long sums, such as a gradient of weights, has too few rows and columns to share. */
  if (job->count == 1 && depth >= 2 * LEAST_SECTION) {
    const ptrdiff_t most = lesser(MOST_PARTIAL_RESULTS / (items * rows * p->columns), depth / LEAST_SECTION);
    while (2 * cut.sections <= lesser(most, MOST_SECTIONS)) cut.sections *= 2;
    cut.depth = divide_up(depth, cut.sections);
  }
  /* Processors without AVX-512 mostly have a smaller cache. */
  cut.columns = evenly(p->columns, MOST_PANEL_BYTES / job->size / (job->path == 2 ? 1 : 2), 64);
  cut.rows = evenly(rows, MOST_ROWS, 24);
  /* Each task packs its columns anew, which costs more than reading its rows anew. */
  while (cost(p, cut.rows, cut.columns, cut.depth) > 1.3 * task_cost)
    if (cut.columns > 64 && (p->a_step ? cut.rows <= 48 : cut.rows < 3 * cut.columns))
      cut.columns = round_up(divide_up(cut.columns, 2), 64);
    else if (cut.rows > 48)
      cut.rows = round_up(divide_up(cut.rows, 2), 24);
    else
      break;
  if (threads > 1 && job->count == 1 && items == 1 && cut.rows > 48) { /* With few tasks, one left over is a long wait. */
    const ptrdiff_t tasks = divide_up(rows, cut.rows) * divide_up(p->columns, cut.columns) * cut.sections;
    if (tasks % threads && tasks < 2 * TASKS_PER_THREAD * threads) cut.rows = round_up(divide_up(cut.rows, 2), 24);
  }
  if (cut.rows < rows) cut.row_tasks = divide_up(rows, cut.rows);
  if (cut.columns < p->columns) cut.column_tasks = divide_up(p->columns, cut.columns);
  cut.end = cut.row_tasks * cut.column_tasks * cut.sections;
  if (items > 1) {
    cut.items = (ptrdiff_t)fmin(items, fmax(1, task_cost / cost(p, cut.rows, cut.columns, cut.depth)));
    cut.end *= divide_up(items, cut.items);
  }
  return cut;
}

static double total_cost(const Product *products, ptrdiff_t count) {
  double total = 0;
  for (const Product *p = products; p < products + count; p++)
    total += points(&p->items) * cost(p, points(&p->rows), p->columns, points(&p->inner));
  return total;
}

/* The products must write to different places. `size` is that of an element. Gives 0 if memory ran out. */
static int run_products(const Product *products, ptrdiff_t count, const void *a, const void *b, void *out, int size,
                        int adds, int path, int threads) {
  Cut few[16], *cuts = count <= 16 ? few : take_memory(count * sizeof(Cut));
  if (!cuts || !count) return !count;
  Job job = {products, cuts, count, a, b, out, NULL, path, size, adds, 0};
  const double total = total_cost(products, count);
  const int shares = threads > 1 && total > 2 * LEAST_TASK;
  const double task_cost = shares ? fmax(LEAST_TASK, total / (TASKS_PER_THREAD * threads)) : INFINITY;
  ptrdiff_t tasks = 0;
  for (ptrdiff_t i = 0; i < count; i++) {
    cuts[i] = cut_product(&job, products + i, task_cost, shares ? threads : 1);
    tasks = cuts[i].end += tasks;
  }
  if (cuts->sections > 1) {
    job.partial = take_memory(cuts->sections * points(&products->items) * points(&products->rows) * products->columns * size);
    if (!job.partial) return 0;
  }
  if (shares) share_loop(multiply_task, &job, tasks);
  for (ptrdiff_t task = 0; !shares && task < tasks; task++) multiply_task(&job, task);
  if (job.partial) {
    for (ptrdiff_t task = 0; !job.failed && task < tasks / cuts->sections; task++) gather_task(&job, task);
    release_memory(job.partial);
  }
  if (cuts != few) release_memory(cuts);
  return !job.failed;
}

static Product matrix_product(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth, ptrdiff_t a_row, ptrdiff_t a_step,
                              ptrdiff_t b_row, ptrdiff_t b_step, ptrdiff_t out_row) {
  return (Product){.items = {.counts = {1, 1, 1}},
                   .rows = {.counts = {1, 1, rows}, .a = {0, 0, a_row}, .out = {0, 0, out_row}},
                   .inner = {.counts = {1, 1, depth}, .a = {0, 0, a_step}, .b = {0, 0, b_row}},
                   .columns = columns, .b_step = b_step};
}
