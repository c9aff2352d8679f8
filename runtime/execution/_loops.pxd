cimport cython
cimport numpy as cnp

ctypedef void (*Function)(char**, cnp.npy_intp*, cnp.npy_intp*, void*) noexcept

cdef struct Loop:
    Function function
    void* data
    int result


cdef Loop find_loop(cnp.ufunc ufunc, str inputs)


@cython.final
cdef class InnerLoops:
    cdef Py_ssize_t arity
    cdef Loop loops[2]

    cdef object run(self, tuple arrays)
