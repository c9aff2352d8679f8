"""From Python and NumPy values to tensors, and from a call's arguments to an op's inputs and attributes."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import dtypes as dt
from ..errors import ConversionError, InvalidArgumentError, OpError, ResourceExhaustedError
from ..shapes import MAX_RANK
from ._dispatch import Op, Scope, current_scope
from ._tensor import Operand, Tensor, wrap
from .hooks import HOOKS
from .opdef import Array, Constraint, OpDef
from .storage import DeviceStorage, SymbolicStorage

TensorLike: TypeAlias = Any
"""A tensor, a variable, an array, a number, or nested lists of them."""

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_MAX_NESTING = 100
_COMMON_DTYPES = frozenset(t.dtype for t in dt.FLOATS | dt.INDICES)


def convert_to_tensor(
    value: TensorLike, dtype: dt.DTypeLike = None, dtype_hint: dt.DTypeLike = None, name: str | None = None
) -> Tensor:
    """A tensor as it is, a variable's value, or a copy of anything else.

    Python floats become float32 and ints int32; arrays keep their dtype. `dtype_hint` applies where it can.
    """
    if type(value) is Tensor and dtype is None:
        return value
    if type(value) is np.ndarray and dtype is dtype_hint is None and _is_small_batch(value):
        return from_array(value.copy())
    wanted = None if dtype is None else dt.as_dtype(dtype)
    if not isinstance(value, Operand):
        if not holds_tensors(value):
            if wanted is None and dtype_hint is not None:
                try:
                    return convert_to_tensor(value, dtype_hint)
                except ConversionError:
                    pass
            return from_array(to_array(value, wanted))
        value = HOOKS.stack(value)  # Through an op, so that gradients reach the elements.
    if wanted is not None and value.dtype is not wanted:
        raise ConversionError(f"expected {wanted.name}, got a {value.dtype.name} tensor; use tw.cast")
    return value if isinstance(value, Tensor) else value.read_value()


def _is_small_batch(array: Array) -> bool:
    """Whether it needs no check, and is so small that checking would take longer than copying."""
    return array.dtype in _COMMON_DTYPES and array.size <= 2**16 and array.ndim <= MAX_RANK


def is_tensor(x: object) -> bool:
    """Whether it is a tensor or a variable."""
    return isinstance(x, Operand)


def convert_together(*values: TensorLike) -> list[Tensor]:
    """Converts values that should share a dtype, as an op would. Tensors keep theirs, for the op to judge."""
    values = tuple(convert_to_tensor(value) if holds_tensors(value) else value for value in values)
    dtype = _shared_dtype(list(values), dt.ALL)
    return [convert_to_tensor(value, None if isinstance(value, Operand) else dtype) for value in values]


def constant(
    value: TensorLike, dtype: dt.DTypeLike = None, shape: Any = None, name: str | None = None
) -> Tensor:
    """A tensor with a copy of `value`. With `shape`, a scalar is repeated and anything else reshaped.

    Gradients pass through to the tensors and variables in `value`; `stop_gradient` cuts them off.
    """
    if current_scope().link is None:  # Nothing differentiates or traces, so this takes no op.
        if isinstance(value, Operand) and dtype is not None:
            value = convert_to_tensor(value, dtype)
    elif isinstance(value, Operand) or (dtype is None and holds_tensors(value)):
        return _tensor_with_shape(convert_to_tensor(value, dtype), shape)
    elif holds_tensors(value):
        return _tensor_with_shape(HOOKS.stack([constant(item, dtype) for item in value]), shape)
    array = to_array(value, None if dtype is None else dt.as_dtype(dtype))
    if shape is not None:
        array = _with_shape(array, static_ints(shape))
    return from_array(array)


def _tensor_with_shape(tensor: Tensor, shape: Any) -> Tensor:
    if shape is None:
        return HOOKS.identity(tensor)  # A tensor of its own, on the scope's device.
    sizes, count = static_ints(shape), tensor.shape.num_elements()
    if count is not None:
        _check_shape(count, sizes)
    return (
        HOOKS.broadcast_to(HOOKS.reshape(tensor, ()), sizes) if count == 1 else HOOKS.reshape(tensor, sizes)
    )


def _check_shape(count: int, sizes: Any) -> None:
    whole = isinstance(sizes, tuple) and all(type(size) is int and size >= 0 for size in sizes)
    if not whole or len(sizes) > MAX_RANK or count not in (1, math.prod(sizes)):
        raise ConversionError(f"cannot give {count} values the shape {sizes}")


def _with_shape(array: Array, sizes: Any) -> Array:
    _check_shape(array.size, sizes)
    try:
        return np.full(sizes, array.reshape(())) if array.size == 1 else array.reshape(sizes)
    except (MemoryError, ValueError) as error:  # The latter for a size beyond the address space.
        raise ResourceExhaustedError(f"out of memory while making a tensor: {error}") from None


def from_array(array: Array) -> Tensor:
    """A tensor that takes over an array, which nothing else may hold."""
    scope = current_scope()
    memory = scope.device._memory
    tensor = wrap(memory.adopt(array), memory)
    return (
        tensor
        if memory.holds_arrays or scope.tracer is not None
        else scope.device._backend.new_constant(tensor)
    )


def to_array(value: TensorLike, dtype: dt.DType | None) -> Array:
    """A new array. A value is never truncated or wrapped to fit `dtype`."""
    try:
        array = np.asarray(value)
        if array.dtype == object and dtype in dt.INEXACT and set(map(type, array.flat)) <= {int, float}:
            array = array.astype(np.float64)  # An int beyond 64 bits, such as a factorial.
        if dt.kind_of(array.dtype) not in _KIND_ORDER:
            raise ValueError("it is not made of numbers of up to 64 bits")
        if array.ndim > MAX_RANK:
            raise ValueError(f"its rank of {array.ndim} is above the limit of {MAX_RANK}")
        target = dtype or _default_dtype(value, array)
        if target.dtype == array.dtype:
            return np.array(array, target.dtype, order="C")
        if array.size and _KIND_ORDER[dt.kind_of(array.dtype)] > _KIND_ORDER[dt.kind_of(target.dtype)]:
            raise ValueError(f"that would lose part of its {array.dtype} values; use tw.cast")
        if target.is_integer and not _fits(array, target):
            raise ValueError(f"it is outside the range {target.min} to {target.max}")
        with np.errstate(all="ignore"):
            return array.astype(target.dtype, order="C")
    except MemoryError as error:
        raise ResourceExhaustedError(f"out of memory while making a tensor: {error}") from None
    except (ValueError, OverflowError) as error:
        what = "a tensor" if dtype is None else dtype.name
        raise ConversionError(f"cannot convert {reprlib.repr(value)} to {what}: {error}") from None


def _default_dtype(value: TensorLike, array: Array) -> dt.DType:
    """As in TensorFlow, the first element of a list decides, where the others are of its kind and fit."""
    for _ in range(array.ndim):
        if isinstance(value, list | tuple | range):
            value = value[0] if len(value) else 0.0
    if (
        isinstance(value, np.ndarray | np.generic | Operand)
        and dt.kind_of(np.dtype(value.dtype)) in _KIND_ORDER
    ):
        first = dt.as_dtype(value.dtype)
        if first.dtype == array.dtype:
            return first
        if _KIND_ORDER[dt.kind_of(first.dtype)] == _KIND_ORDER[dt.kind_of(array.dtype)]:
            return first if not first.is_integer or _fits(array, first) else dt.as_dtype(array.dtype)
    elif hasattr(value, "dtype") or hasattr(value, "__array__"):
        return dt.as_dtype(array.dtype)
    if dt.kind_of(array.dtype) in "bcu":
        return dt.as_dtype(array.dtype)
    if dt.kind_of(array.dtype) == "f":
        return dt.float32
    return dt.int32 if _fits(array, dt.int32) else dt.int64


def _fits(array: Array, dtype: dt.DType) -> bool:
    return not array.size or bool(dtype.min <= int(array.min()) and int(array.max()) <= dtype.max)


def holds_tensors(value: object, depth: int = 0) -> bool:
    if not isinstance(value, list | tuple) or depth > MAX_RANK:
        return False
    kinds = set(map(type, value))
    if any(issubclass(kind, Operand) for kind in kinds):
        return True
    return not kinds <= {float, int} and any(holds_tensors(item, depth + 1) for item in value)


def static(value: Any, depth: int = 0) -> Any:
    """An attribute in plain Python: arrays and tensors become numbers, and lists tuples.

    A tensor of a graph being traced stays as it is. The tracer then feeds its value in when the graph runs.
    """
    if value is None or type(value) is int:
        return value
    if isinstance(value, list | tuple | range):
        if depth > _MAX_NESTING:
            raise InvalidArgumentError(
                f"a shape or setting holds itself, or is nested more than {_MAX_NESTING} deep"
            )
        return tuple([item if type(item) is int else static(item, depth + 1) for item in value])
    if isinstance(value, Operand):
        value = convert_to_tensor(value)
        if is_symbolic(value) or (
            isinstance(value._storage, DeviceStorage) and value._storage.stays_a_tensor
        ):
            return value
        value = value._value()
    if isinstance(value, np.ndarray | np.generic):
        return static(value.tolist())
    return value


def static_ints(value: Any) -> Any:
    """Like `static`, for a shape or another list of ints. A single int is a list of one."""
    result = static(value)
    return (result,) if type(result) is int or (type(result) is Tensor and result._dims == ()) else result


def is_symbolic(tensor: Tensor) -> bool:
    return isinstance(tensor._storage, SymbolicStorage)


def bind(
    scope: Scope, op: Op, values: tuple[Any, ...], keywords: Mapping[str, Any]
) -> tuple[tuple[Tensor, ...], dict[str, Any]]:
    """The slow way into an op: converts what is not yet a tensor, fills in defaults, and explains misfits."""
    definition = op.definition
    try:
        attrs = {**definition.attrs, **keywords}
        values += tuple(attrs.pop(name) for name in list(definition.inputs)[len(values) :] if name in attrs)
        definition.check_attrs(attrs)
        return _convert_inputs(scope, definition, values), attrs
    except OpError as error:
        if scope.tracer is None:
            scope.entry(op).reject(error)
        raise definition._named(error) from None


def _convert_inputs(scope: Scope, definition: OpDef, values: tuple[Any, ...]) -> tuple[Tensor, ...]:
    slots: list[tuple[str, Constraint]] = list(definition.inputs.items())
    if definition.variadic:
        name, constraint = slots.pop()
        slots += [(f"{name[1:]}[{index}]", constraint) for index in range(len(values) - len(slots))]
    if len(slots) != len(values):
        raise InvalidArgumentError(f"takes the inputs {list(definition.inputs)}, but got {len(values)}")
    values = tuple(convert_to_tensor(value) if holds_tensors(value) else value for value in values)
    shared = [value for value, (_, constraint) in zip(values, slots, strict=True) if constraint == "T"]
    dtype = _shared_dtype(shared, definition.dtypes) if shared else None
    tensors = []
    for value, (name, constraint) in zip(values, slots, strict=True):
        allowed = definition.dtypes if constraint == "T" else constraint
        if isinstance(value, Operand):
            tensor = convert_to_tensor(value)
        else:
            tensor = convert_to_tensor(value, dtype if constraint == "T" else _shared_dtype([value], allowed))
        if tensor.dtype not in allowed:
            is_half = tensor.dtype in dt.HALVES and dt.float32 in allowed
            if not (is_half and _computes_with_halves(scope, values)):
                hint = ". Only an XLA device computes with it." if is_half else ""
                raise InvalidArgumentError(
                    f"{name} must be {dt.describe(allowed)}, got {tensor.dtype.name}{hint}"
                )
        if constraint == "T" and dtype is not None and tensor.dtype is not dtype:
            raise InvalidArgumentError(
                f"inputs must have one dtype, got {dtype.name} and, for {name}, {tensor.dtype.name}. "
                "Convert one with tw.cast."
            )
        tensors.append(tensor)
    return tuple(tensors)


def _computes_with_halves(scope: Scope, values: tuple[Any, ...]) -> bool:
    """Whether the op is bound for an XLA device. A trace may later be called on any device of its context."""
    if scope.pinned:
        return scope.device.compiles
    if scope.tracer is not None:
        return scope.context._compiles
    storages = [x._storage for x in values if isinstance(x, Operand)]
    return any(isinstance(storage, DeviceStorage) and storage.device.compiles for storage in storages)


def _shared_dtype(values: list[Any], allowed: frozenset[dt.DType]) -> dt.DType:
    """That of the first tensor, else of the first array, else the widest that the Python values need."""
    for kinds in (Operand, np.ndarray | np.generic):
        for value in values:
            if isinstance(value, kinds):
                return dt.as_dtype(value.dtype)
    arrays = [to_array(value, None) for value in values]
    if not any(array.size for array in arrays) and dt.float32 not in allowed and dt.int32 in allowed:
        return dt.int32  # An empty list of indices.
    return dt.as_dtype(
        max((array.dtype for array in arrays), key=lambda t: (_KIND_ORDER[dt.kind_of(t)], t.itemsize))
    )


HOOKS.bind = bind
HOOKS.constant = constant
HOOKS.convert = convert_to_tensor
