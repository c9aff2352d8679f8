"""Axes counted from the last, as broadcasting aligns them. An axis that an array lacks has size 1."""

cimport numpy as cnp


cdef inline Py_ssize_t size(cnp.ndarray x, int from_end) noexcept:
    return cnp.PyArray_DIM(x, x.ndim - 1 - from_end) if from_end < x.ndim else 1


cdef inline Py_ssize_t stride(cnp.ndarray x, int from_end) noexcept:
    return 0 if size(x, from_end) == 1 else cnp.PyArray_STRIDE(x, x.ndim - 1 - from_end)


cdef inline int broadcast_shape(tuple arrays, cnp.npy_intp* shape) noexcept:
    """Fills `shape`, which has room for 64 sizes, and gives the rank, or -1 if the arrays do not broadcast."""
    cdef int axis, rank = 0
    cdef Py_ssize_t own
    for x in arrays:
        rank = max(rank, cnp.PyArray_NDIM(<cnp.ndarray>x))
    for axis in range(rank):
        shape[rank - 1 - axis] = 1
        for x in arrays:
            own = size(<cnp.ndarray>x, axis)
            if shape[rank - 1 - axis] == 1:
                shape[rank - 1 - axis] = own
            elif own != 1 and own != shape[rank - 1 - axis]:
                return -1
    return rank
