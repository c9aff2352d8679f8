# cython: boundscheck=False, wraparound=False
"""A ufunc's own inner loop, called directly. On a few floats, most of a ufunc's time goes on choosing that loop."""

cimport cython
cimport numpy as cnp

import numpy as np

cnp.import_array()

cdef Py_ssize_t MAX_SIZE = 8192  # Beyond this the saving is lost, and NumPy would rightly release the GIL.


cdef Loop find_loop(cnp.ufunc ufunc, str inputs):
    """The loop for inputs of these type letters. Its function is NULL if there is none."""
    cdef int at
    cdef void* data
    # The Python attribute, in the order of the loops. NumPy 2.5 no longer declares the C field.
    for at, types in enumerate((<object>ufunc).types):
        taken, _, result = types.partition("->")
        if taken == inputs:
            data = NULL if ufunc.data == NULL else ufunc.data[at]
            return Loop(<Function>ufunc.functions[at], data, np.dtype(result).num)
    return Loop(NULL, NULL, 0)


@cython.final
cdef class InnerLoops:
    """Those for float32 and float64, which raise nothing and, called this way, warn of nothing."""

    def __cinit__(self, cnp.ufunc function not None):
        if function.nin <= 2 and function.nout == 1 and (<object>function).signature is None:
            self.arity = function.nin
            self.loops[0] = find_loop(function, "f" * self.arity)
            self.loops[1] = find_loop(function, "d" * self.arity)

    cdef object run(self, tuple arrays):
        """The result, if the inputs are scalars or small contiguous arrays of one shape and dtype. Else None.

        As for the ufunc, one more array is where the result goes.
        """
        if not self.arity or not self.arity <= len(arrays) <= self.arity + 1:
            return None
        cdef cnp.ndarray array, full = <cnp.ndarray?>arrays[0], last = <cnp.ndarray?>arrays[self.arity - 1]
        cdef int number = cnp.PyArray_TYPE(full), width = number == cnp.NPY_FLOAT64
        if not (width or number == cnp.NPY_FLOAT32) or self.loops[width].function == NULL:
            return None
        if cnp.PyArray_NDIM(full) == 0:
            full = last
        cdef char* pointers[3]
        cdef cnp.npy_intp strides[3]
        cdef cnp.npy_intp at, size = cnp.PyArray_SIZE(full)
        if not 0 < size <= MAX_SIZE:
            return None
        for at in range(self.arity):
            array = <cnp.ndarray>arrays[at]
            if cnp.PyArray_TYPE(array) != number or not cnp.PyArray_ISCARRAY_RO(array):
                return None
            if cnp.PyArray_NDIM(array) and array is not full and not cnp.PyArray_SAMESHAPE(array, full):
                return None
            pointers[at] = cnp.PyArray_BYTES(array)
            strides[at] = 4 << width if cnp.PyArray_NDIM(array) else 0
        if len(arrays) == self.arity:
            array = cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(full), cnp.PyArray_DIMS(full), self.loops[width].result)
        else:
            array = <cnp.ndarray?>arrays[self.arity]
            if not (cnp.PyArray_ISCARRAY(array) and cnp.PyArray_SAMESHAPE(array, full)):
                return None
            if cnp.PyArray_TYPE(array) != self.loops[width].result:
                return None
        pointers[self.arity], strides[self.arity] = cnp.PyArray_BYTES(array), cnp.PyArray_ITEMSIZE(array)
        self.loops[width].function(pointers, &size, strides, self.loops[width].data)
        return array
