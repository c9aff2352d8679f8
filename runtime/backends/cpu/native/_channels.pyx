# cython: boundscheck=False, wraparound=False, cdivision=True
"""Biases and ReLU, which pass once over a layer's output. Each checks its own arguments, whatever the caller did."""

cimport numpy as cnp
from libc.math cimport INFINITY

from ._arrays cimport data, empty, floats, is_single, packed
from ._threads cimport parts_of, share

cnp.import_array()

cdef extern from "loops.h" nogil:
    void relu_float(const float*, float*, Py_ssize_t)
    void relu_double(const double*, double*, Py_ssize_t)
    void relu_grad_float(const float*, const float*, float*, Py_ssize_t)
    void relu_grad_double(const double*, const double*, double*, Py_ssize_t)
    void bias_add_float(const float*, const float*, float*, Py_ssize_t, Py_ssize_t)
    void bias_add_double(const double*, const double*, double*, Py_ssize_t, Py_ssize_t)
    void add_rows_float(const float*, double*, Py_ssize_t, Py_ssize_t)
    void add_rows_double(const double*, double*, Py_ssize_t, Py_ssize_t)
    void bias_relu_float(float*, const float*, Py_ssize_t, Py_ssize_t, float)
    void bias_relu_double(double*, const double*, Py_ssize_t, Py_ssize_t, double)

cdef enum:
    PART = 65536  # Elements: enough to be worth another thread's while.

cdef enum Kind:
    RELU, RELU_GRAD, BIAS_ADD, BIAS_ADD_GRAD, BIAS_IN_PLACE

cdef struct Job:
    Kind kind
    bint single
    void* x
    void* other
    void* out
    Py_ssize_t size, channels, each
    double floor


cdef void run_part(void* pointer, Py_ssize_t part) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t at = part * job.each, n = min(job.each, job.size - at), channels = job.channels
    cdef float* x = <float*>job.x + at
    cdef double* wide = <double*>job.x + at
    if job.kind == RELU and job.single:
        relu_float(x, <float*>job.out + at, n)
    elif job.kind == RELU:
        relu_double(wide, <double*>job.out + at, n)
    elif job.kind == RELU_GRAD and job.single:
        relu_grad_float(x, <float*>job.other + at, <float*>job.out + at, n)
    elif job.kind == RELU_GRAD:
        relu_grad_double(wide, <double*>job.other + at, <double*>job.out + at, n)
    elif job.kind == BIAS_ADD and job.single:
        bias_add_float(x, <float*>job.other, <float*>job.out + at, n, channels)
    elif job.kind == BIAS_ADD:
        bias_add_double(wide, <double*>job.other, <double*>job.out + at, n, channels)
    elif job.kind == BIAS_IN_PLACE and job.single:
        bias_relu_float(x, <float*>job.other, n, channels, job.floor)
    elif job.kind == BIAS_IN_PLACE:
        bias_relu_double(wide, <double*>job.other, n, channels, job.floor)
    elif job.single:
        add_rows_float(x, <double*>job.out + part * channels, n, channels)
    else:
        add_rows_double(wide, <double*>job.out + part * channels, n, channels)


cdef inline Py_ssize_t part_size(Py_ssize_t channels) noexcept:
    """Whole rows, and enough of them that the parts' sums take little room."""
    return max(PART // max(channels, 1), 16) * max(channels, 1)


cdef cnp.ndarray run(
    Kind kind, cnp.ndarray x, cnp.ndarray other, cnp.ndarray out, Py_ssize_t channels=1, double floor=0
):
    cdef Job job = Job(
        kind, is_single(x), data(x), data(other), data(out), cnp.PyArray_SIZE(x), channels, part_size(channels), floor
    )
    if job.size > job.each:
        with nogil:
            share(run_part, &job, parts_of(job.size, job.each))
    elif job.size:
        run_part(&job, 0)
    return out


cdef Py_ssize_t channels_of(cnp.ndarray x, cnp.ndarray bias) except -1:
    cdef int rank = cnp.PyArray_NDIM(x)
    if rank < 1 or cnp.PyArray_NDIM(bias) != 1 or cnp.PyArray_DIM(x, rank - 1) != cnp.PyArray_SIZE(bias):
        raise ValueError("the shapes do not fit")
    return cnp.PyArray_SIZE(bias)


def relu(cnp.ndarray x not None):
    x = floats(x)
    return run(RELU, x, x, empty(x, cnp.PyArray_TYPE(x)))


def relu_grad(cnp.ndarray g not None, cnp.ndarray y not None):
    g = floats(g)
    y = packed(y, cnp.PyArray_TYPE(g))
    if not cnp.PyArray_SAMESHAPE(g, y):
        raise ValueError("the shapes differ")
    return run(RELU_GRAD, g, y, empty(g, cnp.PyArray_TYPE(g)))


def bias_add(cnp.ndarray x not None, cnp.ndarray bias not None):
    """Adds `bias` along the last axis. NumPy would start a new inner loop for each short row."""
    x = floats(x)
    bias = packed(bias, cnp.PyArray_TYPE(x))
    return run(BIAS_ADD, x, bias, empty(x, cnp.PyArray_TYPE(x)), channels_of(x, bias))


def add_bias_in_place(cnp.ndarray x not None, cnp.ndarray bias not None, bint then_relu):
    """For a product that nothing else has seen yet."""
    if floats(x) is not x or not cnp.PyArray_ISCARRAY(x):
        raise ValueError("the target must be contiguous and writable")
    bias = packed(bias, cnp.PyArray_TYPE(x))
    return run(BIAS_IN_PLACE, x, bias, x, channels_of(x, bias), 0 if then_relu else -INFINITY)


def bias_add_grad(cnp.ndarray g not None):
    """Sums over every axis but the last, in double precision, since a convolution's output has many rows."""
    g = floats(g)
    if cnp.PyArray_NDIM(g) < 1:
        raise ValueError("a scalar has no channels")
    cdef Py_ssize_t at, channels = cnp.PyArray_DIM(g, cnp.PyArray_NDIM(g) - 1)
    cdef cnp.npy_intp[2] sizes = [max(parts_of(cnp.PyArray_SIZE(g), part_size(channels)), 1), channels]
    cdef cnp.ndarray by_part = run(BIAS_ADD_GRAD, g, g, cnp.PyArray_ZEROS(2, sizes, cnp.NPY_FLOAT64, 0), channels)
    cdef cnp.ndarray result = cnp.PyArray_SimpleNew(1, &sizes[1], cnp.PyArray_TYPE(g))
    cdef double* sums = <double*>data(by_part)
    for at in range(channels, sizes[0] * channels):
        sums[at % channels] += sums[at]
    for at in range(channels):
        if is_single(g):
            (<float*>data(result))[at] = <float>sums[at]
        else:
            (<double*>data(result))[at] = sums[at]
    return result
