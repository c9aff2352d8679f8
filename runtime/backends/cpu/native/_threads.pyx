"""The threads among which compiled kernels share large work. None starts before it is first needed.

How work is cut into tasks depends on its size alone, so the number of threads never changes a result.
"""

import os

cdef extern from "threads.h" nogil:
    int threads_wanted
    void share_tasks(Worker, void*, Py_ssize_t)
    void prepare_for_fork()

_MOST_THREADS = 8  # These kernels are soon bound by memory.


cdef void share(Worker work, void* job, Py_ssize_t tasks) noexcept nogil:
    share_tasks(work, job, tasks)


def count():
    return threads_wanted


def set_count(int wanted):
    global threads_wanted
    threads_wanted = max(1, min(wanted, _MOST_THREADS))


cdef int usual_count() except -1:
    """What BLAS would take."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        if os.environ.get(name, "").isdecimal():
            return min(int(os.environ[name]), cores) or cores
    return cores


prepare_for_fork()
set_count(usual_count())
