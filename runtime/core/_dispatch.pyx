# cython: boundscheck=False, wraparound=False
"""The path of every op: accept the inputs, pass the chain of interceptors, run the device's entry."""

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value
from libc.stdint cimport uint32_t

from ._layers cimport LayerPath
from ._tensor cimport Callable, Memory, Operand, Tensor, bits_of, wrap

import contextvars

from .attributes import Access
from .hooks import HOOKS

cnp.import_array()

SCOPE = contextvars.ContextVar("tapewatch.scope")
cdef object hooks = HOOKS
cdef object scope_variable = SCOPE
cdef Scope default_scope = None


def set_default_scope(Scope scope):
    global default_scope
    default_scope = scope


cpdef Scope current_scope():
    return <Scope>get_value(scope_variable, default_scope)


@cython.final
cdef class Cursor:
    """Where a backward pass or a graph's run has got to: the record whose rule is running, or the node's site."""


@cython.final
cdef class Scope:
    """Where and how ops run in this thread or task. Immutable. The stub file explains its fields."""

    def __init__(self, context, device):
        self.context, self.layer = context, context._samples.top
        self.cancellation = self.blocks = ()
        self.set_device(device)

    cdef set_device(self, device):
        self.device, self.entries, self.memory = device, device._entries, device._memory

    cdef Scope copy(self):
        cdef Scope scope = Scope.__new__(Scope)
        scope.context, scope.device, scope.pinned = self.context, self.device, self.pinned
        scope.executor, scope.cancellation, scope.training = self.executor, self.cancellation, self.training
        scope.link, scope.tracer, scope.cursor, scope.blocks = self.link, self.tracer, self.cursor, self.blocks
        scope.entries, scope.memory, scope.layer = self.entries, self.memory, self.layer
        return scope

    cpdef LayerPath position(self):
        """The layer that an op belongs to now."""
        return self.layer if self.cursor is None or self.cursor.layer is None else self.cursor.layer

    cpdef Scope with_link(self, Link link):
        cdef Scope scope = self.copy()
        scope.link = link
        return scope

    def with_cursor(self, Cursor cursor):
        cdef Scope scope = self.copy()
        scope.cursor = cursor
        return scope

    def replace(self, **changes):
        cdef Scope scope = self.copy()
        scope.context = changes.pop("context", self.context)
        scope.pinned = changes.pop("pinned", self.pinned)
        scope.executor = changes.pop("executor", self.executor)
        scope.cancellation = changes.pop("cancellation", self.cancellation)
        scope.link = changes.pop("link", self.link)
        scope.tracer = changes.pop("tracer", self.tracer)
        scope.cursor = changes.pop("cursor", self.cursor)
        scope.training = changes.pop("training", self.training)
        scope.layer = changes.pop("layer", self.layer)
        scope.blocks = changes.pop("blocks", self.blocks)
        if "device" in changes:
            scope.set_device(changes.pop("device"))
        assert not changes, changes
        return scope

    cpdef Entry entry(self, Op op):
        entry = self.entries.get(op)
        return <Entry>entry if entry is not None else self.device._entry(op)


cdef class Entry:
    """One op on one device, as dispatch sees it. `execution/_entry.pyx` implements it."""

    cpdef object execute(self, Scope scope, tuple inputs, dict attrs):
        raise NotImplementedError


@cython.no_gc_clear
cdef class InterceptorBlock:
    """A `with` block whose ops pass through the interceptor that `_begin()` gives.

    Entering, leaving and being freed are compiled, so a KeyboardInterrupt can neither tear them nor be lost in them.
    """

    _already_entered = "this block has already been entered"

    def _begin(self):
        return self

    def __enter__(self):
        if self._link is not None:
            raise ValueError(self._already_entered)
        interceptor = self._begin()
        cdef Scope scope = current_scope()
        self._link = Link(interceptor, first_active(scope.link))
        scope_variable.set(scope.with_link(self._link))
        return self

    def __exit__(self, *exc_info):
        cdef Scope scope = current_scope()
        if self._link is not None:
            self._link.interceptor = None
            self._link = None
            scope_variable.set(scope.with_link(first_active(scope.link)))

    def __dealloc__(self):
        if self._link is not None:
            self._link.interceptor = None


