# cython: boundscheck=False, wraparound=False
"""Recording ops, and walking the records backward."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from ._dispatch cimport Cursor, Interceptor, Link, Op, Scope, proceed
from ._gradient_sum cimport GradientSum, count_elements, sum_for
from ._layers cimport LayerPath
from ._tensor cimport Mark, Operand, Tensor, bits_of

from .. import dtypes
from ..errors import InvalidArgumentError
from ..shapes import compatible, is_known
from .hooks import HOOKS

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject*)

cnp.import_array()

cdef object hooks = HOOKS
cdef unsigned int DIFFERENTIABLE = bits_of(dtypes.DIFFERENTIABLE)
cdef unsigned int COMPLEX = bits_of([dtypes.complex64, dtypes.complex128])
cdef Py_ssize_t FIRST_SWEEP = 64
cdef Py_ssize_t SMALL_TENSOR = 1024  # Elements. Up to here, padding a slice's gradient costs less than keeping it.
cdef tuple PAIRS = ((False, False), (False, True), (True, False), (True, True))


@cython.final
cdef class Record:
    """A forward op as its derivative rules see it."""

    cdef readonly Op op
    cdef readonly dict attrs
    cdef readonly tuple saved, output_marks
    cdef public tuple needs
    cdef readonly object lookup
    cdef readonly LayerPath _layer
    cdef tuple input_marks, all_inputs, all_outputs

    def __init__(self, Op op not None, tuple inputs not None, tuple outputs not None, dict attrs not None):
        self.fill(op, inputs, outputs, attrs, True)

    def __reduce__(self):
        raise TypeError("this Record cannot be copied or pickled; keep its inputs, outputs or attrs")

    cdef fill(self, Op op, tuple inputs, tuple outputs, dict attrs, bint keep_all):
        self.op = op
        self.attrs = attrs
        self.input_marks = marks_of(inputs)
        self.output_marks = marks_of(outputs)
        self.saved = chosen(op.saved, inputs, outputs) if op.saved else ()
        # A shape that is not known yet can only be had from its tensor.
        if keep_all or op.saved is None or any_unknown(inputs) or any_unknown(outputs):
            # A tuple of its own, so that each other holder of an output shows in its reference count.
            self.all_inputs, self.all_outputs = inputs, tuple([y for y in outputs])

    @property
    def type(self):
        return self.op.name

    @property
    def inputs(self):
        """The input tensors, with None for each that the op does not save."""
        if self.all_inputs is not None:
            return self.all_inputs
        kept = dict(zip(self.op.saved, self.saved))
        return tuple([kept.get(index) for index in range(len(self.input_marks))])

    @property
    def outputs(self):
        if self.all_outputs is not None:
            return self.all_outputs
        return (dict(zip(self.op.saved, self.saved)).get(-1),) * len(self.output_marks)

    def get_attr(self, name):
        return self.attrs[name]

    def dtype(self, index=0):
        return self.input_marks[range(len(self.input_marks))[index]].dtype

    def shape(self, index=0):
        """An input's shape, fit for an op's attribute: a tuple or, if a size is unknown, a tensor."""
        return shape_of(self.input_marks, self.all_inputs, index)

    def output_shape(self, index=0):
        return shape_of(self.output_marks, self.all_outputs, index)

    cdef bint is_reachable(self, set used) except -1:
        """Whether anything but this record could still name one of its outputs."""
        cdef Py_ssize_t index, own
        for mark in self.output_marks:
            if mark in used:
                return True
        # An output that this record holds is alive in any case, so its other holders are counted instead.
        if self.all_outputs is not None:
            own = 1 + (self.op.saved or ()).count(-1)
            for index in range(len(self.all_outputs)):
                if references(<PyObject*>self.all_outputs[index]) > own:
                    return True
            return False
        for index in range(len(self.saved)):
            if self.op.saved[index] == -1:
                return references(<PyObject*>self.saved[index]) > 1
        for mark in self.output_marks:
            if (<Mark>mark).alive:
                return True
        return False


cdef tuple chosen(tuple positions, tuple inputs, tuple outputs):
    cdef tuple tensors = PyTuple_New(len(positions))
    cdef Py_ssize_t index, at
    for index in range(len(positions)):
        at = positions[index]
        tensor = outputs[0] if at == -1 else inputs[at]
        Py_INCREF(tensor)
        PyTuple_SET_ITEM(tensors, index, tensor)
    return tensors


cdef tuple marks_of(tuple operands):
    if len(operands) == 1:
        return ((<Operand?>operands[0])._mark(),)
    if len(operands) == 2:
        return (<Operand?>operands[0])._mark(), (<Operand?>operands[1])._mark()
    return tuple([(<Operand?>x)._mark() for x in operands])


cdef bint any_unknown(tuple operands) except -1:
    for x in operands:
        if type(x) is Tensor and (<Tensor>x)._storage is not None and not is_known((<Tensor>x).dims()):
            return True
    return False


cdef object shape_of(tuple marks, tuple tensors, Py_ssize_t index):
    if not 0 <= index < len(marks):
        raise IndexError(f"there is no tensor {index} among {len(marks)}")
    dims = (<Mark>marks[index]).dims
    return dims if tensors is None or is_known(dims) else hooks.static_shape(tensors[index])


@cython.final
cdef class Recorder(Interceptor):
    """The state of one tape."""

    cdef public bint paused
    cdef public object count
    cdef readonly dict variables
    cdef bint keep_all, watch_variables
    cdef set tracked
    cdef readonly list records
    cdef readonly LayerPath first_layer
    cdef Py_ssize_t next_sweep

    def __init__(self, bint keep_all, bint watch_variables):
        self.keep_all = keep_all
        self.watch_variables = watch_variables
        self.clear()

    def clear(self):
        self.release()
        self.variables = {}

    def release(self):
        self.tracked, self.records = set(), []
        self.next_sweep = FIRST_SWEEP

    def watch(self, Operand operand not None):
        if operand.bit & DIFFERENTIABLE:
            self.tracked.add(operand._mark())
            if type(operand) is not Tensor:
                self.variables[operand._mark()] = operand

    cpdef object intercept(self, Scope scope, Link below, Op op, tuple inputs, dict attrs):
        result = proceed(scope, below, op, inputs, attrs)
        if self.paused or not op.differentiable:
            return result
        if op.reads_variable:
            inputs = (op.variable(attrs),)
            if self.watch_variables and inputs[0].trainable:
                self.watch(inputs[0])
        for x in inputs:
            if (<Operand>x).mark_ in self.tracked:
                break
        else:
            return result
        cdef tuple outputs = <tuple?>result if op.multiple else (result,)
        cdef Record record = None
        for y in outputs:
            if (<Tensor?>y).bit & DIFFERENTIABLE:
                self.tracked.add((<Tensor>y)._mark())
                record = record or Record.__new__(Record)
        if record is not None:
            record.fill(op, inputs, outputs, attrs, self.keep_all)
            record._layer = scope.position()
            if self.first_layer is None or self.first_layer.model is None:
                self.first_layer = record._layer
            self.records.append(record)
            self.count(1)
            if len(self.records) >= self.next_sweep:
                self.sweep()
        return result

    cdef sweep(self):
        """Drops the records that no live tensor descends from. Run at each doubling, it costs O(1) an op."""
        cdef set used = set()
        cdef list kept = []
        cdef Record record
        while self.records:
            record = self.records.pop()
            if record.is_reachable(used):
                for mark in record.input_marks:
                    used.add(mark)
                kept.append(record)
            else:
                self.tracked.difference_update(record.output_marks)
        kept.reverse()
        self.records = kept
        self.next_sweep = max(FIRST_SWEEP, 2 * len(kept))

    def backward(self, dict gradients, list sources, bint release, lookup, hook, Cursor cursor):
        """Fills `gradients`, which maps marks to tensors and holds the seeds.

        `cursor.record` is the record whose rule is running, and stays so if it fails. `hook(op_type, gradients)`,
        if given, stands between each rule and its results.
        """
        cdef set wanted = set(sources)
        cdef set reached = wanted & self.tracked
        cdef list path = []
        cdef dict rules = {}
        cdef Record record
        for record in self.records:
            for mark in record.input_marks:
                if mark in reached:
                    for mark in record.output_marks:
                        reached.add(mark)
                    path.append(record)
                    break
        if release:
            self.records = []  # Each record's tensors now go as soon as its rule has run.
        while path:
            record = path.pop()
            if has_gradient(record, gradients):
                cursor.record, cursor.layer = record, record._layer.backward()
                record.needs = self.needs(record.input_marks, reached)
                if record.op.structural:  # Its rule runs those of other ops, which must come from the same registry.
                    record.lookup = lookup
                    propagate(record, record.op.definition.vjp, gradients, wanted, None, cursor)
                    continue
                if (rule := rules.get(record.op)) is None:
                    rule = rules[record.op] = lookup(record.op.name)
                propagate(record, rule, gradients, wanted, hook, cursor)
        for mark in sources:
            if type(terms := gradients.get(mark)) is GradientSum:
                gradients[mark] = (<GradientSum>terms).result(cursor, True)
        cursor.record = cursor.layer = None

    cdef tuple needs(self, tuple marks, set reached):
        if len(marks) == 2:
            return PAIRS[2 * self.is_needed(marks[0], reached) + self.is_needed(marks[1], reached)]
        if len(marks) == 1:
            return (self.is_needed(marks[0], reached),)
        return tuple([self.is_needed(mark, reached) for mark in marks])

    cdef inline bint is_needed(self, mark, set reached) except -1:
        return mark in reached and mark in self.tracked


cdef bint has_gradient(Record record, dict gradients) except -1:
    for mark in record.output_marks:
        if mark in gradients:
            return True
    return False


cdef object take_gradient(mark, dict gradients, set wanted, Cursor cursor):
    """The whole gradient of an op's output, or None. It stays in `gradients` only if the caller asked for it."""
    gradient = gradients.pop(mark, None)
    if type(gradient) is GradientSum:
        gradient = (<GradientSum>gradient).result(cursor, False)
    if gradient is not None and mark in wanted:
        gradients[mark] = gradient
    return gradient


