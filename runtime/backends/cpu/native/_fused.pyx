# cython: boundscheck=False, wraparound=False, cdivision=True
"""Kernels that NumPy lacks, or is slow at. Each checks its own arguments, whatever the caller did."""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport exp, expf, log

from ._arrays cimport data, empty, floats, is_single, packed

cnp.import_array()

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


cdef void cross_entropy_rows(
    const floating* logits, const cnp.int64_t* labels, const floating* g, floating* out,
    Py_ssize_t rows, Py_ssize_t classes,
) noexcept:
    """Writes each row's loss or, given `g`, the gradient of its logits."""
    cdef Py_ssize_t row, at
    cdef floating top, term
    cdef double total
    for row in range(rows):
        top = logits[0]
        for at in range(1, classes):
            top = max(top, logits[at])
        total = 0
        for at in range(classes):
            term = expf(logits[at] - top) if floating is float else exp(logits[at] - top)
            total += term
            if g != NULL:
                out[at] = term
        if g == NULL:
            out[row] = <floating>(log(total) - (<double>logits[labels[row]] - top))
        else:
            out[labels[row]] -= <floating>total
            term = <floating>(g[row] / total)
            for at in range(classes):
                out[at] *= term
            out += classes
        logits += classes


def sparse_cross_entropy(cnp.ndarray logits not None, cnp.ndarray labels not None, cnp.ndarray g=None):
    """The loss of each row or, given the losses' gradient, that of the logits. IndexError for a bad label."""
    logits = floats(logits)
    labels = packed(labels, cnp.NPY_INT64)
    cdef int number = cnp.PyArray_TYPE(logits), rank = cnp.PyArray_NDIM(labels)
    if cnp.PyArray_NDIM(logits) != rank + 1 or (<object>logits).shape[:rank] != (<object>labels).shape:
        raise ValueError("the shapes do not fit")
    if g is not None:
        g = packed(g, number)
        if not cnp.PyArray_SAMESHAPE(g, labels):
            raise ValueError("the shapes do not fit")
    cdef Py_ssize_t row, rows = cnp.PyArray_SIZE(labels), classes = cnp.PyArray_DIM(logits, rank)
    cdef const cnp.int64_t* targets = <cnp.int64_t*>data(labels)
    for row in range(rows):
        if not 0 <= targets[row] < classes:
            raise IndexError(f"label {targets[row]} of example {row} is outside [0, {classes})")
    cdef cnp.ndarray out = empty(labels if g is None else logits, number)
    cdef void* scale = NULL if g is None else data(g)
    if number == cnp.NPY_FLOAT32:
        cross_entropy_rows(<float*>data(logits), targets, <float*>scale, <float*>data(out), rows, classes)
    else:
        cross_entropy_rows(<double*>data(logits), targets, <double*>scale, <double*>data(out), rows, classes)
    return out
