"""How the compiled kernels check and prepare their operands, and find room for their results."""

cimport numpy as cnp

from ._strided cimport contiguous


cdef inline cnp.ndarray packed(value, int number):
    """The array itself if it is contiguous and aligned, else a copy. Refuses to narrow its dtype."""
    if cnp.PyArray_CheckExact(value):
        value = contiguous(<cnp.ndarray>value)
    return cnp.PyArray_FROMANY(value, number, 0, 0, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline cnp.ndarray floats(cnp.ndarray value):
    if cnp.PyArray_TYPE(value) not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        raise TypeError(f"expected float32 or float64, got {value.dtype}")
    return packed(value, cnp.PyArray_TYPE(value))


cdef inline cnp.ndarray empty(cnp.ndarray shaped, int number):
    return cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(shaped), cnp.PyArray_DIMS(shaped), number)


cdef inline bint is_single(cnp.ndarray array) noexcept:
    return cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32


cdef inline void* data(cnp.ndarray array) noexcept:
    return cnp.PyArray_DATA(array)


cdef inline bint is_nonempty_single(cnp.ndarray x) noexcept:
    return cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT32 and cnp.PyArray_SIZE(x) > 0


cdef inline cnp.ndarray result_of(int rank, cnp.npy_intp* shape, int number, cnp.ndarray out):
    """`out`, an input that the caller has no more use for, if it can take the result. Else a new array."""
    if (
        out is not None and cnp.PyArray_ISCARRAY(out) and cnp.PyArray_TYPE(out) == number
        and cnp.PyArray_NDIM(out) == rank and cnp.PyArray_CompareLists(cnp.PyArray_DIMS(out), shape, rank)
    ):
        return out
    return cnp.PyArray_SimpleNew(rank, shape, number)


cdef inline cnp.ndarray result_like(cnp.ndarray x, cnp.ndarray out):
    return result_of(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x), cnp.PyArray_TYPE(x), out)
