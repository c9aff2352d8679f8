/* Shares a loop among threads. The caller works too, and takes whatever the others have not begun, so a busy
   machine costs the speed-up but little more. Where there are no POSIX threads, the caller does it all. */
#include <stddef.h>

typedef void (*Worker)(void *job, ptrdiff_t task);

static int threads_wanted = 1;

#ifdef _WIN32
static void share_tasks(Worker work, void *job, ptrdiff_t tasks) {
  for (ptrdiff_t task = 0; task < tasks; task++) work(job, task);
}

static void prepare_for_fork(void) {}

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#define YIELDS 400 /* Kernels come in runs, and waking a thread takes longer than most gaps between them. */

static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;
static Worker current_work; /* NULL once no helper may join. */
static void *current_job;
static ptrdiff_t current_count;
static int helpers;
static atomic_ptrdiff_t next_task;
static atomic_uint round_number, helping;

static void take_tasks(Worker work, void *job, ptrdiff_t tasks) {
  for (ptrdiff_t task; (task = atomic_fetch_add(&next_task, 1)) < tasks;) work(job, task);
}

static void *help(void *unused) {
  for (unsigned seen = 0;;) {
    for (int i = 0; i < YIELDS && round_number == seen; i++) sched_yield();
    pthread_mutex_lock(&lock);
    while (round_number == seen) pthread_cond_wait(&posted, &lock);
    seen = round_number;
    const Worker work = helping + 1 < (unsigned)threads_wanted ? current_work : NULL;
    helping += work != NULL;
    pthread_mutex_unlock(&lock);
    if (work != NULL) {
      take_tasks(work, current_job, current_count);
      helping--;
    }
  }
  return unused;
}

static void start_helpers(void) {
  sigset_t all, before; /* They inherit the mask, so signals go on reaching Python's main thread. */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; helpers + 1 < threads_wanted && !pthread_create(&thread, NULL, help, NULL); helpers++)
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void share_tasks(Worker work, void *job, ptrdiff_t tasks) {
  if (tasks < 2 || threads_wanted < 2 || pthread_mutex_trylock(&in_use)) {
    for (ptrdiff_t task = 0; task < tasks; task++) work(job, task);
    return;
  }
  if (helpers + 1 < threads_wanted) start_helpers();
  pthread_mutex_lock(&lock);
  current_work = work, current_job = job, current_count = tasks, next_task = 0;
  round_number++;
  pthread_mutex_unlock(&lock);
  pthread_cond_broadcast(&posted);
  take_tasks(work, job, tasks);
  pthread_mutex_lock(&lock);
  current_work = NULL;
  pthread_mutex_unlock(&lock);
  while (helping) sched_yield();
  pthread_mutex_unlock(&in_use);
}

static void forget_helpers(void) {
  pthread_mutex_init(&in_use, NULL), pthread_mutex_init(&lock, NULL), pthread_cond_init(&posted, NULL);
  helpers = 0, current_work = NULL;
  helping = 0;
}

static void prepare_for_fork(void) { pthread_atfork(NULL, NULL, forget_helpers); }
#endif
