cimport cython
cimport numpy as cnp

ctypedef void (*Loop)(char**, cnp.npy_intp*, cnp.npy_intp*, void*) noexcept


@cython.final
cdef class InnerLoops:
    cdef Py_ssize_t arity
    cdef Loop loops[2]
    cdef void* data[2]
    cdef int results[2]

    cdef object run(self, tuple arrays)
