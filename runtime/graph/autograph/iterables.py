"""What a traced `for` can go through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import dtypes as dt
from ...core._dispatch import current_scope
from ...core._tensor import Operand, Tensor
from ...core.conversion import convert_to_tensor, is_symbolic
from ...ops.assertions import Assert
from ...ops.elementwise.arithmetic import cast
from ...ops.elementwise.selection import maximum
from ...ops.lookup.ranges import RANGE
from ...ops.shaping import shape
from ..node import Node, fill
from ..tracer import symbolic


def is_traced(value: object) -> bool:
    """Whether it is a tensor or variable whose value Python cannot have now."""
    if isinstance(value, Tensor):
        return is_symbolic(value) and current_scope().tracer is not None
    return isinstance(value, Operand) and current_scope().tracer is not None


def has_traced_length(value: Any) -> bool:
    return isinstance(value, Rows) or (is_traced(value) and value._dims != () and value.shape[0] is None)


@dataclass(frozen=True)
class Rows:
    """A sequence that a traced index can reach into."""

    length: Any
    row: Callable[[Tensor], Any]

    @classmethod
    def of(cls, value: Any) -> "Rows":
        if isinstance(value, Rows):
            return value
        tensor = convert_to_tensor(value)
        if (tracer := current_scope().tracer) and is_symbolic(tensor) and _is_plain_range(tensor.op):
            tracer.bypassed.add(tensor.op)
            return _counted(tensor.op)
        length = shape(tensor)[0] if tensor.shape[0] is None else tensor.shape[0]
        return cls(length, tensor.__getitem__)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            "the length of this sequence is not known while tracing, so only a `for` statement can use it"
        )


def _is_plain_range(node: Node) -> bool:
    """Whether it is a range whose traced bounds are single integers that fit its dtype."""
    dtype = node.specs[0].dtype
    return node.op is RANGE and dtype.is_integer and all(
        x.spec.dims == () and np.can_cast(x.spec.dtype.dtype, dtype.dtype) for x in node.inputs
    )  # fmt: skip


def _counted(node: Node) -> Rows:
    """A range without its tensor, whose length XLA would have to know. As in Python, a backward one is empty."""
    attrs = fill(node.attrs, lambda at: symbolic(node.inputs[at]))
    dtype, (start, limit, delta) = attrs["dtype"], (attrs[name] for name in ("start", "limit", "delta"))
    if type(start) is type(delta) is int and (start, delta, dtype) == (0, 1, dt.int32):
        return Rows(maximum(cast(limit, dtype), 0), lambda at: at)
    start, limit, delta = (
        cast(convert_to_tensor(x, dtype_hint=dt.int64), dt.int64) for x in (start, limit, delta)
    )
    span = start - limit
    length = maximum(-(span // (delta + cast(delta == 0, dt.int64))), 0)
    Assert(
        (delta != 0) & (length <= dt.int32.max) & ((span < 0) == (start < limit)),
        [
            "a traced `for` needs a step that is not 0 and fewer than 2**31 rounds, got the range",
            start,
            limit,
            delta,
        ],
    )
    return Rows(cast(length, dt.int32), lambda at: cast(start + cast(at, dt.int64) * delta, dtype))
