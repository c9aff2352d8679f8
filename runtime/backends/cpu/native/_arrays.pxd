"""What the compiled kernels do to an array before they take its address."""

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
