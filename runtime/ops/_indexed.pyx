# cython: boundscheck=False, wraparound=False
"""A matrix product that reads its left operand through offsets. It checks its arguments, whatever the caller did."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ._arrays cimport data, is_single, packed

cnp.import_array()

cdef extern from "indexed_product.h":
    int TILE_WIDTH
    bint has_indexed_product()
    void indexed_product(
        const float*, const int64_t*, const int64_t*, const float*, float*, int64_t, int64_t, int64_t, int
    )

AVAILABLE = has_indexed_product()
WIDTH = TILE_WIDTH


cdef int64_t largest(cnp.ndarray offsets) except -1:
    cdef const cnp.uint64_t* values = <cnp.uint64_t*>data(offsets)
    cdef cnp.uint64_t top = 0
    cdef Py_ssize_t at
    for at in range(cnp.PyArray_SIZE(offsets)):
        top = max(top, values[at])
    if top >> 62:
        raise ValueError("an offset is negative, or too large")
    return top


def product(a, rows, columns, b, cnp.ndarray out not None, bint add):
    """Sets `out` to `a.flat[rows[:, None] + columns] @ b`, or adds that to it.

    All is float32, nothing is empty, and the width of `b` is a multiple of WIDTH.
    """
    if not AVAILABLE:
        raise NotImplementedError("this processor lacks AVX2 or FMA")
    cdef cnp.ndarray left = packed(a, cnp.NPY_FLOAT32), right = packed(b, cnp.NPY_FLOAT32)
    cdef cnp.ndarray down = packed(rows, cnp.NPY_INT64), across = packed(columns, cnp.NPY_INT64)
    cdef int64_t m = cnp.PyArray_SIZE(down), k = cnp.PyArray_SIZE(across), n
    _, n = (<object>right).shape
    if not (is_single(out) and cnp.PyArray_ISCARRAY(out)):
        raise ValueError("the target must be contiguous, writable and float32")
    if (<object>right).shape != (k, n) or (<object>out).shape != (m, n) or n % TILE_WIDTH or 0 in (m, k, n):
        raise ValueError("the shapes do not fit")
    if largest(down) + largest(across) >= cnp.PyArray_SIZE(left):
        raise ValueError("an offset lies outside the array")
    indexed_product(
        <float*>data(left), <int64_t*>data(down), <int64_t*>data(across), <float*>data(right),
        <float*>data(out), m, k, n, add,
    )
