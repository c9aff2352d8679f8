# cython: boundscheck=False, wraparound=False
"""Pooling of NHWC images. Each checks its own arguments, whatever the caller did."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ._arrays cimport data, floats, is_single, packed
from ._paths cimport current_path
from ._threads cimport count_tasks, share

from ....ops.nn.windows import LIMIT

cnp.import_array()

cdef extern from "pooling.h" nogil:
    ctypedef struct Axis:
        int64_t size, taps, stride, dilation, before, outputs
    ctypedef struct Window:
        Axis down, across
        int64_t channels
    ctypedef enum Pooling:
        MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD, AVG_POOL, AVG_POOL_GRAD
    void pool_images(int, bint, Pooling, const void*, void*, void*, Window, int64_t, int64_t)


cdef Axis axis_of(size, numbers) except *:
    cdef Axis axis
    axis.size = size
    axis.taps, axis.stride, axis.dilation, axis.before, axis.outputs = numbers
    if (
        min(axis.taps, axis.stride, axis.dilation) < 1 or min(axis.size, axis.before, axis.outputs) < 0
        or max(axis.size, axis.taps, axis.stride, axis.dilation, axis.before, axis.outputs) > LIMIT
    ):
        raise ValueError(f"{numbers} is no window over a size of {size}")
    return axis


cdef Window window_of(shape, axes) except *:
    cdef Window window
    _, height, width, window.channels = shape
    down, across = axes
    window.down, window.across = axis_of(height, down), axis_of(width, across)
    return window


cdef cnp.ndarray operand(cnp.ndarray given, tuple shape, int number):
    """An input of that shape or, for None, room for a result."""
    cdef cnp.npy_intp[4] sizes = shape
    if given is None:
        return cnp.PyArray_SimpleNew(4, sizes, number)
    if (<object>given).shape != shape:
        raise ValueError(f"expected shape {shape}, got {(<object>given).shape}")
    return packed(given, number)


cdef struct PoolJob:
    Pooling kind
    Window window
    void* x
    void* large
    void* small
    bint single
    int64_t batch, each


cdef void pool_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>pointer
    cdef int64_t first = task * job.each, end = min(first + job.each, job.batch)
    pool_images(current_path(), job.single, job.kind, job.x, job.large, job.small, job.window, first, end)


cdef pool(Pooling kind, tuple shape, axes, cnp.ndarray x, cnp.ndarray large, cnp.ndarray small):
    """Whichever of `large` and `small` is None is the result. Averages need no `x`."""
    cdef Window window = window_of(shape, axes)
    cdef int number = cnp.PyArray_TYPE(x if x is not None else small if large is None else large)
    cdef bint backward = large is None
    cdef int64_t batch = shape[0]
    if window.down.dilation != 1 or window.across.dilation != 1:
        raise ValueError("pooling has no dilation")
    large = operand(large, shape, number)
    small = operand(small, (batch, window.down.outputs, window.across.outputs, window.channels), number)
    x = large if x is None else operand(x, shape, number)
    cdef cnp.ndarray result = large if backward else small
    if cnp.PyArray_SIZE(result) == 0:
        return result
    cdef int64_t each = 32768 // max(cnp.PyArray_SIZE(large) // batch, 1) + 1
    cdef PoolJob job = PoolJob(kind, window, data(x), data(large), data(small), is_single(large), batch, each)
    with nogil:
        share(pool_task, &job, count_tasks(batch, job.each))
    return result


def max_pool(cnp.ndarray x not None, axes):
    x = floats(x)
    return pool(MAX_POOL, (<object>x).shape, axes, x, x, None)


def max_pool_grad(cnp.ndarray x not None, cnp.ndarray g not None, axes):
    """Adds each value of `g` at the place of its window's winner in `x`."""
    return pool(MAX_POOL_GRAD, (<object>x).shape, axes, floats(x), None, g)


def max_pool_grad_grad(cnp.ndarray x not None, cnp.ndarray t not None, axes):
    """Takes the value of `t` at the place of each window's winner in `x`."""
    return pool(MAX_POOL_GRAD_GRAD, (<object>x).shape, axes, floats(x), t, None)


def avg_pool(cnp.ndarray x not None, axes):
    return pool(AVG_POOL, (<object>x).shape, axes, None, floats(x), None)


def avg_pool_grad(cnp.ndarray g not None, tuple shape not None, axes):
    return pool(AVG_POOL_GRAD, shape, axes, None, None, floats(g))