cdef bint pass_slices_on(Record record, rule, dict gradients, hook, Cursor cursor) except -1:
    """Hands the gradients of the output's slices on unpadded, if they are also slices of the input.

    They are for an identity, such as the read in `variable[i]`, and for the first step of `x[i][j]`.
    """
    entry = gradients[record.output_marks[0]]
    if type(entry) is not GradientSum or not (<GradientSum>entry).slices:
        return False
    cdef GradientSum terms = entry
    cdef Mark source = record.input_marks[0]
    cdef list slices = terms.slices if rule is PASS_ON else None if terms.count else hooks.nest_slices(record, terms.slices)
    if slices is None:
        return False
    del gradients[record.output_marks[0]]
    if hook is not None:
        *origin, gradient = slices.pop()
        slices.append((*origin, *hook(record.op.name, (gradient,))))
    if terms.count:
        sum_for(gradients, source).add(terms.dense_sum())
    sum_for(gradients, source).add_slices(slices, terms.slice_elements, count_elements(source.dims), cursor)
    return True


cdef propagate(Record record, rule, dict gradients, set wanted, hook, Cursor cursor):
    """Runs an op's rule, and adds what it gives to the gradients of the op's inputs."""
    cdef Py_ssize_t index
    cdef Mark mark = record.output_marks[0]
    cdef bint several = len(record.output_marks) > 1
    if (rule is PASS_ON or type(rule) is SliceRule) and mark not in wanted:
        if pass_slices_on(record, rule, gradients, hook, cursor):
            return
    if several:
        incoming = [take_gradient(y, gradients, wanted, cursor) for y in record.output_marks]
        # A structural op's rule gets None for an unused result. In a branch, zeros could meet an infinite derivative.
        for index, mark in enumerate(() if record.op.structural else record.output_marks):
            if incoming[index] is None and mark.dtype in dtypes.DIFFERENTIABLE:
                incoming[index] = hooks.zeros(record.output_shape(index), mark.dtype)
    else:
        incoming = take_gradient(mark, gradients, wanted, cursor)
    cdef Py_ssize_t whole = count_elements((<Mark>record.input_marks[0]).dims) if type(rule) is SliceRule else 0
    if not 0 <= whole <= SMALL_TENSOR:
        if hook is not None:
            (incoming,) = hook(record.op.name, (incoming,))
        elements = max(count_elements(mark.dims), 0)
        sum_for(gradients, record.input_marks[0]).add_slices([(record, record.attrs, incoming)], elements, whole, cursor)
        return
    if type(rule) is ElementwiseRule and type(incoming) is Tensor:
        results = (<ElementwiseRule>rule).apply(record, incoming)
    else:
        results = rule(record, *incoming) if several else rule(record, incoming)
    if not isinstance(results, (tuple, list)):
        results = (results,)
    if len(results) != len(record.input_marks):
        raise InvalidArgumentError(
            f"the gradient of {record.op.name} gave {len(results)} value(s) for {len(record.input_marks)} input(s)"
        )
    if hook is not None:
        results = hook(record.op.name, results)
    for index, mark in enumerate(record.input_marks):
        gradient = results[index]
        if gradient is None or not record.needs[index]:
            continue
        if not (type(gradient) is Tensor and is_ready_for(gradient, mark)):
            gradient = conform(record, index, gradient)
        if mark in gradients:
            sum_for(gradients, mark).add(gradient)
        else:
            gradients[mark] = gradient


