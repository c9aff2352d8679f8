# cython: boundscheck=False, wraparound=False
"""Optimizer updates, fused over all variables so that a step is applied wholly or not at all."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.string cimport memcpy

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject*)

cdef extern from "loops.h":
    void adam_float(float*, float*, float*, const float*, Py_ssize_t, float, float, float, float, float)
    void adam_double(double*, double*, double*, const double*, Py_ssize_t, double, double, double, double, double)
    void momentum_float(float*, float*, const float*, Py_ssize_t, float, float, float, int)
    void momentum_double(double*, double*, const double*, Py_ssize_t, double, double, double, int)
    void descent_float(float*, const float*, Py_ssize_t, float, float)
    void descent_double(double*, const double*, Py_ssize_t, double, double)


cdef make_exclusive(variable):
    """Gives a variable a buffer of its own, with the same values, unless nothing else holds the one it has."""
    cdef cnp.ndarray old = variable._array, new
    if not cnp.PyArray_ISCARRAY_RO(old):
        raise ValueError("a variable's array must be contiguous")
    if references(<PyObject*>old) > 2 or not cnp.PyArray_CHKFLAGS(old, cnp.NPY_ARRAY_OWNDATA):
        # Not NumPy's copy, which would let another thread read a variable that was already found exclusive.
        new = cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(old), cnp.PyArray_DIMS(old), cnp.PyArray_TYPE(old))
        memcpy(cnp.PyArray_DATA(new), cnp.PyArray_DATA(old), cnp.PyArray_NBYTES(old))
        variable._array = variable._memory.adopt(new)


cdef inline void* data(variable) except? NULL:
    return cnp.PyArray_DATA(<cnp.ndarray?>variable._array)


def apply(tuple groups not None, tuple gradients not None, iterations, double keep, double rate, *rest):
    """Updates each group, a variable followed by its slots, by its gradient, and adds one to `iterations`.

    The number of slots picks the rule: none for plain descent, one for momentum (`rest` is momentum and
    nesterov), two for Adam (`rest` is beta_1, beta_2 and epsilon). Each weight is first multiplied by `keep`.
    """
    cdef double a, b, c
    cdef cnp.ndarray g
    cdef tuple group
    cdef Py_ssize_t index, n
    a, b, c = (*rest, 0, 0, 0)[:3]
    if len(groups) != len(gradients) or cnp.PyArray_TYPE(<cnp.ndarray?>iterations._array) != cnp.NPY_INT64:
        raise ValueError("the arguments do not fit")
    cdef list packed = []
    for group, g in zip(groups, gradients):
        if g is None or cnp.PyArray_TYPE(g) not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or not 1 <= len(group) <= 3:
            raise ValueError("the arguments do not fit")
        for variable in group:
            if not fits(variable._array, g):
                raise ValueError("a gradient does not fit its variable")
        packed.append(cnp.PyArray_FROMANY(g, cnp.PyArray_TYPE(g), 0, 0, cnp.NPY_ARRAY_IN_ARRAY))
    following = iterations._memory.adopt(iterations._array + 1)

    # From here on no Python code runs and the GIL is held. Copying can fail, but changes no value.
    for index in range(len(groups)):
        group = <tuple>groups[index]
        for variable in group:
            make_exclusive(variable)
    for index in range(len(groups)):
        group, g = <tuple>groups[index], packed[index]
        n = cnp.PyArray_SIZE(g)
        if cnp.PyArray_TYPE(g) == cnp.NPY_FLOAT32:
            if len(group) == 3:
                adam_float(
                    <float*>data(group[0]), <float*>data(group[1]), <float*>data(group[2]),
                    <float*>cnp.PyArray_DATA(g), n, keep, rate, 1 - a, 1 - b, c,
                )
            elif len(group) == 2:
                momentum_float(
                    <float*>data(group[0]), <float*>data(group[1]), <float*>cnp.PyArray_DATA(g),
                    n, keep, rate, a, b != 0,
                )
            else:
                descent_float(<float*>data(group[0]), <float*>cnp.PyArray_DATA(g), n, keep, rate)
        elif len(group) == 3:
            adam_double(
                <double*>data(group[0]), <double*>data(group[1]), <double*>data(group[2]),
                <double*>cnp.PyArray_DATA(g), n, keep, rate, 1 - a, 1 - b, c,
            )
        elif len(group) == 2:
            momentum_double(
                <double*>data(group[0]), <double*>data(group[1]), <double*>cnp.PyArray_DATA(g),
                n, keep, rate, a, b != 0,
            )
        else:
            descent_double(<double*>data(group[0]), <double*>cnp.PyArray_DATA(g), n, keep, rate)
    iterations._array = following


cdef bint fits(cnp.ndarray array, cnp.ndarray g) except -1:
    return array is not None and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(g) and cnp.PyArray_SAMESHAPE(array, g)
