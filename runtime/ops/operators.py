"""What Python's operators mean on tensors and variables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core._dispatch import Op
from ..core._tensor import METHODS, Operand, Tensor
from ..core.conversion import is_symbolic
from ..errors import OpError
from . import arithmetic, comparison, creation, indexing, joining, linalg, parts, powers, rounding, shaping

MAX_VALUE_TEXT = 100


@dataclass(frozen=True, eq=False)
class Reference:
    """Stands for a tensor or variable in a dict or set."""

    _operand: Operand

    def deref(self) -> Any:
        return self._operand

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._operand is other._operand

    def __hash__(self) -> int:
        return hash(self._operand)


def value_text(operand: Operand) -> str:
    """The value on one line, cut at 100 characters. The cost does not grow with the tensor."""
    try:
        if summary := getattr(getattr(operand, "_source", None), "summary", None):
            return summary()  # A custom device's.
        value = operand._value()
    except OpError:
        return "<error computing value>"
    # NumPy would still print six entries along each of many axes.
    shown, room = [], MAX_VALUE_TEXT
    for size in reversed(value.shape):
        shown.append(slice(room))
        room = -(-room // max(size, 1))
    corner = value[(*reversed(shown), ...)]
    text = " ".join(np.array2string(corner, separator=", ", threshold=corner.size).split()).replace("[ ", "[")
    return text if len(text) <= MAX_VALUE_TEXT else f"{text[:MAX_VALUE_TEXT]} [...]"


def _repr(tensor: Tensor) -> str:
    if is_symbolic(tensor):
        return f"Tensor({tensor._source.name!r}, shape={tensor.shape}, dtype={tensor.dtype.name})"
    text = value_text(tensor)
    try:
        shape = str(tensor.shape)
    except OpError:
        shape = "<error computing shape>"
    return f"Tensor({text}, shape={shape}, dtype={tensor.dtype.name})"


def _len(operand: Operand) -> int:
    shape = operand.shape
    if shape.rank == 0:
        raise TypeError("a scalar tensor has no length, and cannot be iterated")
    if shape[0] is None:
        raise TypeError(
            f"the length of {operand!r} is not known while tracing; use tw.shape or tw.while_loop"
        )
    return int(shape[0])


def _equality(op: Op) -> Any:
    """Something that is no number at all, such as None, is simply not equal."""
    comparable = (Operand, int, float, complex, list, tuple, np.ndarray, np.generic)
    return lambda x, y: op(x, y) if isinstance(y, comparable) else NotImplemented


METHODS.update(
    {
        "add": arithmetic.add,
        "sub": arithmetic.subtract,
        "mul": arithmetic.multiply,
        "truediv": arithmetic.divide,
        "floordiv": rounding.floordiv,
        "mod": rounding.floormod,
        "pow": powers.power,
        "abs": parts.absolute,
        "neg": arithmetic.negative,
        "matmul": linalg.matmul,
        "lt": comparison.less,
        "le": comparison.less_equal,
        "gt": comparison.greater,
        "ge": comparison.greater_equal,
        "eq": _equality(comparison.equal),
        "ne": _equality(comparison.not_equal),
        "and": comparison.logical_and,
        "or": comparison.logical_or,
        "xor": comparison.logical_xor,
        "invert": comparison.logical_not,
        "getitem": indexing.getitem,
        "stack": joining.stack,
        "len": _len,
        "ref": Reference,
        "repr": _repr,
        # For the tape and the families' rules.
        "conj": arithmetic.CONJ,
        "static_shape": shaping.static_shape,
        "sum_to_shape": shaping.SUM_TO_SHAPE,
        "zeros": creation.zeros,
    }
)
