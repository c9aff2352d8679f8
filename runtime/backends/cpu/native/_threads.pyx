"""The threads among which compiled kernels share large work. None starts before it is first needed.

A kernel must cut its sums by their shapes alone, so that the number of threads never changes a result.
"""

from libc.stdint cimport int64_t

cdef extern from "pool.h" nogil:
    ctypedef enum Outcome:
        POOL_WORKED, POOL_STALLED, POOL_LACKS_THREADS
    Outcome share_tasks(Worker, void*, Py_ssize_t)
    int count_threads()
    void set_threads(int)
    bint inject(int64_t, bint)
    void prepare_for_fork()

_MOST_THREADS = 64

cdef object count_stalls = int, count_start_failures = int


cdef void share(Worker work, void* job, Py_ssize_t tasks) noexcept nogil:
    cdef Outcome outcome = share_tasks(work, job, tasks)
    if outcome != POOL_WORKED:
        with gil:
            (count_stalls if outcome == POOL_STALLED else count_start_failures)(1)


cdef int thread_count() noexcept nogil:
    return count_threads()


def count():
    """With the caller's."""
    return count_threads()


def set_count(int wanted):
    set_threads(max(1, min(wanted, _MOST_THREADS)))


def count_with(stalls, start_failures):
    """Each is called with a number to add. They must be compiled, since no Python code may run within an update."""
    global count_stalls, count_start_failures
    count_stalls, count_start_failures = stalls, start_failures


def disturb_next(double delay, bint refusal):
    """In this thread's next shared loop, helpers stop that long or are refused. Says whether a fault was still due."""
    return inject(<int64_t>(max(0.0, min(delay, 1e9)) * 1e9), refusal)


prepare_for_fork()
