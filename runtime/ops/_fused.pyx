# cython: boundscheck=False, wraparound=False, cdivision=True
"""Kernels that NumPy would need several passes for. Each checks its own arguments, whatever the caller did."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport exp, expf, log

cnp.import_array()

cdef extern from "loops.h":
    void relu_float(const float*, float*, Py_ssize_t)
    void relu_double(const double*, double*, Py_ssize_t)
    void relu_grad_float(const float*, const float*, float*, Py_ssize_t)
    void relu_grad_double(const double*, const double*, double*, Py_ssize_t)


cdef cnp.ndarray packed(value, int number):
    """The array itself if it is contiguous and aligned, else a copy. Refuses to narrow its dtype."""
    return cnp.PyArray_FROMANY(value, number, 0, 0, cnp.NPY_ARRAY_IN_ARRAY)


cdef cnp.ndarray floats(cnp.ndarray value):
    if cnp.PyArray_TYPE(value) not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        raise TypeError(f"expected float32 or float64, got {value.dtype}")
    return packed(value, cnp.PyArray_TYPE(value))


cdef cnp.ndarray empty(cnp.ndarray shaped, int number):
    return cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(shaped), cnp.PyArray_DIMS(shaped), number)


cdef inline void* data(cnp.ndarray array):
    return cnp.PyArray_DATA(array)


def relu(cnp.ndarray x not None):
    x = floats(x)
    cdef cnp.ndarray y = empty(x, cnp.PyArray_TYPE(x))
    if cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT32:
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
    if cnp.PyArray_TYPE(g) == cnp.NPY_FLOAT32:
        relu_grad_float(<float*>data(g), <float*>data(y), <float*>data(out), cnp.PyArray_SIZE(g))
    else:
        relu_grad_double(<double*>data(g), <double*>data(y), <double*>data(out), cnp.PyArray_SIZE(g))
    return out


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