cdef bint is_ready_for(Tensor gradient, Mark mark) except -1:
    """Whether it has a value, of the mark's dtype and shape. This spares each gradient a tuple of its sizes."""
    if gradient.dtype is not mark.dtype or gradient._storage is not None or type(mark.dims) is not tuple:
        return False
    cdef tuple dims = <tuple>mark.dims
    cdef int axis
    if cnp.PyArray_NDIM(gradient.array) != len(dims):
        return False
    for axis in range(len(dims)):
        if dims[axis] is None or <Py_ssize_t>dims[axis] != cnp.PyArray_DIM(gradient.array, axis):
            return False
    return True


cdef Tensor conform(Record record, Py_ssize_t index, value):
    """The gradient of an input in that input's shape: what was broadcast forward is summed here."""
    cdef Mark mark = record.input_marks[index]
    cdef Tensor gradient = value if type(value) is Tensor else hooks.convert(value, dtype_hint=mark.dtype)
    if gradient.dtype is mark.dtype:
        if record.op.broadcasts and not (is_known(mark.dims) and gradient.dims() == mark.dims):
            return hooks.sum_to_shape(gradient, shape=record.shape(index))
        if compatible(gradient.dims(), mark.dims):
            return gradient
    raise InvalidArgumentError(
        f"the gradient of {record.op.name} for input {index} must be {mark.dtype.name} of shape {mark.dims}, "
        f"got {gradient.dtype.name} of shape {gradient.dims()}"
    )


