# cython: boundscheck=False, wraparound=False, cdivision=True
"""Kernels that NumPy lacks, or is slow at. Each checks its own arguments, whatever the caller did."""

cimport numpy as cnp
from cython cimport floating
from libc cimport math
from libc.math cimport exp, expf, log

from ._arrays cimport data, empty, floats, is_single, packed

cnp.import_array()

cdef extern from "loops.h":
    void relu_float(const float*, float*, Py_ssize_t)
    void relu_double(const double*, double*, Py_ssize_t)
    void relu_grad_float(const float*, const float*, float*, Py_ssize_t)
    void relu_grad_double(const double*, const double*, double*, Py_ssize_t)
    void bias_add_float(const float*, const float*, float*, Py_ssize_t, Py_ssize_t)
    void bias_add_double(const double*, const double*, double*, Py_ssize_t, Py_ssize_t)
    void add_rows_float(const float*, double*, Py_ssize_t, Py_ssize_t)
    void add_rows_double(const double*, double*, Py_ssize_t, Py_ssize_t)


def relu(cnp.ndarray x not None):
    x = floats(x)
    cdef cnp.ndarray y = empty(x, cnp.PyArray_TYPE(x))
    if is_single(x):
        relu_float(<float*>data(x), <float*>data(y), cnp.PyArray_SIZE(x))
    else:
        relu_double(<double*>data(x), <double*>data(y), cnp.PyArray_SIZE(x))
    return y


def relu_grad(cnp.ndarray g not None, cnp.ndarray y not None):
    g = floats(g)
    y = packed(y, cnp.PyArray_TYPE(g))
    if not cnp.PyArray_SAMESHAPE(g, y):
        raise ValueError("the shapes differ")
    cdef cnp.ndarray out = empty(g, cnp.PyArray_TYPE(g))
    if is_single(g):
        relu_grad_float(<float*>data(g), <float*>data(y), <float*>data(out), cnp.PyArray_SIZE(g))
    else:
        relu_grad_double(<double*>data(g), <double*>data(y), <double*>data(out), cnp.PyArray_SIZE(g))
    return out


def bias_add(cnp.ndarray x not None, cnp.ndarray bias not None):
    """Adds `bias` along the last axis. NumPy would start a new inner loop for each short row."""
    x = floats(x)
    bias = packed(bias, cnp.PyArray_TYPE(x))
    cdef Py_ssize_t size = cnp.PyArray_SIZE(x), channels = cnp.PyArray_SIZE(bias)
    cdef int rank = cnp.PyArray_NDIM(x)
    if rank < 1 or cnp.PyArray_NDIM(bias) != 1 or cnp.PyArray_DIM(x, rank - 1) != channels:
        raise ValueError("the shapes do not fit")
    cdef cnp.ndarray y = empty(x, cnp.PyArray_TYPE(x))
    if is_single(x):
        bias_add_float(<float*>data(x), <float*>data(bias), <float*>data(y), size, channels)
    else:
        bias_add_double(<double*>data(x), <double*>data(bias), <double*>data(y), size, channels)
    return y


def bias_add_grad(cnp.ndarray g not None):
    """Sums over every axis but the last, in double precision, since a convolution's output has many rows."""
    g = floats(g)
    if cnp.PyArray_NDIM(g) < 1:
        raise ValueError("a scalar has no channels")
    cdef cnp.npy_intp channels = cnp.PyArray_DIM(g, cnp.PyArray_NDIM(g) - 1)
    cdef cnp.ndarray sums = cnp.PyArray_ZEROS(1, &channels, cnp.NPY_FLOAT64, 0)
    if not is_single(g):
        add_rows_double(<double*>data(g), <double*>data(sums), cnp.PyArray_SIZE(g), channels)
        return sums
    add_rows_float(<float*>data(g), <double*>data(sums), cnp.PyArray_SIZE(g), channels)
    return cnp.PyArray_Cast(sums, cnp.NPY_FLOAT32)


def erf(cnp.ndarray x not None, bint complement=False):
    """The error function or, with `complement`, one minus it."""
    x = floats(x)
    cdef cnp.ndarray y = empty(x, cnp.PyArray_TYPE(x))
    if is_single(x):
        erf_loop(<float*>data(x), <float*>data(y), cnp.PyArray_SIZE(x), complement)
    else:
        erf_loop(<double*>data(x), <double*>data(y), cnp.PyArray_SIZE(x), complement)
    return y


cdef void erf_loop(const floating* x, floating* y, Py_ssize_t size, bint complement) noexcept:
    cdef Py_ssize_t at
    for at in range(size):
        if floating is float:
            y[at] = math.erfcf(x[at]) if complement else math.erff(x[at])
        else:
            y[at] = math.erfc(x[at]) if complement else math.erf(x[at])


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
