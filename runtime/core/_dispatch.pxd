cimport cython
from libc.stdint cimport uint32_t

from ._layers cimport LayerPath
from ._tensor cimport Callable, Memory


@cython.final
cdef class Op(Callable):
    cdef readonly object definition
    cdef readonly str name
    cdef readonly bint multiple, reads_variable, writes_variables, broadcasts, differentiable, structural
    cdef readonly object saved, access
    cdef readonly str state
    cdef Py_ssize_t fixed, attr_count
    cdef bint variadic
    cdef uint32_t allowed
    cdef uint32_t masks[8]
    cdef dict __dict__

    cpdef object variable(self, dict attrs)
    cdef tuple accept(self, Scope scope, tuple inputs)


cdef class Entry:
    cpdef object execute(self, Scope scope, tuple inputs, dict attrs)


cdef class InterceptorBlock:
    cdef readonly Link _link


cdef class Interceptor(InterceptorBlock):
    cpdef object intercept(self, Scope scope, Link below, Op op, tuple inputs, dict attrs)


@cython.final
cdef class Link:
    cdef readonly Interceptor interceptor
    cdef readonly Link below


@cython.final
cdef class Cursor:
    cdef public object record, site
    cdef public LayerPath layer


@cython.final
cdef class Scope:
    cdef readonly object context, device, executor, tracer
    cdef readonly tuple cancellation, blocks
    cdef readonly Link link
    cdef readonly Cursor cursor
    cdef readonly LayerPath layer
    cdef readonly bint pinned, training
    cdef dict entries
    cdef Memory memory

    cpdef Entry entry(self, Op op)
    cpdef LayerPath position(self)
    cpdef Scope with_link(self, Link link)
    cdef Scope copy(self)
    cdef set_device(self, device)


cpdef Scope current_scope()
cpdef object proceed(Scope scope, Link link, Op op, tuple inputs, dict attrs)
