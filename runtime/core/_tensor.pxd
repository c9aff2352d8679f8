cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t


@cython.final
cdef class Memory:
    cdef readonly str device
    cdef readonly bint holds_arrays
    cdef dict tallies
    cdef readonly int64_t live, peak

    cpdef cnp.ndarray adopt(self, value)


@cython.final
@cython.no_gc
cdef class Mark:
    cdef readonly bint alive
    cdef readonly object dtype, dims
    cdef public object origin
    cdef object __weakref__


cdef class Callable:
    cdef call(self, tuple inputs, dict attrs, name)


cdef class Operand:
    cdef readonly object dtype
    cdef uint32_t bit
    cdef object dims_
    cdef Mark mark_
    cdef object __weakref__

    cdef object dims(self)
    cpdef Mark _mark(self)


@cython.final
cdef class Tensor(Operand):
    cdef cnp.ndarray array
    cdef readonly Memory _memory
    cdef readonly object _storage

    cdef cnp.ndarray data(self)


cpdef Tensor wrap(cnp.ndarray array, Memory memory)
cpdef uint32_t bits_of(dtypes) except? 0
