"""Variables."""

import functools
import os
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self, cast

import numpy as np

from . import dtypes as dt
from .core._dispatch import Op, current_scope
from .core._tensor import Mark, Operand, Tensor, wrap
from .core.conversion import TensorLike, convert_to_tensor
from .core.hooks import HOOKS
from .core.opdef import Array
from .core.storage import Storage, VariableStorage
from .errors import UnimplementedError
from .execution.context import device, init_scope
from .execution.copies import copy_to
from .execution.device import Device
from .execution.layer_samples import note_variable
from .ops import state
from .ops.lookup.coordinates import SCATTER_UPDATE
from .ops.lookup.indexing import getitem
from .ops.lookup.ranges import arange
from .ops.operators import value_text
from .ops.shaping import broadcast_to, reshape, size, static_shape
from .shapes import as_dims

_slices: "weakref.WeakKeyDictionary[Mark, Any]" = weakref.WeakKeyDictionary()
"""For each tensor that is a slice of a variable, the variable and the index."""


def _refused(symbol: str, remedy: str) -> Callable[[Any, Any], Any]:
    def refuse(variable: Any, other: Any) -> Any:
        raise TypeError(
            f"`variable {symbol}= x` would replace the variable with a tensor; use variable.{remedy}"
        )

    return refuse


