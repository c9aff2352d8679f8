/* The pool of threads. A caller posts a loop and works on it from the front, while helpers take tasks from the back.
   So it waits only for tasks that have begun, and with two threads each keeps its half of an array in its own cache.

   On busy cores a helper can lose its core in the middle of a task. Callers then work alone for several times as
   long as the wait took, which bounds the share of time that is lost so. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

typedef void (*Worker)(void *job, ptrdiff_t task);
typedef enum { POOL_WORKED, POOL_STALLED, POOL_LACKS_THREADS } Outcome;

#define MOST_LOOPS 8         /* At once. Any further caller works alone. */
#define SPIN_NS 500000       /* Kernels come in runs, and waking a thread takes longer than most gaps between them. */
#define STALL_NS 1000000     /* A wait of this length can only be the scheduler's doing, or a long task's. */
#define MOST_REST_FACTOR 32
#define MOST_REST_NS 1000000000

typedef struct {
  _Alignas(64) _Atomic uint64_t unclaimed; /* The first task in the upper half, and the end in the lower. */
  atomic_ptrdiff_t helped;
  atomic_int taken;
  Worker work; /* Helpers read these only while they hold a task, and the caller cannot leave meanwhile. */
  void *job;
  int64_t delay;
} Loop;

static Loop loops[MOST_LOOPS];
static atomic_int threads_wanted = 1, helpers, sleepers;
static _Atomic int64_t alone_until, rest_factor = 1, next_start;
/* Faults in this thread's next loop: how long a helper stops in a task, and whether the system refuses threads. */
static _Thread_local int64_t injected_delay, injected_refusal;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

