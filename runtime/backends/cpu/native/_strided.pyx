# cython: boundscheck=False, wraparound=False, cdivision=True
"""Copies, choices and ufuncs over arrays of any strides, on the pool. What they are not made for, they leave to NumPy."""

cimport cython
cimport numpy as cnp

from ....execution._loops cimport InnerLoops, Loop
from ._broadcasting cimport broadcast_shape, size, stride
from ._paths cimport current_path
from ._threads cimport run_tasks

import numpy as np

cnp.import_array()

cdef extern from "strided.h" nogil:
    enum: TASK_SIZE
    ctypedef void (*InnerLoop)(char**, Py_ssize_t*, Py_ssize_t*, void*)
    ctypedef struct Dimension:
        Py_ssize_t size
        Py_ssize_t[4] strides
    ctypedef struct Walk:
        char* starts[4]
        int rank
        Dimension[64] axes
    ctypedef struct Copy:
        Walk walk
        int path, size
    ctypedef struct Map:
        Walk walk
        InnerLoop loop
        void* data
        int path, size, inputs
    void add_axis(Walk*, Dimension)
    Py_ssize_t cut_into_tiles(Walk*, Py_ssize_t, Py_ssize_t)
    Py_ssize_t cut_copy(Copy*)
    Py_ssize_t cut_map(Map*)
    void copy_task(void*, Py_ssize_t) noexcept
    void select_task(void*, Py_ssize_t) noexcept
    void map_task(void*, Py_ssize_t) noexcept


cdef void start_walk(Walk* walk, cnp.ndarray shaped, tuple arrays) noexcept:
    cdef int axis, at
    cdef Dimension along
    walk.rank = 0
    for at in range(4):
        walk.starts[at], along.strides[at] = cnp.PyArray_BYTES(<cnp.ndarray>arrays[min(at, len(arrays) - 1)]), 0
    for axis in range(shaped.ndim):
        along.size = size(shaped, axis)
        for at in range(len(arrays)):
            along.strides[at] = stride(<cnp.ndarray>arrays[at], axis)
        add_axis(walk, along)


cdef cnp.ndarray new_result(tuple inputs, int number):
    """With the shape that the inputs broadcast to, or None if they do not."""
    cdef cnp.npy_intp[64] shape
    cdef int rank = broadcast_shape(inputs, shape)
    return None if rank < 0 else cnp.PyArray_SimpleNew(rank, shape, number)


cdef bint is_plain(cnp.ndarray x, cnp.ndarray like) noexcept:
    """Whether both hold one kind of aligned number of 4 or 8 bytes. A complex64 need only be aligned to 4."""
    return (
        cnp.PyArray_TYPE(x) == cnp.PyArray_TYPE(like) and cnp.PyArray_ITEMSIZE(x) in (4, 8)
        and cnp.PyArray_ISNUMBER(x) and not cnp.PyArray_ISCOMPLEX(x)
        and cnp.PyArray_ISBEHAVED_RO(x) and cnp.PyArray_ISBEHAVED_RO(like)
    )


cdef bint broadcasts_to(cnp.ndarray x, cnp.ndarray target) noexcept:
    cdef int axis
    for axis in range(x.ndim):
        if size(x, axis) != 1 and size(x, axis) != size(target, axis):
            return False
    return x.ndim <= target.ndim


def copy_into(cnp.ndarray target not None, cnp.ndarray source not None):
    """`target[...] = source`, where the two do not overlap. Gives the target."""
    cdef Copy job
    job.path, job.size = current_path(), cnp.PyArray_ITEMSIZE(target)
    if (
        cnp.PyArray_SIZE(target) and cnp.PyArray_ISWRITEABLE(target)
        and is_plain(source, target) and broadcasts_to(source, target)
    ):
        start_walk(&job.walk, target, (target, source))
        if job.walk.rank and job.walk.axes[0].strides[0] == job.size:
            run_tasks(copy_task, &job, cut_copy(&job))
            return target
    cnp.PyArray_CopyInto(target, source)
    return target


cpdef cnp.ndarray contiguous(cnp.ndarray x):
    """The array itself if it is contiguous, else a copy."""
    if x is None:
        raise TypeError("expected an array")
    if cnp.PyArray_IS_C_CONTIGUOUS(x):
        return x
    return copy_into(np.empty_like(x, order="C"), x)


cdef cnp.ndarray in_order(cnp.ndarray x):
    """A transposed array is quicker to copy by squares than to read across its cache lines."""
    return contiguous(x) if abs(stride(x, 0)) >= 64 else x


def where(cnp.ndarray condition not None, cnp.ndarray x not None, cnp.ndarray y not None):
    cdef cnp.ndarray out = None
    if cnp.PyArray_TYPE(condition) == cnp.NPY_BOOL and is_plain(x, y):
        out = new_result((condition, x, y), cnp.PyArray_TYPE(x))
    if out is None or not cnp.PyArray_SIZE(out):
        return np.where(condition, x, y)
    cdef Copy job
    job.path, job.size = current_path(), cnp.PyArray_ITEMSIZE(out)
    start_walk(&job.walk, out, (out, condition, x, y))
    run_tasks(select_task, &job, cut_into_tiles(&job.walk, TASK_SIZE, TASK_SIZE))
    return out


@cython.final
cdef class SharedUfunc:
    """A ufunc whose loops for float32 and float64 run on the pool. As for it, one more array takes the result."""

    cdef object function
    cdef InnerLoops inner

    def __cinit__(self, function):
        self.function, self.inner = function, InnerLoops(function)

    def __call__(self, *arrays):
        result = self.run(arrays)
        return self.function(*arrays) if result is None else result

    cdef run(self, tuple arrays):
        cdef Py_ssize_t arity = self.inner.arity
        if not arity or not arity <= len(arrays) <= arity + 1:
            return None
        for each in arrays:
            if not cnp.PyArray_CheckExact(each) or not cnp.PyArray_ISBEHAVED_RO(each):
                return None
        cdef cnp.ndarray out, x = arrays[0], y = arrays[arity - 1]
        cdef int number = cnp.PyArray_TYPE(x)
        cdef Loop loop = self.inner.loops[number == cnp.NPY_FLOAT64]
        if number not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or cnp.PyArray_TYPE(y) != number or loop.function == NULL:
            return None
        out = new_result(arrays, loop.result) if len(arrays) == arity else arrays[arity]
        if out is None or not cnp.PyArray_ISCARRAY(out) or cnp.PyArray_TYPE(out) != loop.result:
            return None
        if not (broadcasts_to(x, out) and broadcasts_to(y, out)):
            return None
        if not cnp.PyArray_SIZE(out):
            return out
        if cnp.PyArray_SIZE(out) > TASK_SIZE:
            x = in_order(x)
            y = in_order(y) if arity == 2 else x
        cdef Map job
        job.loop, job.data = <InnerLoop><void*>loop.function, loop.data
        job.path, job.size, job.inputs = current_path(), cnp.PyArray_ITEMSIZE(x), arity
        start_walk(&job.walk, out, (x, y, out) if arity == 2 else (x, out))
        run_tasks(map_task, &job, cut_map(&job))
        return out
