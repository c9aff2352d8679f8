cimport cython
from libc.stdint cimport uint32_t

from ._loops cimport InnerLoops
from ._tensor cimport Callable, Memory


@cython.final
cdef class Op(Callable):
    cdef readonly object definition
    cdef readonly str name
    cdef readonly bint multiple, reads_variable, broadcasts, differentiable, structural
    cdef readonly object saved
    cdef Py_ssize_t fixed, attr_count
    cdef bint variadic, has_variables
    cdef uint32_t allowed
    cdef uint32_t masks[8]
    cdef dict __dict__

    cdef tuple accept(self, Scope scope, tuple inputs)


@cython.final
cdef class Entry:
    cdef readonly object kernel, arm
    cdef readonly Memory memory
    cdef object count, time, fail
    cdef InnerLoops loops

    cpdef object run(self, kernel, tuple arrays, dict attrs)


cdef class Interceptor:
    cpdef object intercept(self, Scope scope, Link below, Op op, tuple inputs, dict attrs)


@cython.final
cdef class Link:
    cdef readonly Interceptor interceptor
    cdef readonly Link below
    cdef public bint active


@cython.final
cdef class Scope:
    cdef readonly object context, device, executor, cancellation, tracer, backward
    cdef readonly Link link
    cdef readonly Scope outer
    cdef readonly bint pinned
    cdef dict entries
    cdef Memory memory
    cdef bint custom

    cpdef Entry entry(self, Op op)
    cpdef Scope with_link(self, Link link)
    cdef Scope copy(self)


cpdef Scope current_scope()
cpdef object proceed(Scope scope, Link link, Op op, tuple inputs, dict attrs)
cpdef object execute(Scope scope, Op op, tuple inputs, dict attrs)
cpdef object first_variable(dict attrs)
