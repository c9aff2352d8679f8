# cython: boundscheck=False, wraparound=False
"""Runs an optimized graph on bare arrays, through the same measured entries as eager ops."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM

from ..core._dispatch cimport Op, Scope
from ..core._layers cimport LayerPath
from ..core._tensor cimport Tensor, wrap
from ..execution._entry cimport MeasuredEntry

import numpy as np

from ..core.scopes import using

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject*)

cdef object ufunc = np.ufunc


@cython.final
cdef class Step:
    cdef object node, site, expand
    cdef LayerPath caller, layer
    cdef Op op
    cdef dict attrs
    cdef tuple inputs, outputs, last_reads, unread
    cdef Py_ssize_t arity, reuses

    def __init__(self, step, expansions):
        self.node, self.inputs, self.outputs, self.last_reads, self.unread = step
        self.site = self.node.site
        self.op, self.attrs, self.arity = self.node.op, self.node.attrs, self.node.arity
        self.reuses = -1 if self.node.reuses is None else self.node.reuses
        self.expand = expansions.get(self.op, self.op) if self.op.structural else None

    cdef LayerPath layer_under(self, LayerPath caller):
        if caller is not self.caller:
            self.layer, self.caller = caller.follow(self.site._layer), caller
        return self.layer

    cdef run(self, Scope scope, LayerPath layer, list slots):
        cdef Py_ssize_t index
        cdef tuple arrays = PyTuple_New(len(self.inputs))
        for index in range(len(self.inputs)):
            value = slots[<Py_ssize_t>self.inputs[index]]
            Py_INCREF(value)
            PyTuple_SET_ITEM(arrays, index, value)
        value = None
        for index in self.last_reads:
            slots[index] = None
        cdef dict attrs = self.attrs
        if self.arity < len(arrays):
            attrs, arrays = self.node.filled_attrs(arrays), arrays[:self.arity]
        result = self.call(scope, layer, arrays, attrs) if self.expand is None else self.call_ops(scope, layer, arrays, attrs)
        if self.op.multiple:
            for index, value in zip(self.outputs, result, strict=True):
                slots[index] = value
        else:
            slots[<Py_ssize_t>self.outputs[0]] = result
        for index in self.unread:
            slots[index] = None

    cdef call(self, Scope scope, LayerPath layer, tuple arrays, dict attrs):
        cdef MeasuredEntry entry = <MeasuredEntry>scope.entry(self.op)
        if entry.choose_kernel is not None:
            return entry.run(entry.next_kernel(attrs, layer), arrays, attrs, layer, self.site)
        if 0 <= self.reuses < len(arrays) and type(entry.kernel) is ufunc and can_take_result(arrays, self.reuses):
            cnp.PyArray_ENABLEFLAGS(<cnp.ndarray>arrays[self.reuses], cnp.NPY_ARRAY_WRITEABLE)
            arrays += (arrays[self.reuses],)  # A ufunc's `out`.
        return entry.run(entry.kernel, arrays, attrs, layer, self.site)

    cdef call_ops(self, Scope scope, LayerPath layer, tuple arrays, dict attrs):
        with using(scope.replace(layer=layer, cursor=None)):
            result = self.expand(*[wrap(array, scope.memory) for array in arrays], **attrs)
        return [(<Tensor?>y).data() for y in result] if self.op.multiple else (<Tensor?>result).data()


cdef bint can_take_result(tuple arrays, Py_ssize_t at) except -1:
    """Whether nothing else can see that array, and the result will have its shape."""
    if references(PyTuple_GET_ITEM(arrays, at)) != 1:
        return False
    cdef cnp.ndarray other, donor = <cnp.ndarray?>arrays[at]
    for other in arrays:
        if cnp.PyArray_NDIM(other) and not cnp.PyArray_SAMESHAPE(other, donor):
            return False
    return cnp.PyArray_CHKFLAGS(donor, cnp.NPY_ARRAY_OWNDATA)


@cython.final
cdef class Plan:
    """For one device, with no interceptor and no executor. It keeps nothing of a run, so threads can share it."""

    cdef list steps, constants, outputs
    cdef Py_ssize_t arity
    cdef Step first_backward
    cdef LayerPath runs

    def __init__(self, schedule, expansions):
        self.steps = [Step(step, expansions) for step in schedule.steps]
        self.arity = len(schedule.slots) - len(schedule.constants)
        self.constants = [None if tensor is None else (<Tensor?>tensor).data() for tensor in schedule.constants]
        self.outputs = schedule.outputs
        self.first_backward = next((step for step in self.steps if (<Step>step).site.forward_op), None)
        self.runs = LayerPath()  # For its count alone.

    def run(self, Scope scope not None, inputs):
        cdef list slots = [(<Tensor?>tensor).data() for tensor in inputs]
        cdef Step step
        if len(slots) != self.arity:
            raise ValueError(f"the graph takes {self.arity} inputs, got {len(slots)}")
        slots += self.constants
        cdef LayerPath caller = scope.position()
        for step in self.steps:
            if step is self.first_backward and self.runs.is_due():
                scope.context._samples.saved(scope.context._faults, self.saved(caller, slots))
            try:
                step.run(scope, step.layer_under(caller), slots)
            except Exception as error:
                error.add_note(step.node.describe())
                raise
        return [wrap(<cnp.ndarray?>slots[slot], scope.memory) for slot in self.outputs]

    cdef list saved(self, LayerPath caller, list slots):
        """What the backward pass will read of the values that exist as it begins, in the order of the forward pass."""
        cdef Step step
        return [
            (step.layer_under(caller), slots[slot])
            for step in reversed(self.steps) if step.site.forward_op
            for slot in step.inputs if type(slots[slot]) is np.ndarray
        ]
