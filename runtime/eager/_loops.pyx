# cython: boundscheck=False, wraparound=False
"""A ufunc's own inner loop, called directly. On a few floats, most of a ufunc's time goes on choosing that loop."""

cimport cython
cimport numpy as cnp

import numpy as np

cnp.import_array()

cdef Py_ssize_t MAX_SIZE = 8192  # Beyond this the saving is lost, and NumPy would rightly release the GIL.


@cython.final
cdef class InnerLoops:
    """Those for float32 and float64, which raise nothing and, called this way, warn of nothing."""

    def __cinit__(self, cnp.ufunc function not None):
        cdef int at, width
        if function.nin > 2 or function.nout != 1 or (<object>function).signature is not None:
            return
        self.arity = function.nin
        for width, letter in enumerate("fd"):
            # The Python attribute, in the order of the loops. NumPy 2.5 no longer declares the C field.
            for at, types in enumerate((<object>function).types):
                inputs, _, result = types.partition("->")
                if inputs == letter * self.arity:
                    self.loops[width] = <Loop>function.functions[at]
                    self.data[width] = NULL if function.data == NULL else function.data[at]
                    self.results[width] = np.dtype(result).num
                    break

    cdef object run(self, tuple arrays):
        """The result, if the inputs are scalars or small contiguous arrays of one shape and dtype. Else None.

        As for the ufunc, one more array is where the result goes.
        """
        if not self.arity or not self.arity <= len(arrays) <= self.arity + 1:
            return None
        cdef cnp.ndarray array, full = <cnp.ndarray?>arrays[0], last = <cnp.ndarray?>arrays[self.arity - 1]
        cdef int number = cnp.PyArray_TYPE(full), width = number == cnp.NPY_FLOAT64
        if not (width or number == cnp.NPY_FLOAT32) or self.loops[width] == NULL:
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
            array = cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(full), cnp.PyArray_DIMS(full), self.results[width])
        else:
            array = <cnp.ndarray?>arrays[self.arity]
            if not (cnp.PyArray_ISCARRAY(array) and cnp.PyArray_SAMESHAPE(array, full)):
                return None
            if cnp.PyArray_TYPE(array) != self.results[width]:
                return None
        pointers[self.arity], strides[self.arity] = cnp.PyArray_BYTES(array), cnp.PyArray_ITEMSIZE(array)
        self.loops[width](pointers, &size, strides, self.data[width])
        return array
