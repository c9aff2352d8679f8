# cython: boundscheck=False, wraparound=False
"""The path of every op: accept the inputs, pass the chain of interceptors, run a cached entry."""

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport PyContext_Copy, PyContext_Enter, PyContext_Exit, get_value
from cpython.object cimport PyObject_Call, PyObject_CallObject
from cpython.ref cimport Py_INCREF
from cpython.time cimport PyTime_PerfCounterRaw, PyTime_t
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint32_t

from ...monitoring._cells cimport count_and_time
from ._loops cimport InnerLoops
from ._tensor cimport Callable, Memory, Operand, Tensor, bits_of, wrap

import contextvars

import numpy as np

from ._tensor import METHODS

cnp.import_array()

SCOPE = contextvars.ContextVar("tapewatch.scope")
cdef dict methods = METHODS
cdef object scope_variable = SCOPE
cdef Scope default_scope = None

# NumPy keeps its error state in a context variable. Kernels run in a copy of this context, which takes a
# fortieth of the time of np.errstate and leaves the user's state alone.
cdef object quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


def set_default_scope(Scope scope):
    global default_scope
    default_scope = scope


cpdef Scope current_scope():
    return <Scope>get_value(scope_variable, default_scope)


@cython.final
cdef class Scope:
    """Where and how ops run in this thread or task. Immutable."""

    def __init__(self, context, device, Link link=None):
        self.context = context
        self.device = device
        self.entries = device._entries
        self.memory = device._memory
        self.custom = device.is_custom
        self.link = link

    cdef Scope copy(self):
        cdef Scope scope = Scope.__new__(Scope)
        scope.context, scope.device, scope.pinned = self.context, self.device, self.pinned
        scope.executor, scope.cancellation = self.executor, self.cancellation
        scope.link, scope.tracer, scope.backward, scope.outer = self.link, self.tracer, self.backward, self.outer
        scope.entries, scope.memory, scope.custom = self.entries, self.memory, self.custom
        return scope

    cpdef Scope with_link(self, Link link):
        cdef Scope scope = self.copy()
        scope.link = link
        return scope

    def with_backward(self, list cursor):
        cdef Scope scope = self.copy()
        scope.backward = cursor
        return scope

    def replace(self, **changes):
        cdef Scope scope = self.copy()
        scope.context = changes.pop("context", self.context)
        scope.device = changes.pop("device", self.device)
        scope.pinned = changes.pop("pinned", self.pinned)
        scope.executor = changes.pop("executor", self.executor)
        scope.cancellation = changes.pop("cancellation", self.cancellation)
        scope.link = changes.pop("link", self.link)
        scope.tracer = changes.pop("tracer", self.tracer)
        scope.backward = changes.pop("backward", self.backward)
        scope.outer = changes.pop("outer", self.outer)
        assert not changes, changes
        if scope.device is not self.device:
            scope.entries, scope.memory = scope.device._entries, scope.device._memory
            scope.custom = scope.device.is_custom
        return scope

    cpdef Entry entry(self, Op op):
        entry = self.entries.get(op)
        return <Entry>entry if entry is not None else self.device._resolve(op)


cdef class Interceptor:
    """Changes what ops mean: a tape, a forward accumulator, the tracer or the numerics watch."""

    only_looks = False

    cpdef object intercept(self, Scope scope, Link below, Op op, tuple inputs, dict attrs):
        raise NotImplementedError


@cython.final
cdef class Link:
    """One entry into an interceptor's block. It goes inert at the exit, since a task may still hold it."""

    def __cinit__(self, Interceptor interceptor not None, Link below):
        self.interceptor = interceptor
        self.below = below
        self.active = True


cdef object call_quietly(kernel, tuple arrays, dict attrs):
    context = PyContext_Copy(quiet)
    PyContext_Enter(context)
    try:
        return PyObject_Call(kernel, arrays, attrs) if attrs else PyObject_CallObject(kernel, arrays)
    finally:
        PyContext_Exit(context)


@cython.final
cdef class Entry:
    """One op on one device, with its metric cells. `arm`, if faults are set, picks each execution's kernel."""

    def __cinit__(self, kernel, arm, Memory memory not None, executions, duration, fail):
        self.kernel = kernel
        self.arm = arm
        self.memory = memory
        self.count = executions
        self.time = duration
        self.fail = fail
        self.loops = InnerLoops(kernel) if isinstance(kernel, np.ufunc) else None

    cpdef object run(self, kernel, tuple arrays, dict attrs):
        """Runs and measures a kernel. Gives an array, or a tuple of them."""
        cdef PyTime_t start = PyTime_PerfCounterRaw()
        try:
            try:
                result = self.loops.run(arrays) if self.loops is not None and kernel is self.kernel else None
                if result is None:
                    result = call_quietly(kernel, arrays, attrs)
            finally:
                count_and_time(self.count, self.time, (PyTime_PerfCounterRaw() - start) * 1e-9)
            if type(result) is tuple or type(result) is list:
                return tuple([self.memory.adopt(array) for array in result])
            return self.memory.adopt(result)
        except Exception as error:
            self.fail(error, arrays, attrs)

    def reject(self, error):
        """Counts an attempt that failed before its kernel, and raises."""
        count_and_time(self.count, self.time, 0)
        self.fail(error, None, None)


