"""What Python's operators mean on tensors and variables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core._dispatch import Op
from ..core._tensor import Operand, Tensor
from ..core.hooks import HOOKS
from ..core.storage import DeviceStorage, SymbolicStorage
from ..errors import OpError
from . import checks, creation, joining, shaping, state
from .algebra import linalg
from .elementwise import arithmetic, comparison, components, powers, rounding
from .lookup import indexing, slice_gradients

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
        if isinstance(operand._storage, DeviceStorage):
            return operand._storage.summary()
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
    if isinstance(tensor._storage, SymbolicStorage):
        return f"Tensor({tensor._storage.name!r}, shape={tensor.shape}, dtype={tensor.dtype.name})"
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


HOOKS.add = arithmetic.add
HOOKS.subtract = arithmetic.subtract
HOOKS.multiply = arithmetic.multiply
HOOKS.divide = arithmetic.divide
HOOKS.floordiv = rounding.floordiv
HOOKS.mod = rounding.floormod
HOOKS.power = powers.power
HOOKS.absolute = components.absolute
HOOKS.negative = arithmetic.negative
HOOKS.matmul = linalg.matmul
HOOKS.less = comparison.less
HOOKS.less_equal = comparison.less_equal
HOOKS.greater = comparison.greater
HOOKS.greater_equal = comparison.greater_equal
HOOKS.equal = _equality(comparison.equal)
HOOKS.not_equal = _equality(comparison.not_equal)
HOOKS.logical_and = comparison.logical_and
HOOKS.logical_or = comparison.logical_or
HOOKS.logical_xor = comparison.logical_xor
HOOKS.logical_not = comparison.logical_not
HOOKS.getitem = indexing.getitem
HOOKS.stack = joining.stack
HOOKS.length = _len
HOOKS.reference = Reference
HOOKS.represent = _repr
HOOKS.add_slices = slice_gradients.add_slices
HOOKS.nest_slices = slice_gradients.nest_slices
HOOKS.cast = arithmetic.cast
HOOKS.ensure_shape = checks.ensure_shape
HOOKS.conj = arithmetic.CONJ
HOOKS.static_shape = shaping.static_shape
HOOKS.sum_to_shape = shaping.SUM_TO_SHAPE
HOOKS.zeros = creation.zeros
HOOKS.read_variable = state.READ
HOOKS.identity = shaping.identity
HOOKS.reshape = shaping.reshape
HOOKS.broadcast_to = shaping.broadcast_to
