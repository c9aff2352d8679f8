# cython: cdivision=True
"""Softmax of float32 along the last axis, on the pool."""

cimport numpy as cnp

from ._arrays cimport data, empty, packed
from ._paths cimport current_path
from ._threads cimport count_tasks, share

cnp.import_array()

cdef extern from "softmax.h" nogil:
    void softmax_rows(int, const float*, float*, Py_ssize_t, Py_ssize_t, bint)

cdef enum:
    TASK_SIZE = 16384  # Elements: enough to be worth another thread's while.

cdef struct Job:
    float* x
    float* y
    Py_ssize_t rows, width, each
    bint logarithm


cdef void run_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t first = task * job.each, at = first * job.width
    softmax_rows(current_path(), job.x + at, job.y + at, min(job.each, job.rows - first), job.width, job.logarithm)


def softmax(cnp.ndarray logits not None, bint logarithm=False):
    if not logits.ndim:
        raise ValueError("a scalar has no axis")
    logits = packed(logits, cnp.NPY_FLOAT32)
    cdef cnp.ndarray out = empty(logits, cnp.NPY_FLOAT32)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(out), width = cnp.PyArray_DIM(out, out.ndim - 1)
    if not size:
        return out
    cdef Job job = Job(
        <float*>data(logits), <float*>data(out), size // width, width, count_tasks(TASK_SIZE, width), logarithm)
    if size <= TASK_SIZE:
        run_task(&job, 0)
    else:
        with nogil:
            share(run_task, &job, count_tasks(job.rows, job.each))
    return out
