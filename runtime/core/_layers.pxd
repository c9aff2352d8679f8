cimport cython


@cython.final
cdef class LayerMeters:
    cdef tuple cells
    cdef double* seconds
    cdef double* flops
    cdef double* bytes
    cdef double* executions

    cdef void add(self, double seconds, double flops, double bytes, double executions) noexcept


@cython.final
cdef class LayerPath:
    cdef readonly LayerPath parent
    cdef readonly object table, module
    cdef readonly str name
    cdef readonly bint is_backward
    cdef public object model
    cdef public str root, label
    cdef Py_ssize_t until_sample
    cdef dict children
    cdef LayerPath twin
    cdef LayerMeters meters_

    cpdef LayerPath inside(self, module)
    cpdef LayerPath named(self, str name)
    cpdef LayerPath backward(self)
    cpdef LayerPath follow(self, LayerPath relative)
    cpdef bint is_due(self)
    cdef LayerPath child(self, module, str name)
    cdef LayerMeters meters(self)
