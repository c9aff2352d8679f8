"""Ufuncs whose loops for float32 are vectorized."""

cimport numpy as cnp

from ....execution._loops cimport Loop, find_loop
from ._paths cimport current_path

import numpy as np

cnp.import_array()
cnp.import_ufunc()

cdef extern from "functions.h" nogil:
    int (*path_in_use)() noexcept nogil
    void exp_floats()
    void tanh_floats()
    void sigmoid_floats()
    void sigmoid_doubles()
    void sigmoid_complex_floats()
    void sigmoid_complex_doubles()
    void erf_floats()
    void erf_doubles()
    void erfc_floats()
    void erfc_doubles()

path_in_use = current_path

# A ufunc keeps pointers to its tables, in which the loops are for float32, float64, complex64 and complex128.
cdef struct Table:
    void* loops[4]
    void* data[4]

cdef Table[5] tables
cdef char[8] TYPES = [
    cnp.NPY_FLOAT32, cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_FLOAT64,
    cnp.NPY_COMPLEX64, cnp.NPY_COMPLEX64, cnp.NPY_COMPLEX128, cnp.NPY_COMPLEX128,
]


cdef ufunc_of(char* name, Table* table, int count):
    return cnp.PyUFunc_FromFuncAndData(
        <cnp.PyUFuncGenericFunction*>table.loops, table.data, TYPES, count, 1, 1, cnp.PyUFunc_None, name, NULL, 0)


cdef numpys_but_for_floats(char* name, Table* table, void* for_floats):
    cdef Loop loop
    cdef int at
    table.loops[0] = for_floats
    for at in range(1, 4):
        loop = find_loop(getattr(np, name.decode("ascii")), "fdFD"[at])
        if loop.function == NULL:
            raise ImportError(f"this NumPy does not show the loops of {name.decode('ascii')}")
        table.loops[at], table.data[at] = <void*>loop.function, loop.data
    return ufunc_of(name, table, 4)


tables[0].loops = [
    <void*>sigmoid_floats, <void*>sigmoid_doubles, <void*>sigmoid_complex_floats, <void*>sigmoid_complex_doubles]
tables[1].loops = [<void*>erf_floats, <void*>erf_doubles, NULL, NULL]
tables[2].loops = [<void*>erfc_floats, <void*>erfc_doubles, NULL, NULL]
sigmoid = ufunc_of("sigmoid", &tables[0], 4)
erf = ufunc_of("erf", &tables[1], 2)
erfc = ufunc_of("erfc", &tables[2], 2)
exp = numpys_but_for_floats("exp", &tables[3], <void*>exp_floats)
tanh = numpys_but_for_floats("tanh", &tables[4], <void*>tanh_floats)
