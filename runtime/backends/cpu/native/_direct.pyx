# cython: boundscheck=False, wraparound=False, cdivision=True
"""Kernels that call NumPy's inner loops directly. On small arrays, its way to a loop takes as long as the loop."""

cimport numpy as cnp

from ....execution._loops cimport Loop, find_loop
from ._arrays cimport data, floats, is_single

import numpy as np

cnp.import_array()

cdef double MAX_WORK = 2 ** 20  # Multiplications. Beyond this the saving is lost, and other threads should run.
cdef Loop[2] PRODUCTS = [find_loop(np.matmul, "ff"), find_loop(np.matmul, "dd")]
cdef Loop[2] SUMS = [find_loop(np.add, "ff"), find_loop(np.add, "dd")]


cdef inline bint is_plain(cnp.ndarray x, int number) noexcept:
    return cnp.PyArray_TYPE(x) == number and cnp.PyArray_ISCARRAY_RO(x)


def matmul(cnp.ndarray a not None, cnp.ndarray b not None, bint transpose_a=False, bint transpose_b=False):
    """Gives the very bits of `@`."""
    if cnp.PyArray_NDIM(a) != 2 or cnp.PyArray_NDIM(b) != 2:
        raise ValueError("both must be matrices")
    cdef cnp.npy_intp rows = cnp.PyArray_DIM(a, transpose_a), columns = cnp.PyArray_DIM(b, not transpose_b)
    cdef cnp.npy_intp inner = cnp.PyArray_DIM(a, not transpose_a)
    if inner != cnp.PyArray_DIM(b, transpose_b):
        raise ValueError("the inner sizes differ")
    cdef int number = cnp.NPY_FLOAT64 if cnp.PyArray_TYPE(a) == cnp.NPY_FLOAT64 else cnp.NPY_FLOAT32
    cdef Loop loop = PRODUCTS[number == cnp.NPY_FLOAT64]
    if (
        loop.function == NULL or not is_plain(a, number) or not is_plain(b, number)
        or min(rows, inner, columns) < 2 or <double>rows * inner * columns > MAX_WORK
    ):
        return (a.T if transpose_a else a) @ (b.T if transpose_b else b)
    cdef cnp.npy_intp[2] shape = [rows, columns]
    cdef cnp.ndarray out = cnp.PyArray_SimpleNew(2, shape, number)
    cdef char* pointers[3]
    pointers[:] = [cnp.PyArray_BYTES(a), cnp.PyArray_BYTES(b), cnp.PyArray_BYTES(out)]
    # The layout of a generalized ufunc: first the batch, here of one, then the axes of the signature.
    cdef cnp.npy_intp[4] sizes = [1, rows, inner, columns]
    cdef cnp.npy_intp[9] strides = [
        0, 0, 0,
        cnp.PyArray_STRIDE(a, transpose_a), cnp.PyArray_STRIDE(a, not transpose_a),
        cnp.PyArray_STRIDE(b, transpose_b), cnp.PyArray_STRIDE(b, not transpose_b),
        cnp.PyArray_STRIDE(out, 0), cnp.PyArray_STRIDE(out, 1),
    ]
    loop.function(pointers, sizes, strides, loop.data)
    return out


def mean(cnp.ndarray x not None):
    """Of all elements, summed pairwise. It holds the GIL, so it is for small arrays."""
    x = floats(x)
    cdef cnp.ndarray out = cnp.PyArray_ZEROS(0, NULL, cnp.PyArray_TYPE(x), 0)
    cdef Loop loop = SUMS[not is_single(x)]
    cdef cnp.npy_intp size = cnp.PyArray_SIZE(x)
    if loop.function == NULL:
        np.add.reduce(x, None, out=out)
    elif size:
        # An output that is also the first input, and stands still, is how NumPy asks a loop for a reduction.
        loop.function(
            [cnp.PyArray_BYTES(out), cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(out)],
            &size, [0, cnp.PyArray_ITEMSIZE(x), 0], loop.data,
        )
    if is_single(x):
        (<float*>data(out))[0] /= size
    else:
        (<double*>data(out))[0] /= size
    return out
