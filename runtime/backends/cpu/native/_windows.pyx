# cython: boundscheck=False, wraparound=False
"""Patches for convolutions, and pooling, on NHWC images. Each checks its own arguments, whatever the caller did."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ._arrays cimport data, floats, is_single, packed
from ._threads cimport count_tasks, share

from ....ops.nn.windows import LIMIT

cnp.import_array()

cdef extern from "windows.h" nogil:
    ctypedef struct Axis:
        int64_t size, taps, stride, dilation, before, outputs
    ctypedef struct Window:
        Axis down, across
        int64_t channels
    ctypedef enum Pooling:
        MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD, AVG_POOL, AVG_POOL_GRAD
    void patches_float(float*, float*, Window, int64_t, int64_t, int)
    void patches_double(double*, double*, Window, int64_t, int64_t, int)
    void pool_float(Pooling, const float*, float*, float*, Window, int64_t)
    void pool_double(Pooling, const double*, double*, double*, Window, int64_t)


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


cdef move_patches(cnp.ndarray images, cnp.ndarray patches, axes, int64_t first, bint back):
    shape = (<object>images).shape
    cdef Window window = window_of(shape, axes)
    cdef cnp.ndarray target = images if back else patches
    if not cnp.PyArray_ISCARRAY(target) or cnp.PyArray_TYPE(images) != cnp.PyArray_TYPE(patches):
        raise ValueError("the target must be contiguous, writable and of the source's dtype")
    count, depth = (<object>patches).shape
    pixels = shape[0] * window.down.outputs * window.across.outputs  # In Python's ints, which cannot overflow.
    if depth != shape[3] * window.down.taps * window.across.taps or not 0 <= first <= pixels - count:
        raise ValueError("the patches do not fit the images")
    if cnp.PyArray_SIZE(patches) == 0:
        return
    if is_single(images):
        patches_float(<float*>data(images), <float*>data(patches), window, first, count, back)
    else:
        patches_double(<double*>data(images), <double*>data(patches), window, first, count, back)


def gather_patches(cnp.ndarray images not None, axes, int64_t first, cnp.ndarray patches not None):
    """Fills each row of `patches` with the window of one output pixel, from number `first` of the batch on."""
    move_patches(floats(images), patches, axes, first, False)


def scatter_patches(cnp.ndarray patches not None, axes, int64_t first, cnp.ndarray images not None):
    """Adds each row of `patches` to the place in `images` that `gather_patches` would take it from."""
    move_patches(images, floats(patches), axes, first, True)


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
    int64_t batch, each, large_size, small_size


cdef void pool_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>pointer
    cdef int64_t first = task * job.each, count = min(job.each, job.batch - first)
    cdef int64_t i = first * job.large_size, j = first * job.small_size
    if job.single:
        pool_float(job.kind, <float*>job.x + i, <float*>job.large + i, <float*>job.small + j, job.window, count)
    else:
        pool_double(job.kind, <double*>job.x + i, <double*>job.large + i, <double*>job.small + j, job.window, count)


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
    cdef PoolJob job = PoolJob(kind, window, data(x), data(large), data(small), is_single(large), batch, 0, 0, 0)
    job.large_size, job.small_size = cnp.PyArray_SIZE(large) // batch, cnp.PyArray_SIZE(small) // batch
    job.each = 65536 // max(job.large_size, 1) + 1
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
