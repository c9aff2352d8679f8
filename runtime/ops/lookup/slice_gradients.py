"""Putting the gradients of many slices of one tensor back in their places, in one pass.

A slice here is whatever `x[index]` or `gather` took.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any, NamedTuple

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs, scopes
from ...core._dispatch import Cursor, Op, Scope, current_scope
from ...core._tape import Record
from ...core._tensor import Tensor, deferred
from ...core.opdef import Array
from ...core.registry import define
from ...core.storage import Storage
from ...errors import InvalidArgumentError
from ...shapes import Dims, TensorSpec
from ..creation import zeros
from .gathering import GATHER, GATHER_GRAD
from .indexing import ADVANCED_INDEX, ADVANCED_INDEX_GRAD, STRIDED_SLICE, STRIDED_SLICE_GRAD

_TRANSPOSES = {STRIDED_SLICE: STRIDED_SLICE_GRAD, ADVANCED_INDEX: ADVANCED_INDEX_GRAD, GATHER: GATHER_GRAD}
_BY_NAME = {op.name: op for op in _TRANSPOSES}
_WHOLE = (STRIDED_SLICE.name, 0, (), ())
_MIN_DEFERRED_ELEMENTS = 1 << 14

SliceGradients = list[tuple[Record, dict[str, Any], Tensor]]
"""For each slice of one tensor: the op that took it, the attributes that say where, and its gradient."""


class Slice(NamedTuple):
    """`values` go where `op(x, *indices, **attrs)` reads. They are tensors, arrays or specs."""

    op: Op
    values: Any
    indices: Sequence[Any]
    attrs: dict[str, Any]


def unpack_slices(inputs: Sequence[Any], slices: Sequence[Any]) -> Iterator[Slice]:
    """Reads the arguments of AddSlices."""
    if not slices or len(inputs) != sum(1 + count for _, count, *_ in slices):
        raise InvalidArgumentError(f"{len(inputs)} input(s) do not fit {len(slices)} slice(s)")
    at = 0
    for name, count, *values in slices:
        op = _BY_NAME[name]
        attrs = dict(zip(op.definition.attrs, values, strict=True))
        yield Slice(op, inputs[at], inputs[at + 1 : at + 1 + count], attrs)
        at += 1 + count


def _sum_spec(*inputs: TensorSpec, shape: Dims, slices: Sequence[Any]) -> TensorSpec:
    for op, values, indices, attrs in unpack_slices(inputs, slices):
        if values.dtype is not inputs[0].dtype or values.dtype not in dt.DIFFERENTIABLE:
            raise InvalidArgumentError(f"cannot add {values.dtype.name} to {inputs[0].dtype.name}")
        _TRANSPOSES[op].definition.infer(values, *indices, shape=shape, **attrs)
    return inputs[0].with_dims(shape)


def _take_slices(op: Record, g: Tensor) -> list[Tensor | None]:
    gradients: list[Tensor | None] = []
    for take, _, indices, attrs in unpack_slices(op.inputs, op.attrs["slices"]):
        gradients += take(g, *indices, **attrs) if op.needs[len(gradients)] else None, *[None] * len(indices)
    return gradients


def _add_tangents(op: Record, *tangents: Tensor | None) -> Tensor:
    inputs = [
        x if x.dtype is not op.dtype() else zeros(op.shape(at), x.dtype) if t is None else t
        for at, (x, t) in enumerate(zip(op.inputs, tangents, strict=True))
    ]
    return ADD_SLICES(*inputs, **op.attrs)


# For each slice, the inputs hold its values and then its indices, and `slices` holds the name of the op that took it,
# the number of its indices, and that op's attributes in order.
ADD_SLICES: Op = define(
    "AddSlices",
    cost=costs.per_operand(),
    inputs={"*inputs": dt.ALL},
    attrs={"shape": attr.ints(fed=True), "slices": attr.nested(str, int, NoneType)(fed=True)},
    infer=_sum_spec,
    vjp=_take_slices,
    jvp=_add_tangents,
    kernel_checks_shapes=True,
)


def nest_slices(outer: Record, gradients: SliceGradients) -> SliceGradients | None:
    """Turns the slices `x[i][index]` into `x[i, index]`. None unless `outer` took whole numbers only."""
    if any(record.op is not STRIDED_SLICE for record in (outer, *[each[0] for each in gradients])):
        return None
    if set(outer.attrs["pattern"]) - {"#"}:
        return None
    return [(outer, {key: outer.attrs[key] + attrs[key] for key in attrs}, g) for _, attrs, g in gradients]


def add_slices(gradients: SliceGradients, dense: Tensor | None, may_defer: bool) -> Tensor:
    """A tensor's gradient, from those of its slices and that of its other uses."""
    first, attrs, g = gradients[0]
    shape = first.shape()
    if dense is None and len(gradients) == 1:
        run = functools.partial(_TRANSPOSES[first.op], g, *first.inputs[1:], shape=shape, **attrs)
    else:
        inputs = [] if dense is None else [dense]
        slices: list[tuple[Any, ...]] = [] if dense is None else [_WHOLE]
        for record, attrs, values in gradients:
            indices = record.inputs[1:]
            inputs += values, *indices
            slices.append((record.type, len(indices), *[attrs[name] for name in record.op.definition.attrs]))
        run = functools.partial(ADD_SLICES, *inputs, shape=shape, slices=tuple(slices))
    scope = current_scope()
    if may_defer and dense is None and _is_unobserved(scope) and _is_mostly_zeros(shape, gradients):
        return deferred(_Deferred(run, scope), TensorSpec.of(shape, g.dtype), scope.device._memory)
    return run()


def _is_unobserved(scope: Scope) -> bool:
    """Whether an op would do the same if it ran later: nothing records, queues, cancels or disturbs it."""
    watched = (
        scopes.interceptors(scope) or scope.executor or scope.cancellation or scope.context._faults.active
    )
    return not watched and scope.device._memory.holds_arrays


def _is_mostly_zeros(shape: Any, gradients: SliceGradients) -> bool:
    if any(g._storage is not None for *_, g in gradients) or math.prod(shape) < _MIN_DEFERRED_ELEMENTS:
        return False
    return 2 * sum(shapes.num_elements(g._dims) or 0 for *_, g in gradients) < math.prod(shape)


class _Deferred(Storage):
    """A gradient that is mostly zeros, such as an embedding's. They are written when its value is first read."""

    def __init__(self, run: Callable[[], Tensor], scope: Scope) -> None:
        # The backward pass will move its cursor on, and this work must still count for the present layer.
        cursor = Cursor()
        cursor.layer = scope.position()
        self._state: Tensor | tuple[Callable[[], Tensor], Scope] = run, scope.with_cursor(cursor)

    def array(self) -> Array:
        # Threads that come together may each compute it, and get the same values.
        if isinstance(state := self._state, tuple):
            run, scope = state
            with scopes.using(scope):
                state = self._state = run()
        return state._value()