def pass_on(Record record, g):
    """The rule of an op whose output is its one input."""
    return g


cdef object PASS_ON = pass_on


@cython.final
cdef class SliceRule:
    """The reverse rule of an op that takes elements from its first input, at places that the others may give.

    `pad(g, *indices, shape=..., **attrs)` puts the output's gradient back among zeros. A tape that meets this rule
    collects such gradients instead, and pads them together.
    """

    cdef object pad

    def __init__(self, pad):
        self.pad = pad

    def __call__(self, Record record not None, g):
        indices = record.inputs[1:] if len(record.input_marks) > 1 else ()
        return (self.pad(g, *indices, shape=record.shape(), **record.attrs), *[None] * len(indices))


@cython.final
cdef class ElementwiseRule:
    """The reverse rule of an op with these partials: see `families.elementwise`."""

    cdef tuple partials

    def __init__(self, partials):
        self.partials = tuple(partials)

    def __call__(self, Record record not None, Operand g not None):
        return self.apply(record, g)

    cdef object apply(self, Record record, Operand g):
        cdef tuple saved = record.saved
        if g.bit & COMPLEX:
            saved = tuple([hooks.conj(x) if (<Operand?>x).bit & COMPLEX else x for x in saved])
        if len(self.partials) == 1:
            return partial_of(self.partials[0], g, saved, record.attrs)
        needs_first, needs_second = record.needs
        return (
            partial_of(self.partials[0], g, saved, record.attrs) if needs_first else None,
            partial_of(self.partials[1], g, saved, record.attrs) if needs_second else None,
        )


cdef object partial_of(partial, g, tuple saved, dict attrs):
    if partial is None:
        return None
    if attrs or len(saved) > 2:
        return partial(g, *saved, **attrs)
    return partial(g) if not saved else partial(g, saved[0]) if len(saved) == 1 else partial(g, saved[0], saved[1])