cdef class Interceptor(InterceptorBlock):
    """Changes what ops mean: a tape, a forward accumulator, the tracer or the numerics watch."""

    only_looks = False

    cpdef object intercept(self, Scope scope, Link below, Op op, tuple inputs, dict attrs):
        raise NotImplementedError


@cython.final
cdef class Link:
    """An interceptor's place in the chain.

    When its block ends it lets go of the interceptor and is skipped, because blocks may end in any order and a task
    that was started in one may still hold the link.
    """

    def __cinit__(self, Interceptor interceptor not None, Link below):
        self.interceptor = interceptor
        self.below = below


cdef inline Link first_active(Link link):
    while link is not None and link.interceptor is None:
        link = link.below
    return link


cpdef object proceed(Scope scope, Link link, Op op, tuple inputs, dict attrs):
    """Passes an op to `link`, or runs it once no link is left."""
    cdef Interceptor interceptor
    if link is not None and (link := first_active(link)) is not None:
        interceptor = link.interceptor  # A reference of our own, in case another thread ends the block.
        return interceptor.intercept(scope, link.below, op, inputs, attrs)
    if op.structural:
        return op.definition.kernel(*inputs, **attrs)
    if not scope.memory.holds_arrays or is_elsewhere(scope.memory, op, inputs, attrs):
        return hooks.route(scope, op, inputs, attrs)
    return scope.entry(op).execute(scope, inputs, attrs)


cdef bint is_elsewhere(Memory here, Op op, tuple inputs, dict attrs) except -1:
    """Whether an operand is on another device. Contexts have accounts of their own, so names decide."""
    cdef Memory memory
    for x in inputs:
        memory = (<Tensor>x)._memory
        if memory is not here and memory is not None and memory.device != here.device:
            return True
    if op.state is not None and (variable := op.variable(attrs)) is not None:
        memory = variable._memory
        return memory is not here and memory.device != here.device
    return False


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
        # The first attribute that holds state says what kind of op this is.
        held = [(name, attr.access) for name, attr in definition._attr_types.items() if attr.access]
        self.state, self.access = held[0] if held else (None, None)
        self.reads_variable = self.access is Access.READ
        self.writes_variables = self.access in (Access.OVERWRITE, Access.MODIFY, Access.OPTIMIZE)
        self.saved = definition.saved_positions
        self.variadic = definition.variadic
        self.fixed = len(definition.inputs) - self.variadic
        self.attr_count = len(definition.attrs)
        self.allowed = bits_of(definition.dtypes)
        if len(definition.inputs) > 8:
            raise ValueError(f"{self.name} declares more than 8 inputs; make the last one variadic")
        for index, constraint in enumerate(definition.inputs.values()):
            self.masks[index] = 0 if constraint == "T" else bits_of(constraint)

    cpdef object variable(self, dict attrs):
        """The variable that the op reads or writes, or an optimizer's first. None if it has none."""
        value = attrs.get(self.state)
        while type(value) is tuple and value:
            value = value[0]
        return value if isinstance(value, Operand) and type(value) is not Tensor else None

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
            else <Tensor?>proceed(scope, scope.link, <Op?>hooks.read_variable, (), {"variable": value})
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
            tensors, attrs = hooks.bind(scope, self, inputs, attrs)
            for tensor in tensors:
                if type(tensor) is not Tensor:
                    raise TypeError(f"{self.name}: {tensor!r} is not a tensor")
        outputs = proceed(scope, scope.link, self, tensors, attrs)
        if name is not None and scope.tracer is not None:
            scope.tracer.name_result(outputs, name)
        return outputs

    def __reduce__(self):
        return hooks.find_op, (self.name,)

    def __repr__(self):
        return f"<op {self.name}>"
