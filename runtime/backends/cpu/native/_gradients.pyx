# cython: boundscheck=False, wraparound=False, cdivision=True
"""Ufuncs for gradients, each of which would take NumPy several passes."""

cimport cython
cimport numpy as cnp

cnp.import_array()

# Newer releases of NumPy declare a ufunc's fields to Cython as read-only.
cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        void** data

ctypedef fused inexact:
    float
    double
    cython.floatcomplex
    cython.doublecomplex


@cython.ufunc
cdef inexact tanh_grad(inexact y, inexact g) noexcept nogil:
    return g * (1 - y * y)


@cython.ufunc
cdef inexact sigmoid_grad(inexact y, inexact g) noexcept nogil:
    return g * y * (1 - y)


# For these three, a gradient of 0 stays 0 where `y` is NaN or infinite, as in a branch that `where` did not take.
@cython.ufunc
cdef inexact sqrt_grad(inexact y, inexact g) noexcept nogil:
    return g if g == 0 else g / (2 * y)


@cython.ufunc
cdef inexact rsqrt_grad(inexact y, inexact g) noexcept nogil:
    return g if g == 0 else g * y * y * y / -2


@cython.ufunc
cdef inexact reciprocal_grad(inexact y, inexact g) noexcept nogil:
    return g if g == 0 else -g * y * y


# Cython gives a ufunc one data pointer for all its loops, but NumPy reads one for each.
cdef void* NO_DATA[4]
for name in ("tanh_grad", "sigmoid_grad", "sqrt_grad", "rsqrt_grad", "reciprocal_grad"):
    ufunc = globals()[name]
    (<PyUFuncObject*><void*>ufunc).data = NO_DATA
del name, ufunc
