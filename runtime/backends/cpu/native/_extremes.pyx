# cython: cdivision=True
"""Maxima and minima of float32 and float64, on the pool."""

cimport numpy as cnp

from ._arrays cimport data, floats, is_single
from ._paths cimport current_path
from ._threads cimport count_tasks, share

import numpy as np

cnp.import_array()

cdef extern from "extremes.h" nogil:
    void find_extremes(int, bint, const void*, void*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, int)

cdef enum:
    TASK_SIZE = 32768  # Elements: enough to be worth another thread's while.

cdef struct Job:
    void* x
    void* out
    bint single
    Py_ssize_t results, each, rows, inner
    int sign


cdef void run_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t first = task * job.each, end = min(first + job.each, job.results)
    find_extremes(current_path(), job.single, job.x, job.out, first, end, job.rows, job.inner, job.sign)


def extremes(cnp.ndarray x not None, bint least=False):
    """Along the middle one of three axes."""
    x = floats(x)
    outer, rows, inner = (<object>x).shape
    cdef cnp.ndarray out = np.empty((outer, inner), x.dtype)
    cdef Py_ssize_t each = max(TASK_SIZE // max(rows, 1), 1 if inner == 1 else 64)
    cdef Job job = Job(data(x), data(out), is_single(x), outer * inner, each, rows, inner, -1 if least else 1)
    with nogil:
        share(run_task, &job, count_tasks(job.results, each))
    return out
