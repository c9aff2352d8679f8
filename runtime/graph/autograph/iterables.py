"""What a traced `for` can go through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...core._dispatch import current_scope
from ...core._tensor import Operand, Tensor
from ...core.conversion import convert_to_tensor, is_symbolic
from ...ops.shaping import shape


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
        length = shape(tensor)[0] if tensor.shape[0] is None else tensor.shape[0]
        return cls(length, tensor.__getitem__)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            "the length of this sequence is not known while tracing, so only a `for` statement can use it"
        )
