# cython: boundscheck=False, wraparound=False
"""The part of the numerics watch that runs at every op."""

cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t

from ..core._dispatch cimport Interceptor, Link, Op, Scope, proceed
from ..core._tensor cimport Tensor, bits_of

import numpy as np

from .. import dtypes
from ..core.sites import current_site

cnp.import_array()

cdef uint32_t INEXACT = bits_of(dtypes.DIFFERENTIABLE)


cpdef bint all_finite(cnp.ndarray array) except -1:
    # Adding the exponent's lowest bit carries into the sign bit only if the exponent is all ones.
    cdef Py_ssize_t index, count = cnp.PyArray_SIZE(array)
    cdef const uint32_t* singles = <uint32_t*>cnp.PyArray_DATA(array)
    cdef const uint64_t* doubles = <uint64_t*>cnp.PyArray_DATA(array)
    cdef uint32_t single = 0
    cdef uint64_t double_ = 0
    if cnp.PyArray_ISONESEGMENT(array) and cnp.PyArray_ISBEHAVED_RO(array):
        if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32:
            for index in range(count):
                single |= (singles[index] & <uint32_t>0x7F800000) + <uint32_t>0x00800000
            return not single >> 31
        if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64:
            for index in range(count):
                double_ |= (doubles[index] & 0x7FF0000000000000ULL) + 0x0010000000000000ULL
            return not double_ >> 63
    return np.isfinite(array).all()


cdef bint is_backward(Scope scope) except -1:
    return scope.cursor is not None and scope.cursor.site is None


cdef class FiniteCheck(Interceptor):
    """Calls `_found(scope, op, inputs, outputs)` for an op that gives what is not finite, and `_write` for one
    that changes variables. `_is_finite` judges a tensor that has no array at hand.
    """

    only_looks = True

    cpdef object intercept(self, Scope scope, Link below, Op op, tuple inputs, dict attrs):
        if op.structural:
            return proceed(scope, below, op, inputs, attrs)
        if op.writes_variables:
            return self._write(scope, below, op, inputs, attrs)
        result = proceed(scope, below, op, inputs, attrs)
        cdef tuple outputs = <tuple?>result if op.multiple else (result,)
        cdef Tensor y
        # Ops of a backward pass go without: their own backward ops then name the line that asks for them.
        if outputs and op.differentiable and not op.reads_variable and not is_backward(scope):
            (<Tensor?>outputs[0])._mark().origin = current_site(scope)
        for y in outputs:
            if y.bit & INEXACT and not (all_finite(y.data()) if y._storage is None else self._is_finite(y)):
                self._found(scope, op, (op.variable(attrs),) if op.reads_variable else inputs, outputs)
                break
        return result