class Variable(Operand):
    """A tensor that can be assigned to. Its dtype and shape are fixed.

    A value that was read from it never changes: it is updated in place only when nothing else holds its buffer.
    """

    _storage: Storage | None = None  # On a custom device, what stands in place of `_array`.
    _is_optimizer_state = False
    _frozen = False  # Whether it is only its layer that keeps it from being trained.

    def __init__(
        self,
        initial_value: TensorLike,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: dt.DTypeLike = None,
        shape: Any = None,
    ) -> None:
        scope = current_scope()
        if callable(initial_value):
            # On the CPU, so that every component of a parallel variable starts with the same random numbers.
            with init_scope(), device(None) if scope.device.is_custom else nullcontext():
                initial_value = initial_value()
        if isinstance(initial_value, Variable) and initial_value._storage is None:
            initial_value = initial_value._value()
        tensor = convert_to_tensor(initial_value, dtype)
        if scope.tracer is not None:
            tensor = scope.tracer.initial_value(tensor)
        if shape is not None and as_dims(shape) != tensor._dims:
            raise UnimplementedError(
                f"a variable keeps the shape of its first value, {tensor.shape}, so it cannot be given {shape}"
            )
        self._memory = scope.device._memory
        self.name = name or "Variable"
        self.trainable = trainable is None or bool(trainable)
        tensor = copy_to(tensor, scope.device)
        if scope.device.is_custom:
            self._storage = scope.device._backend.new_variable(tensor, self.trainable, self.name)
        else:
            self._array = self._memory.adopt(np.asarray(tensor._value(), order="C"))
        super().__init__(tensor.dtype, self._array.shape if self._storage is None else tensor._dims)
        note_variable(self)

    @functools.cached_property
    def _array(self) -> Array:
        """Only reached for a variable that has none."""
        raise UnimplementedError(f"variable {self.name!r} is on {self.device}, where only ops can reach it")

    @functools.cached_property
    def _lineage(self) -> bytes:
        """Shared by a variable and its copies, in other processes too."""
        return os.urandom(16)

    @property
    def device(self) -> str:
        return self._memory.device

    def read_value(self) -> Tensor:
        return state.READ(variable=self)

    def value(self) -> Tensor:
        return self.read_value()

    # The variable itself is returned, which takes no read. So `read_value` has nothing to save.
    def assign(self, value: TensorLike, *, name: str | None = None, read_value: bool = True) -> Self:
        return self._write(state.ASSIGN, value, name)

    def assign_add(self, delta: TensorLike, *, name: str | None = None, read_value: bool = True) -> Self:
        return self._write(state.ASSIGN_ADD, delta, name)

    def assign_sub(self, delta: TensorLike, *, name: str | None = None, read_value: bool = True) -> Self:
        return self._write(state.ASSIGN_SUB, delta, name)

    def scatter_nd_update(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Self:
        return self.assign(SCATTER_UPDATE(self, indices, updates), name=name)

    def _write(self, op: Op, value: TensorLike, name: str | None) -> Self:
        op(convert_to_tensor(value, dtype_hint=self.dtype), variable=self, name=name)
        return self

    def __getitem__(self, index: Any) -> Tensor:
        """A tensor whose `assign` writes to that part of this variable."""
        part = getitem(self, index)
        _slices[part._mark()] = self, index
        return part

    def _value(self) -> Array:
        """The value once the ops queued before now have run. Looking at it is no op, and is not counted."""
        scope = current_scope()
        if scope.tracer is None and isinstance(self._storage, VariableStorage):
            return self._storage.array()
        if scope.tracer is not None or self._storage is not None:
            return self.read_value()._value()  # While tracing, this explains why no value is to be had.
        if scope.executor is not None:
            scope.executor.wait()
        return self._array

    def _kept(self) -> Array | Tensor:
        """The value, for `_put`. Holding it keeps it from being updated in place."""
        if self._storage is None:
            return self._array
        if isinstance(self._storage, VariableStorage):
            return self._storage.read()
        with device(self.device):
            return self.read_value()

    def _put(self, value: Array | Tensor) -> None:
        """Sets the value without an op, which could fail. Only on a custom device is there no other way."""
        if self._storage is None:
            self._array = cast(Array, value)
        elif isinstance(self._storage, VariableStorage):
            self._storage.write(value)
        else:
            with device(self.device):
                self.assign(value)

    def _as_tensor(self) -> Tensor:
        """The value, with no op where the device allows."""
        kept = self._kept()
        return kept if isinstance(kept, Tensor) else wrap(kept, self._memory)

    def _move_to(self, target: Device) -> None:
        """Takes the variable to an XLA device. It stays the same object, so traces and optimizers follow it."""
        if self.device != target.name:
            value = copy_to(self._as_tensor(), target)
            storage = target._backend.new_variable(value, self.trainable, self.name)
            self._storage, self._memory = storage, target._memory
            vars(self).pop("_array", None)

    __iadd__ = _refused("+", "assign_add(x)")
    __isub__ = _refused("-", "assign_sub(x)")
    __imul__ = _refused("*", "assign(variable * x)")
    __itruediv__ = _refused("/", "assign(variable / x)")
    __ipow__ = _refused("**", "assign(variable ** x)")

    def __reduce__(self) -> tuple[Any, ...]:
        value = np.array(self) if self._storage is None else self._kept()
        state = {name: x for name, x in vars(self).items() if name not in ("_array", "_storage", "_memory")}
        return _copied, (type(self), value, self.trainable, self.device), {**state, "_lineage": self._lineage}

    def __repr__(self) -> str:
        with init_scope():
            return f"Variable({value_text(self)}, shape={self.shape}, dtype={self.dtype.name}, name={self.name!r})"


def _assign_to_slice(part: Tensor, value: TensorLike, name: str | None = None) -> Variable:
    variable, index = _slices[part._mark()]
    whole = variable.read_value()
    # Indexing the elements' own positions finds their places, whatever kind of index it is.
    places = reshape(arange(size(whole, dt.int64)), variable.shape)[index]
    updates = broadcast_to(convert_to_tensor(value, variable.dtype), static_shape(places))
    written = SCATTER_UPDATE(reshape(whole, (-1,)), places[..., None], updates)
    return variable.assign(reshape(written, variable.shape), name=name)


def _slice_assigner(part: Tensor) -> Callable[..., Variable]:
    if part._mark() not in _slices:
        raise AttributeError("a tensor is immutable; only a variable or a slice of one, v[i], has assign")
    return functools.partial(_assign_to_slice, part)


HOOKS.slice_assigner = _slice_assigner


def _copied(kind: type[Variable], value: TensorLike, trainable: bool, device_name: str) -> Variable:
    """On the original's device if this context has it, unless `tw.device` asks for another. Pickles name this."""
    scope, variable = current_scope(), kind.__new__(kind)
    stays = not scope.pinned and any(each.name == device_name for each in scope.context.devices)
    with device(device_name) if stays else nullcontext():
        Variable.__init__(variable, value, trainable)
    return variable
