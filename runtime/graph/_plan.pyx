# cython: boundscheck=False, wraparound=False
"""Runs an optimized graph on bare arrays, through the same measured entries as eager ops."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM

from ..core._dispatch cimport Op, Scope
from ..core._layers cimport LayerPath
from ..core._tensor cimport Tensor, wrap
from ..execution._entry cimport MeasuredEntry

from functools import partial

import numpy as np

from ..core._tensor import spec_of
from ..core.scopes import using
from ..errors import InvalidArgumentError

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject*)

cdef object ufunc = np.ufunc
cdef dict NESTED_GRAPHS = {"If": ("then_branch", "else_branch"), "While": ("cond", "body")}


@cython.final
cdef class Step:
    cdef object node, site, expand
    cdef LayerPath caller, layer
    cdef Op op
    cdef dict attrs
    cdef tuple inputs, outputs, last_reads, unread, last_fed
    cdef Py_ssize_t arity, reuses
    cdef bint overwrites, loops
    cdef Plan first, second  # The branches of an If, or the condition and the body of a While.

    def __init__(self, step, expansions):
        self.node, self.inputs, self.outputs, self.last_reads, self.unread = step
        self.site = self.node.site
        self.op, self.attrs, self.arity = self.node.op, self.node.attrs, self.node.arity
        self.reuses = -1 if self.node.reuses is None else self.node.reuses
        self.expand = expansions.get(self.op, self.op) if self.op.structural else None
        self.overwrites, self.loops = self.op.definition._overwrites, self.op.name == "While"
        if self.op.structural and self.op.name in NESTED_GRAPHS:
            self.first, self.second = [self.attrs[name]._plan for name in NESTED_GRAPHS[self.op.name]]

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
            attrs, arrays = self.filled_attrs(arrays), arrays[:self.arity]
        if self.expand is None:
            result = self.call(scope, layer, arrays, attrs)
        elif self.first is None or self.second is None:
            result = self.call_ops(scope, layer, arrays, attrs)
        elif self.loops:
            result = self.loop(scope, layer, arrays)
        else:
            result = self.branch(scope, layer, arrays)
        if self.op.multiple:
            if len(result) != len(self.outputs):
                raise ValueError(f"{self.op.name} gave {len(result)} values for {len(self.outputs)} outputs")
            for index in range(len(self.outputs)):
                slots[<Py_ssize_t>self.outputs[index]] = result[index]
        else:
            slots[<Py_ssize_t>self.outputs[0]] = result
        for index in self.unread:
            slots[index] = None

    cdef dict filled_attrs(self, tuple arrays):
        """Filling them in is slow, and the values, such as a batch's size, are mostly those of the last run."""
        fed = [(x.shape, x.tobytes()) for x in arrays[self.arity:]]
        cdef tuple last = self.last_fed
        if last is None or last[0] != fed:
            last = self.last_fed = fed, self.node.filled_attrs(arrays)
        return last[1]

    cdef call(self, Scope scope, LayerPath layer, tuple arrays, dict attrs):
        cdef MeasuredEntry entry = <MeasuredEntry>scope.entry(self.op)
        if entry.choose_kernel is not None:
            return entry.run(entry.next_kernel(attrs, layer), arrays, attrs, layer, self.site)
        kernel = entry.kernel
        if 0 <= self.reuses < len(arrays) and is_spare(arrays, self.reuses):
            if self.overwrites:
                kernel = partial(kernel, out=writable(arrays[self.reuses]))
            elif type(kernel) is ufunc and have_shape_of(arrays, arrays[self.reuses]):
                arrays += (writable(arrays[self.reuses]),)  # A ufunc's `out`.
        return entry.run(kernel, arrays, attrs, layer, self.site)

    cdef list branch(self, Scope scope, LayerPath layer, tuple arrays):
        cdef Py_ssize_t split = 1 + self.first.arity
        if holds(arrays[0], "cond"):
            return self.first.run_arrays(scope, layer, list(arrays[1:split]))
        return self.second.run_arrays(scope, layer, list(arrays[split:]))

    cdef list loop(self, Scope scope, LayerPath layer, tuple arrays):
        cdef Py_ssize_t end = 1 + len(self.second.outputs), split = 1 + self.first.arity
        cdef list values = list(arrays[1:end]), for_cond = list(arrays[end:split]), for_body = list(arrays[split:])
        left = int(arrays[0].item())
        while left > 0 and holds(self.first.run_arrays(scope, layer, values + for_cond)[0], "while_loop"):
            values += for_body
            values, left = self.second.run_arrays(scope, layer, values), left - 1
            PyErr_CheckSignals()
        return values

    cdef call_ops(self, Scope scope, LayerPath layer, tuple arrays, dict attrs):
        with using(scope.replace(layer=layer, cursor=None)):
            result = self.expand(*[wrap(array, scope.memory) for array in arrays], **attrs)
        return [(<Tensor?>y).data() for y in result] if self.op.multiple else (<Tensor?>result).data()


