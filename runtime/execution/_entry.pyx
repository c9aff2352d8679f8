# cython: boundscheck=False, wraparound=False, cdivision=True
"""The one place where a kernel runs and is measured, for eager calls, executors, plans and every backend."""

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport PyContext_Copy, PyContext_Enter, PyContext_Exit
from cpython.object cimport PyObject_Call, PyObject_CallObject
from cpython.ref cimport Py_INCREF
from cpython.time cimport PyTime_PerfCounterRaw, PyTime_t
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint64_t

from ...monitoring._cells cimport address_of, count_and_time
from ..core._dispatch cimport Entry, Op, Scope, current_scope
from ..core._layers cimport LayerMeters, LayerPath
from ..core._tensor cimport Memory, Tensor, wrap
from ._loops cimport InnerLoops

import contextvars

import numpy as np

from ..core.attributes import Access
from .cancellation import check_cancellation

cnp.import_array()

# NumPy keeps its error state in a context variable. Kernels run in a copy of this context, which takes a
# fortieth of the time of np.errstate and leaves the user's state alone.
cdef object quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")
cdef object share_ufunc = None


def prepare_kernels(setting, wrap_ufunc):
    """For the CPU backend, once. `setting()` is called in the context that kernels run in, to set more of NumPy's
    variables there. A kernel that is a ufunc runs as what `wrap_ufunc` makes of it, unless its inputs are small.
    """
    global share_ufunc
    quiet.run(setting)
    share_ufunc = wrap_ufunc


