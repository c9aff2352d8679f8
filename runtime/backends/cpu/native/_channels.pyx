# cython: boundscheck=False, wraparound=False, cdivision=True
"""Biases and ReLU, which pass once over a layer's output. Each checks its own arguments, whatever the caller did."""

cimport numpy as cnp

from ._arrays cimport data, floats, is_single, packed, result_like
from ._paths cimport current_path
from ._threads cimport count_tasks, run_tasks

cnp.import_array()

cdef extern from "channels.h" nogil:
    ctypedef enum Pass:
        RELU, RELU_GRAD, BIAS, BIAS_RELU
    void run_pass(int, bint, Pass, const void*, const void*, void*, Py_ssize_t, Py_ssize_t, Py_ssize_t)

cdef enum:
    TASK_SIZE = 32768  # Elements: enough to be worth another thread's while.

cdef struct Job:
    Pass kind
    bint single
    void* x
    void* other
    void* out
    Py_ssize_t size, channels, each


cdef void run_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t at = task * job.each, n = min(job.each, job.size - at)
    run_pass(current_path(), job.single, job.kind, job.x, job.other, job.out, at, n, job.channels)


cdef cnp.ndarray run(Pass kind, cnp.ndarray x, cnp.ndarray other, cnp.ndarray out, Py_ssize_t channels=64):
    cdef Py_ssize_t each = (TASK_SIZE // max(channels, 1) + 1) * max(channels, 1)  # Whole rows.
    cdef Job job = Job(kind, is_single(x), data(x), data(other), data(out), cnp.PyArray_SIZE(x), channels, each)
    run_tasks(run_task, &job, count_tasks(job.size, job.each))
    return out


cdef Py_ssize_t channels_of(cnp.ndarray x, cnp.ndarray bias) except -1:
    cdef int rank = cnp.PyArray_NDIM(x)
    if rank < 1 or cnp.PyArray_NDIM(bias) != 1 or cnp.PyArray_DIM(x, rank - 1) != cnp.PyArray_SIZE(bias):
        raise ValueError("the shapes do not fit")
    return cnp.PyArray_SIZE(bias)


def relu(cnp.ndarray x not None, out=None):
    x = floats(x)
    return run(RELU, x, x, result_like(x, out))


def relu_grad(cnp.ndarray g not None, cnp.ndarray y not None, out=None):
    g = floats(g)
    y = packed(y, cnp.PyArray_TYPE(g))
    if not cnp.PyArray_SAMESHAPE(g, y):
        raise ValueError("the shapes differ")
    return run(RELU_GRAD, g, y, result_like(g, out))


def bias_add(cnp.ndarray x not None, cnp.ndarray bias not None, out=None):
    """Adds `bias` along the last axis. NumPy would start a new inner loop for each short row."""
    x = floats(x)
    bias = packed(bias, cnp.PyArray_TYPE(x))
    return run(BIAS, x, bias, result_like(x, out), channels_of(x, bias))


def add_bias_in_place(cnp.ndarray x not None, cnp.ndarray bias not None, bint then_relu):
    """For a product that nothing else has seen yet."""
    if floats(x) is not x or not cnp.PyArray_ISCARRAY(x):
        raise ValueError("the target must be contiguous and writable")
    bias = packed(bias, cnp.PyArray_TYPE(x))
    return run(BIAS_RELU if then_relu else BIAS, x, bias, x, channels_of(x, bias))