cdef bint holds(cnp.ndarray condition, str owner) except -1:
    if cnp.PyArray_SIZE(condition) != 1 or cnp.PyArray_TYPE(condition) != cnp.NPY_BOOL:
        raise InvalidArgumentError(f"{owner}: the condition must be one bool, got {spec_of(condition)}")
    return cnp.PyArray_BYTES(condition)[0] != 0


cdef bint is_spare(tuple arrays, Py_ssize_t at) except -1:
    """Whether nothing else can see that array's memory. It may be the only view of an array, such as a reshape."""
    if references(PyTuple_GET_ITEM(arrays, at)) != 1:
        return False
    cdef cnp.ndarray array = <cnp.ndarray?>arrays[at]
    if cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA):
        return True
    cdef PyObject* base = cnp.PyArray_BASE(array)
    return (
        base != NULL and references(base) == 1 and cnp.PyArray_CheckExact(<object>base)
        and cnp.PyArray_CHKFLAGS(<cnp.ndarray>base, cnp.NPY_ARRAY_OWNDATA) and cnp.PyArray_IS_C_CONTIGUOUS(array)
        and cnp.PyArray_NBYTES(array) == cnp.PyArray_NBYTES(<cnp.ndarray>base)
    )


cdef bint have_shape_of(tuple arrays, cnp.ndarray model) except -1:
    """Scalars aside."""
    cdef cnp.ndarray other
    for other in arrays:
        if cnp.PyArray_NDIM(other) and not cnp.PyArray_SAMESHAPE(other, model):
            return False
    return True


cdef cnp.ndarray writable(cnp.ndarray array):
    cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


@cython.final
cdef class Plan:
    """For one device, with no interceptor and no executor. It keeps no array of a run, so threads can share it."""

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
        cdef list arrays = self.run_arrays(scope, scope.position(), [(<Tensor?>tensor).data() for tensor in inputs])
        return [wrap(<cnp.ndarray?>array, scope.memory) for array in arrays]

    cdef list run_arrays(self, Scope scope, LayerPath caller, list slots):
        """It takes over the list of the inputs."""
        cdef Step step
        if len(slots) != self.arity:
            raise ValueError(f"the graph takes {self.arity} inputs, got {len(slots)}")
        slots += self.constants
        for step in self.steps:
            if step is self.first_backward and self.runs.is_due():
                scope.context._samples.saved(scope.context._faults, self.saved(caller, slots))
            try:
                step.run(scope, step.layer_under(caller), slots)
            except Exception as error:
                error.add_note(step.node.describe())
                raise
        return [slots[<Py_ssize_t>slot] for slot in self.outputs]

    cdef list saved(self, LayerPath caller, list slots):
        """What the backward pass will read of the values that exist as it begins, in the order of the forward pass."""
        cdef Step step
        return [
            (step.layer_under(caller), slots[slot])
            for step in reversed(self.steps) if step.site.forward_op
            for slot in step.inputs if type(slots[slot]) is np.ndarray
        ]