def for_any_size(kernel):
    """The kernel as it runs where no entry picks a way for small inputs."""
    return share_ufunc(kernel) if isinstance(kernel, np.ufunc) else kernel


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

    def __cinit__(self, Op op not None, device, kernel, choose_kernel):
        self.op, self.device, self.memory = op, device, device._memory
        self.kernel, self.choose_kernel = kernel, choose_kernel
        self.count, self.time, *self.cost_cells = device._cells(op)
        self.flops, self.bytes = address_of(self.cost_cells[0]), address_of(self.cost_cells[1])
        self.cost_key = op.definition._cost.key
        self.optimizes = op.access is Access.OPTIMIZE
        self.may_rectify = self.memory.holds_arrays and (op.name == "Relu" or op.definition.parts is not None)
        self.loops = InnerLoops(kernel) if isinstance(kernel, np.ufunc) else None
        self.shared = None if self.loops is None else share_ufunc(kernel)

    cpdef object execute(self, Scope scope, tuple inputs, dict attrs):
        if scope.executor is not None and self.memory.holds_arrays and scope.executor.is_async():
            return scope.executor._submit(scope, self, inputs, attrs)
        if scope.cancellation:
            check_cancellation(scope, self.op.name)
        cdef LayerPath layer = scope.position()
        if not self.memory.holds_arrays:
            return self.run(self.next_kernel(attrs, layer), inputs, attrs, layer, None)
        cdef Py_ssize_t index
        cdef tuple arrays = PyTuple_New(len(inputs))
        for index in range(len(inputs)):
            array = (<Tensor>inputs[index]).data()
            Py_INCREF(array)
            PyTuple_SET_ITEM(arrays, index, array)
        result = self.run(self.next_kernel(attrs, layer), arrays, attrs, layer, None)
        if type(result) is tuple:
            return tuple([wrap(array, self.memory) for array in <tuple>result])
        return wrap(result, self.memory)

    cpdef object next_kernel(self, dict attrs, LayerPath layer):
        """The kernel for one execution, with whatever faults have chosen it."""
        return self.kernel if self.choose_kernel is None else self.choose_kernel(attrs, layer)

    cpdef object run(self, kernel, tuple values, dict attrs, LayerPath layer, site):
        """Runs and measures a kernel. Gives a value, or a tuple of them. `site` is None while the caller is waiting."""
        cdef LayerMeters meters = None if self.optimizes else layer.meters()
        after_update = self.device._before_update(values, attrs) if self.optimizes else None
        cdef double seconds
        cdef bint started = False  # On a device that works behind the host, which later calls `add_time`.
        cdef PyTime_t start = PyTime_PerfCounterRaw()
        try:
            try:
                if not self.memory.holds_arrays:
                    result = PyObject_Call(kernel, values, attrs)
                    started = self.device.compiles
                elif self.loops is None or kernel is not self.kernel:
                    result = call_quietly(kernel, values, attrs)
                elif (result := self.loops.run(values)) is None:
                    result = call_quietly(self.shared, values, attrs)
            finally:
                seconds = (PyTime_PerfCounterRaw() - start) * 1e-9
                if started:
                    seconds = 0
                    self.count.increase_by(1)
                else:
                    count_and_time(self.count, self.time, seconds)
                if meters is not None:
                    meters.add(seconds, 0, 0, 1)
                else:
                    self.share_update(attrs, seconds, 0, 0, 1)
            if not self.memory.holds_arrays:
                pass
            elif type(result) is tuple or type(result) is list:
                result = tuple([self.memory.adopt(array) for array in result])
            else:
                result = self.memory.adopt(result)
        except Exception as error:
            self.device._fail(self.op, error, values, attrs, layer, site)
        cdef KnownCost cost = self.cost(values, result, attrs)
        self.flops[0] += cost.flops
        self.bytes[0] += cost.bytes
        if meters is not None:
            meters.add(0, cost.flops, cost.bytes, 0)
        else:
            self.share_update(attrs, 0, cost.flops, cost.bytes, 0)
            if after_update is not None:
                after_update()
        if self.may_rectify and layer.model is not None and not layer.is_backward and layer.is_due():
            self.device._after_activation(self.op, attrs, layer, result)
        return result

    cdef KnownCost cost(self, tuple values, result, dict attrs) except *:
        """The cost rule is Python, so its answers are kept under a hash of the shapes."""
        cdef uint64_t shapes = 1 if self.cost_key is None else <uint64_t>hash(self.cost_key(attrs))
        cdef KnownCost found
        if self.memory.holds_arrays:
            for array in values:
                shapes = with_shape(shapes, <cnp.ndarray>array)
            if type(result) is tuple:
                for array in <tuple>result:
                    shapes = with_shape(shapes, <cnp.ndarray>array)
            else:
                shapes = with_shape(shapes, <cnp.ndarray>result)
            found = self.costs[(shapes >> 40) % KNOWN_COSTS]
            if found.shapes == shapes:
                return found
        found.shapes = shapes
        found.flops, found.bytes = self.device._cost(self.op, values, result, attrs)
        self.costs[(shapes >> 40) % KNOWN_COSTS] = found
        return found

    cdef share_update(self, dict attrs, double seconds, double flops, double bytes, double executions):
        """An optimizer's one op is shared among the layers by the sizes of their variables."""
        table = self.device._samples.table
        cdef dict known = table.owners
        cdef list owners = [known.get(id(group[0])) or table.owner(group[0]) for group in attrs[self.op.state]]
        cdef double share, total = 0
        for owner in owners:
            total += <double>(<tuple>owner)[3]
        for owner in owners:
            share = <double>(<tuple>owner)[3] / total
            (<LayerMeters>(<tuple>owner)[2]).add(seconds * share, flops * share, bytes * share, executions * share)

    def add_time(self, LayerPath layer not None, dict attrs, double seconds):
        self.time.add(seconds)
        if self.optimizes:
            self.share_update(attrs, seconds, 0, 0, 0)
        else:
            layer.meters().add(seconds, 0, 0, 0)

    def reject(self, error):
        cdef LayerPath layer = current_scope().position()
        layer.meters().add(0, 0, 0, 1)
        count_and_time(self.count, self.time, 0)
        self.device._fail(self.op, error, (), {}, layer, None)


cdef inline uint64_t with_shape(uint64_t shapes, cnp.ndarray array) noexcept:
    cdef int axis, rank = cnp.PyArray_NDIM(array)
    shapes = mixed(shapes, (rank << 8) + cnp.PyArray_TYPE(array))
    for axis in range(rank):
        shapes = mixed(shapes, cnp.PyArray_DIM(array, axis))
    return shapes


cdef inline uint64_t mixed(uint64_t state, uint64_t word) noexcept:
    return ((state ^ (state >> 29)) + word + 1) * 0x9E3779B97F4A7C15ULL
