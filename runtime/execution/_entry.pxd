cimport cython

from ..core._dispatch cimport Entry, Op
from ..core._tensor cimport Memory
from ._loops cimport InnerLoops


@cython.final
cdef class MeasuredEntry(Entry):
    cdef readonly Op op
    cdef readonly object kernel, choose_kernel
    cdef readonly Memory memory
    cdef object count, time, fail
    cdef InnerLoops loops

    cpdef object next_kernel(self, dict attrs)
    cpdef object run(self, kernel, tuple values, dict attrs)
