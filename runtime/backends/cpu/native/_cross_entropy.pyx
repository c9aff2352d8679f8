# cython: cdivision=True
"""Softmax cross-entropy against class indices, and its gradient."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ._arrays cimport data, empty, floats, is_single, packed, result_like
from ._paths cimport current_path
from ._threads cimport count_tasks, run_tasks

cnp.import_array()

cdef extern from "cross_entropy.h" nogil:
    ctypedef struct CrossEntropy:
        void* logits
        void* g
        int64_t* labels
        void* out
        Py_ssize_t rows, classes, task_rows
        bint single
        int path
    void cross_entropy_task(void*, Py_ssize_t) noexcept

cdef enum:
    TASK_SIZE = 16384


def sparse_cross_entropy(cnp.ndarray logits not None, cnp.ndarray labels not None, cnp.ndarray g=None, out=None):
    """The loss of each row or, given the losses' gradient, that of the logits. IndexError for a bad label."""
    logits, labels = floats(logits), packed(labels, cnp.NPY_INT64)
    cdef int number = cnp.PyArray_TYPE(logits), rank = labels.ndim
    if logits.ndim != rank + 1 or not cnp.PyArray_CompareLists(logits.shape, labels.shape, rank):
        raise ValueError("the shapes do not fit")
    if g is not None:
        g = packed(g, number)
        if not cnp.PyArray_SAMESHAPE(g, labels):
            raise ValueError("the shapes do not fit")
    cdef Py_ssize_t row, rows = cnp.PyArray_SIZE(labels), classes = cnp.PyArray_DIM(logits, rank)
    cdef int64_t* targets = <int64_t*>data(labels)
    for row in range(rows):
        if not 0 <= targets[row] < classes:
            raise IndexError(f"label {targets[row]} of example {row} is outside [0, {classes})")
    cdef cnp.ndarray result = empty(labels, number) if g is None else result_like(logits, out)
    cdef CrossEntropy job
    job.logits, job.labels, job.out = data(logits), targets, data(result)
    job.g = NULL if g is None else data(g)
    job.rows, job.classes, job.task_rows = rows, classes, count_tasks(TASK_SIZE, max(classes, 1))
    job.single, job.path = is_single(logits), current_path()
    run_tasks(cross_entropy_task, &job, count_tasks(rows, job.task_rows))
    return result
