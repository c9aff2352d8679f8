"""Ufuncs whose loops for float32 are vectorized."""

cimport numpy as cnp

from ....execution._loops cimport Loop, find_loop
from ._paths cimport current_path

import numpy as np

from . import _gradients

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
    void tanh_grad_floats()
    void sigmoid_grad_floats()
    void power_floats()
    void erf_floats()
    void erf_doubles()
    void erfc_floats()
    void erfc_doubles()

path_in_use = current_path

# A ufunc keeps pointers to its tables, in which the loops are for float32, float64, complex64 and complex128.
cdef struct Table:
    void* loops[4]
    void* data[4]
    char types[12]
    Loop replaced

cdef Table[8] tables


cdef ufunc_of(char* name, Table* table, int count, int inputs):
    cdef int at
    for at in range(count * (inputs + 1)):
        table.types[at] = np.dtype("fdFD"[at // (inputs + 1)]).num
    return cnp.PyUFunc_FromFuncAndData(
        <cnp.PyUFuncGenericFunction*>table.loops, table.data, table.types, count, inputs, 1, cnp.PyUFunc_None, name,
        NULL, 0)


cdef replacing_floats(function, char* name, Table* table, void* for_floats):
    """It has the other loops of `function`. The new loop's data is the one that it replaces."""
    cdef Loop loop
    cdef int at
    for at in range(3, -1, -1):
        loop = find_loop(function, "fdFD"[at] * function.nin)
        if loop.function == NULL:
            raise ImportError(f"this NumPy does not show the loops of {function.__name__}")
        table.loops[at], table.data[at] = <void*>loop.function, loop.data
    table.replaced, table.loops[0], table.data[0] = loop, for_floats, &table.replaced
    return ufunc_of(name, table, 4, function.nin)


tables[0].loops = [
    <void*>sigmoid_floats, <void*>sigmoid_doubles, <void*>sigmoid_complex_floats, <void*>sigmoid_complex_doubles]
tables[1].loops = [<void*>erf_floats, <void*>erf_doubles, NULL, NULL]
tables[2].loops = [<void*>erfc_floats, <void*>erfc_doubles, NULL, NULL]
sigmoid = ufunc_of("sigmoid", &tables[0], 4, 1)
erf = ufunc_of("erf", &tables[1], 2, 1)
erfc = ufunc_of("erfc", &tables[2], 2, 1)
exp = replacing_floats(np.exp, "exp", &tables[3], <void*>exp_floats)
tanh = replacing_floats(np.tanh, "tanh", &tables[4], <void*>tanh_floats)
power = replacing_floats(np.power, "power", &tables[5], <void*>power_floats)
tanh_grad = replacing_floats(_gradients.tanh_grad, "tanh_grad", &tables[6], <void*>tanh_grad_floats)
sigmoid_grad = replacing_floats(_gradients.sigmoid_grad, "sigmoid_grad", &tables[7], <void*>sigmoid_grad_floats)
