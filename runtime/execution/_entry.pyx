# cython: boundscheck=False, wraparound=False
"""The one place where a kernel runs and is measured, for eager calls, executors, plans and every backend."""

cimport cython
from cpython.contextvars cimport PyContext_Copy, PyContext_Enter, PyContext_Exit
from cpython.object cimport PyObject_Call, PyObject_CallObject
from cpython.ref cimport Py_INCREF
from cpython.time cimport PyTime_PerfCounterRaw, PyTime_t
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from ...monitoring._cells cimport count_and_time
from ..core._dispatch cimport Entry, Op, Scope
from ..core._tensor cimport Memory, Tensor, wrap
from ._loops cimport InnerLoops

import contextvars

import numpy as np

from .cancellation import check_cancellation

# NumPy keeps its error state in a context variable. Kernels run in a copy of this context, which takes a
# fortieth of the time of np.errstate and leaves the user's state alone.
cdef object quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


cdef object call_quietly(kernel, tuple arrays, dict attrs):
    context = PyContext_Copy(quiet)
    PyContext_Enter(context)
    try:
        return PyObject_Call(kernel, arrays, attrs) if attrs else PyObject_CallObject(kernel, arrays)
    finally:
        PyContext_Exit(context)


@cython.final
cdef class MeasuredEntry(Entry):
    """One op on one device, with its kernel and metric cells. `choose_kernel` is None unless a fault can reach it.

    The kernel takes and gives arrays or, on a device that holds its values in a form of its own, tensors.
    """

    def __cinit__(self, Op op not None, kernel, choose_kernel, Memory memory not None, executions, duration, fail):
        self.op = op
        self.kernel = kernel
        self.choose_kernel = choose_kernel
        self.memory = memory
        self.count = executions
        self.time = duration
        self.fail = fail
        self.loops = InnerLoops(kernel) if isinstance(kernel, np.ufunc) else None

    cpdef object execute(self, Scope scope, tuple inputs, dict attrs):
        if scope.executor is not None and self.memory.holds_arrays and scope.executor.is_async():
            return scope.executor._submit(scope, self, inputs, attrs)
        if scope.cancellation:
            check_cancellation(scope, self.op.name)
        if not self.memory.holds_arrays:
            return self.run(self.next_kernel(attrs), inputs, attrs)
        cdef Py_ssize_t index
        cdef tuple arrays = PyTuple_New(len(inputs))
        for index in range(len(inputs)):
            array = (<Tensor>inputs[index]).data()
            Py_INCREF(array)
            PyTuple_SET_ITEM(arrays, index, array)
        result = self.run(self.next_kernel(attrs), arrays, attrs)
        if type(result) is tuple:
            return tuple([wrap(array, self.memory) for array in <tuple>result])
        return wrap(result, self.memory)

    cpdef object next_kernel(self, dict attrs):
        """The kernel for one execution, with whatever faults have chosen it."""
        return self.kernel if self.choose_kernel is None else self.choose_kernel(attrs)

    cpdef object run(self, kernel, tuple values, dict attrs):
        """Runs and measures a kernel. Gives a value, or a tuple of them."""
        cdef PyTime_t start = PyTime_PerfCounterRaw()
        try:
            try:
                if not self.memory.holds_arrays:
                    return PyObject_Call(kernel, values, attrs)
                result = self.loops.run(values) if self.loops is not None and kernel is self.kernel else None
                if result is None:
                    result = call_quietly(kernel, values, attrs)
            finally:
                count_and_time(self.count, self.time, (PyTime_PerfCounterRaw() - start) * 1e-9)
            if type(result) is tuple or type(result) is list:
                return tuple([self.memory.adopt(array) for array in result])
            return self.memory.adopt(result)
        except Exception as error:
            self.fail(error, values, attrs)

    def reject(self, error):
        count_and_time(self.count, self.time, 0)
        self.fail(error, (), {})
