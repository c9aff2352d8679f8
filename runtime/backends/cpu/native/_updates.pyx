# cython: boundscheck=False, wraparound=False
"""Optimizer updates, fused over all variables so that a step is applied wholly or not at all."""

cimport numpy as cnp
from cpython.object cimport PyObject
from cython cimport floating
from libc.string cimport memcpy

from ._threads cimport count_tasks, share

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject*)

cdef extern from "loops.h" nogil:
    void adam_float(float*, float*, float*, const float*, Py_ssize_t, float, float, float, float, float)
    void adam_double(double*, double*, double*, const double*, Py_ssize_t, double, double, double, double, double)
    void momentum_float(float*, float*, const float*, Py_ssize_t, float, float, float, int)
    void momentum_double(double*, double*, const double*, Py_ssize_t, double, double, double, int)
    void descent_float(float*, const float*, Py_ssize_t, float, float)
    void descent_double(double*, const double*, Py_ssize_t, double, double)


cdef enum:
    TASK_SIZE = 32768

cdef struct Job:
    void* w
    void* m
    void* v
    void* g
    Py_ssize_t size, slots
    bint single
    double keep, rate, a, b, c


cdef inline void update(floating* w, floating* m, floating* v, floating* g, Py_ssize_t n, Job* job) noexcept nogil:
    if floating is float:
        if job.slots == 2:
            adam_float(w, m, v, g, n, job.keep, job.rate, 1 - job.a, 1 - job.b, job.c)
        elif job.slots == 1:
            momentum_float(w, m, g, n, job.keep, job.rate, job.a, job.b != 0)
        else:
            descent_float(w, g, n, job.keep, job.rate)
    elif job.slots == 2:
        adam_double(w, m, v, g, n, job.keep, job.rate, 1 - job.a, 1 - job.b, job.c)
    elif job.slots == 1:
        momentum_double(w, m, g, n, job.keep, job.rate, job.a, job.b != 0)
    else:
        descent_double(w, g, n, job.keep, job.rate)


cdef void update_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t at = task * TASK_SIZE, n = min(TASK_SIZE, job.size - at)
    if job.single:
        update(<float*>job.w + at, <float*>job.m + at, <float*>job.v + at, <float*>job.g + at, n, job)
    else:
        update(<double*>job.w + at, <double*>job.m + at, <double*>job.v + at, <double*>job.g + at, n, job)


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
    cdef Job job
    cdef cnp.ndarray g
    cdef tuple group
    cdef Py_ssize_t index
    job.keep, job.rate, job.a, job.b, job.c = (keep, rate, *rest, 0, 0, 0)[:5]
    cdef cnp.ndarray steps = iterations._array
    if len(groups) != len(gradients) or steps is None or cnp.PyArray_TYPE(steps) != cnp.NPY_INT64 or steps.ndim:
        raise ValueError("the arguments do not fit")
    cdef list packed = []
    for group, g in zip(groups, gradients):
        if g is None or cnp.PyArray_TYPE(g) not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or not 1 <= len(group) <= 3:
            raise ValueError("the arguments do not fit")
        for variable in group:
            if not fits(variable._array, g):
                raise ValueError("a gradient does not fit its variable")
        packed.append(cnp.PyArray_FROMANY(g, cnp.PyArray_TYPE(g), 0, 0, cnp.NPY_ARRAY_IN_ARRAY))
    cdef cnp.ndarray following = cnp.PyArray_SimpleNew(0, NULL, cnp.NPY_INT64)
    (<cnp.int64_t*>cnp.PyArray_DATA(following))[0] = <cnp.uint64_t>(<cnp.int64_t*>data(iterations))[0] + 1
    following = iterations._memory.adopt(following)

    # From here on no Python code runs and the GIL is held. Copying can fail, but changes no value.
    for index in range(len(groups)):
        group = <tuple>groups[index]
        for variable in group:
            make_exclusive(variable)
    for index in range(len(groups)):
        group, g = <tuple>groups[index], packed[index]
        job.size, job.slots, job.single = cnp.PyArray_SIZE(g), len(group) - 1, cnp.PyArray_TYPE(g) == cnp.NPY_FLOAT32
        job.w, job.m, job.v = data(group[0]), data(group[min(1, job.slots)]), data(group[job.slots])
        job.g = cnp.PyArray_DATA(g)
        share(update_task, &job, count_tasks(job.size, TASK_SIZE))
    iterations._array = following


cdef bint fits(cnp.ndarray array, cnp.ndarray g) except -1:
    return array is not None and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(g) and cnp.PyArray_SAMESHAPE(array, g)