/* One turn of a wait. Now and then it offers the core to others, among whom may be the thread that is waited for. */
static void relax(unsigned turn) {
  if (turn % 256 == 255) sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

/* A task's number, or -1 if none is left. */
static ptrdiff_t claim(Loop *loop, int from_front) {
  for (uint64_t range = loop->unclaimed; range >> 32 < (uint32_t)range;)
    if (atomic_compare_exchange_weak(&loop->unclaimed, &range, from_front ? range + ((uint64_t)1 << 32) : range - 1))
      return from_front ? range >> 32 : (uint32_t)range - 1;
  return -1;
}

static int has_tasks(void) {
  for (Loop *loop = loops; loop < loops + MOST_LOOPS; loop++) {
    const uint64_t range = loop->unclaimed;
    if (range >> 32 < (uint32_t)range) return 1;
  }
  return 0;
}

static void wait_for_tasks(void) {
  const int64_t until = now() + SPIN_NS;
  for (unsigned turn = 0; turn % 64 || now() < until; turn++) {
    if (has_tasks()) return;
    relax(turn);
  }
  pthread_mutex_lock(&pool_lock);
  sleepers++; /* Before the last look, so that a caller either is seen or sees a sleeper. */
  if (!has_tasks()) pthread_cond_wait(&posted, &pool_lock);
  sleepers--;
  pthread_mutex_unlock(&pool_lock);
}

static void *help(void *unused) {
  for (;; wait_for_tasks()) {
    for (int count = helpers; count >= threads_wanted;)
      if (atomic_compare_exchange_weak(&helpers, &count, count - 1)) {
        pthread_cond_signal(&posted); /* It is one too many, and may have been woken in place of another. */
        return unused;
      }
    for (Loop *loop = loops; loop < loops + MOST_LOOPS; loop++)
      for (ptrdiff_t task; (task = claim(loop, 0)) >= 0; loop->helped++) {
        if (loop->delay) nanosleep(&(struct timespec){loop->delay / 1000000000, loop->delay % 1000000000}, NULL);
        loop->work(loop->job, task);
      }
  }
}

/* Gives 0 if the system refused one, and then does not ask again for a while. */
static int start_helpers(int64_t time) {
  if (helpers + 1 >= threads_wanted || time < next_start) return 1;
  sigset_t all, before; /* They inherit the mask, so signals go on reaching Python's main thread. */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_mutex_lock(&pool_lock);
  for (pthread_t thread; helpers + 1 < threads_wanted && !pthread_create(&thread, NULL, help, NULL); helpers++)
    pthread_detach(thread);
  const int complete = helpers + 1 >= threads_wanted;
  if (!complete) next_start = time + MOST_REST_NS;
  pthread_mutex_unlock(&pool_lock);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return complete;
}

static void wake_helpers(ptrdiff_t count) {
  pthread_mutex_lock(&pool_lock);
  const int everyone = count >= sleepers;
  pthread_mutex_unlock(&pool_lock);
  if (everyone) pthread_cond_broadcast(&posted);
  while (!everyone && count--) pthread_cond_signal(&posted);
}

static Loop *take_loop(void) {
  for (Loop *loop = loops; loop < loops + MOST_LOOPS; loop++)
    if (!atomic_exchange(&loop->taken, 1)) return loop;
  return NULL;
}

/* The rest is longer if the last one has only just ended. */
static void rest_after_stall(int64_t time, int64_t waited) {
  const int64_t factor = time - alone_until < MOST_REST_FACTOR * waited ? 2 * rest_factor : 1;
  rest_factor = factor < MOST_REST_FACTOR ? factor : MOST_REST_FACTOR;
  alone_until = time + (rest_factor * waited < MOST_REST_NS ? rest_factor * waited : MOST_REST_NS);
}

static Outcome share_tasks(Worker work, void *job, ptrdiff_t tasks) {
  const int worth_sharing = tasks > 1 && tasks <= INT32_MAX && threads_wanted > 1;
  const int64_t began = worth_sharing ? now() : 0;
  const int is_refused = worth_sharing && injected_refusal;
  Loop *loop = worth_sharing && !is_refused && (began >= alone_until || injected_delay) ? take_loop() : NULL;
  if (!loop) {
    for (ptrdiff_t task = 0; task < tasks; task++) work(job, task);
    if (is_refused) injected_refusal = 0;
    return is_refused ? POOL_LACKS_THREADS : POOL_WORKED;
  }
  const int complete = start_helpers(began);
  loop->work = work, loop->job = job, loop->delay = injected_delay, loop->helped = 0;
  injected_delay = 0;
  loop->unclaimed = tasks;
  if (sleepers) wake_helpers(tasks - 1);
  while (loop->delay && helpers && threads_wanted > 1 && (uint32_t)loop->unclaimed == tasks)
    sched_yield(); /* A fault must find a helper. */

  ptrdiff_t own = 0;
  for (ptrdiff_t task; (task = claim(loop, 1)) >= 0; own++) work(job, task);
  const int64_t finished = now();
  for (unsigned turn = 0; own + loop->helped < tasks; turn++) relax(turn);
  loop->taken = 0;

  const int64_t time = now(), waited = time - finished;
  const double saved = own ? (double)(finished - began) / own * (tasks - own) : 0;
  if (waited < STALL_NS || waited < 2 * saved) return complete ? POOL_WORKED : POOL_LACKS_THREADS;
  rest_after_stall(time, waited);
  return POOL_STALLED;
}

static void forget_helpers(void) {
  pthread_mutex_init(&pool_lock, NULL), pthread_cond_init(&posted, NULL);
  helpers = 0, sleepers = 0;
  for (Loop *loop = loops; loop < loops + MOST_LOOPS; loop++) loop->unclaimed = 0, loop->taken = 0;
}

static void prepare_for_fork(void) { pthread_atfork(NULL, NULL, forget_helpers); }

static int count_threads(void) { return threads_wanted; }
static void set_threads(int count) { threads_wanted = count, alone_until = 0; }

static int inject(int64_t delay, int refusal) {
  const int was_due = injected_delay || injected_refusal;
  injected_delay = delay, injected_refusal = refusal;
  return was_due;
}
