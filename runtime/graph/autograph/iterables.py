"""What a traced `for` can go through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ... import dtypes as dt
from ...core._dispatch import current_scope
from ...core._tensor import Operand, Tensor
from ...core.conversion import convert_to_tensor, is_symbolic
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
        if is_traced(tensor) and tensor.op.op is RANGE and tensor.dtype.is_integer:
            return _counted(tensor.op)
        length = shape(tensor)[0] if tensor.shape[0] is None else tensor.shape[0]
        return cls(length, tensor.__getitem__)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            "the length of this sequence is not known while tracing, so only a `for` statement can use it"
        )


def _counted(node: Node) -> Rows:
    """A range without its tensor, whose length XLA would have to know. As in TensorFlow, a backward one is empty."""
    attrs = fill(node.attrs, lambda at: symbolic(node.inputs[at]))
    dtype, (start, limit, delta) = attrs["dtype"], (attrs[name] for name in ("start", "limit", "delta"))

    def wide(number: Any) -> Tensor:
        return cast(convert_to_tensor(number, dtype_hint=dt.int64), dt.int64)

    length = cast(maximum(-((wide(start) - wide(limit)) // wide(delta)), 0), dt.int32)
    if type(start) is type(delta) is int and (start, delta, dtype) == (0, 1, dt.int32):
        return Rows(length, lambda at: at)
    return Rows(length, lambda at: cast(wide(start) + wide(at) * wide(delta), dtype))