cpdef object proceed(Scope scope, Link link, Op op, tuple inputs, dict attrs):
    """Passes an op to `link`, or runs it once no link is left."""
    while link is not None and not link.active:
        link = link.below
    if link is not None:
        return link.interceptor.intercept(scope, link.below, op, inputs, attrs)
    if op.structural:
        return op.definition.kernel(*inputs, **attrs)
    if scope.custom or is_elsewhere(scope.memory, op, inputs, attrs):
        return methods["route"](scope, op, inputs, attrs)
    return execute(scope, op, inputs, attrs)


cdef bint is_elsewhere(Memory here, Op op, tuple inputs, dict attrs) except -1:
    """Whether an operand is on another device. Contexts have accounts of their own, so names decide."""
    cdef Memory memory
    for x in inputs:
        memory = (<Tensor>x)._memory
        if memory is not here and memory is not None and memory.device != here.device:
            return True
    if op.has_variables and (variable := first_variable(attrs)) is not None:
        memory = variable._memory
        return memory is not here and memory.device != here.device
    return False


cpdef object first_variable(dict attrs):
    variable = attrs.get("variable")
    if variable is None and type(groups := attrs.get("groups")) is tuple and groups and type(groups[0]) is tuple:
        variable = groups[0][0]
    return variable if isinstance(variable, Operand) and type(variable) is not Tensor else None


cpdef object execute(Scope scope, Op op, tuple inputs, dict attrs):
    """Runs an op on the scope's physical device, where its inputs are."""
    cdef Entry entry = scope.entry(op)
    if scope.executor is not None:
        return scope.executor._submit(scope, entry, op, inputs, attrs)
    cdef Py_ssize_t index
    cdef tuple arrays = PyTuple_New(len(inputs))
    for index in range(len(inputs)):
        array = (<Tensor>inputs[index]).data()
        Py_INCREF(array)
        PyTuple_SET_ITEM(arrays, index, array)
    result = entry.run(entry.kernel if entry.arm is None else entry.arm(attrs), arrays, attrs)
    if type(result) is tuple:
        return tuple([wrap(array, entry.memory) for array in <tuple>result])
    return wrap(result, entry.memory)


cdef Tensor float_scalar(double value, int number, Memory memory):
    cdef cnp.ndarray array = cnp.PyArray_SimpleNew(0, NULL, number)
    if number == cnp.NPY_FLOAT32:
        (<float*>cnp.PyArray_DATA(array))[0] = <float>value
    else:
        (<double*>cnp.PyArray_DATA(array))[0] = value
    return wrap(memory.adopt(array), memory)


@cython.final
cdef class Op(Callable):
    """A registered op. Call it with tensors as positional arguments and attributes as keywords."""

    def __init__(self, definition):
        self.definition = definition
        self.name = definition.name
        self.multiple = definition.multiple
        self.broadcasts = definition.broadcasts
        self.differentiable = definition.differentiable
        self.structural = definition.structural
        self.has_variables = "variable" in definition.attrs or "groups" in definition.attrs
        self.reads_variable = definition.name in ("ReadVariableOp", "VarHandleOp")
        self.saved = definition.saved_positions
        self.variadic = definition.variadic
        self.fixed = len(definition.inputs) - self.variadic
        self.attr_count = len(definition.attrs)
        self.allowed = bits_of(definition.dtypes)
        if len(definition.inputs) > 8:
            raise ValueError(f"{self.name} declares more than 8 inputs; make the last one variadic")
        for index, constraint in enumerate(definition.inputs.values()):
            self.masks[index] = 0 if constraint == "T" else bits_of(constraint)

    cdef tuple accept(self, Scope scope, tuple inputs):
        """The inputs as tensors, if they are tensors, variables or plain numbers of fitting dtypes. Else None."""
        cdef Py_ssize_t index, count = len(inputs)
        cdef uint32_t mask, bit, shared = 0
        cdef bint ready = True
        if count < self.fixed or (count > self.fixed and not self.variadic):
            return None
        for index in range(count):
            value = inputs[index]
            mask = self.masks[min(index, self.fixed)]
            if type(value) is not Tensor:
                ready = False
                if mask == 0 and (type(value) is float or (type(value) is int and -2**53 <= value <= 2**53)):
                    continue
                if not isinstance(value, Operand):
                    return None
            bit = (<Operand>value).bit
            if mask == 0:
                mask = shared or self.allowed
                shared = bit
            if not bit & mask:
                return None
        if ready:
            return inputs
        cdef int number = cnp.NPY_FLOAT32 if shared == 1 << cnp.NPY_FLOAT32 else cnp.NPY_FLOAT64
        if shared != <uint32_t>1 << number:
            return None
        return tuple([
            value if type(value) is Tensor
            else <Tensor?>proceed(scope, scope.link, <Op?>methods["read"], (), {"variable": value})
            if isinstance(value, Operand)
            else float_scalar(value, number, scope.memory)
            for value in inputs
        ])

    def __call__(self, *inputs, name=None, **attrs):
        return self.call(inputs, attrs, name)

    cdef call(self, tuple inputs, dict attrs, name):
        cdef Scope scope = current_scope()
        cdef tuple tensors = self.accept(scope, inputs) if len(attrs) == self.attr_count else None
        if tensors is None:
            tensors, attrs = methods["bind"](scope, self, inputs, attrs)
            for tensor in tensors:
                if type(tensor) is not Tensor:
                    raise TypeError(f"{self.name}: {tensor!r} is not a tensor")
        outputs = proceed(scope, scope.link, self, tensors, attrs)
        if name is not None and scope.tracer is not None:
            scope.tracer.name_result(outputs, name)
        return outputs

    def __reduce__(self):
        return methods["find_op"], (self.name,)

    def __repr__(self):
        return f"<op {self.name}>"
