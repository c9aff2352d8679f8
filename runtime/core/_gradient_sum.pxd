cimport cython

from ._dispatch cimport Cursor
from ._tensor cimport Mark, Tensor


@cython.final
cdef class GradientSum:
    cdef Tensor recent
    cdef int count
    cdef GradientSum earlier
    cdef object narrow
    cdef list slices
    cdef Py_ssize_t slice_elements

    cdef add(self, Tensor term)
    cdef add_slices(self, list slices, Py_ssize_t elements, Py_ssize_t whole, Cursor cursor)
    cdef Tensor dense_sum(self)
    cdef Tensor result(self, Cursor cursor, bint may_defer)


cdef GradientSum sum_for(dict gradients, Mark mark)
cdef Py_ssize_t count_elements(dims) except -2
