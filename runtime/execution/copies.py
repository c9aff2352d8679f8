"""Counted copies between devices."""

import math
from collections.abc import Callable
from typing import Any

from ...monitoring import catalogue
from ..core._dispatch import current_scope
from ..core._tensor import Operand, Tensor, wrap
from ..core.conversion import TensorLike, convert_to_tensor, is_symbolic
from ..core.storage import DeviceStorage
from ..errors import OpError, ResourceExhaustedError
from ..shapes import is_known
from .context import context
from .device import Device
from .fault_set import poisoned


def copy(tensor: TensorLike, device_name: str) -> Tensor:
    """The tensor on that device. It is no op, so no gradient passes it; for that, use `tw.identity` in a scope."""
    return copy_to(convert_to_tensor(tensor), context()._find_device(device_name))


def label_of(tensor: Tensor) -> str:
    return tensor.device.rpartition("device:")[2]


def device_of(operand: Any) -> Device | None:
    """The device that holds a tensor or variable in a storage of its own, if one does."""
    storage = operand._storage if isinstance(operand, Operand) else None
    return storage.device if isinstance(storage, DeviceStorage) else None


def is_staged(tensor: Tensor) -> bool:
    """Whether it is a constant that was made in a custom device's scope, and is still an array in host memory."""
    return tensor._storage is None and not tensor._memory.holds_arrays


def unstaged(tensor: Tensor) -> Tensor:
    return wrap(tensor._value(), context().devices[0]._memory) if is_staged(tensor) else tensor


def copy_to(tensor: Tensor, destination: Device) -> Tensor:
    if isinstance(storage := tensor._storage, DeviceStorage):
        if storage.device is destination or (
            destination.compiles and storage.device.label == destination.label
        ):
            return tensor
        tensor = storage.copy_out()
    tensor = unstaged(tensor)
    if is_symbolic(tensor) or label_of(tensor) == destination.label:
        return tensor
    return counted(
        label_of(tensor), destination, lambda: destination._backend.copy_in(tensor, destination._memory)
    )


def counted(source: str, destination: Device, make: Callable[[], Tensor]) -> Tensor:
    """Makes a copy, with its metrics and faults."""
    here = current_scope().context
    labels = source, destination.label
    try:
        injections = here._faults.choose("device", [destination.label])
        for injection in injections:
            injection.before()
        try:
            result = make()
        except MemoryError as error:
            raise ResourceExhaustedError(f"out of memory in a copy to {destination.label}: {error}") from None
    except OpError as error:
        catalogue.DEVICE_COPY_ERRORS.on(here.registry).get_cell(*labels, error.error_code.name).increase_by(1)
        raise
    if result._storage is None:
        for injection in injections:
            (result,) = injection.after([result], _poisoned_tensor)
    size = math.prod(result.shape) * result.dtype.size if is_known(result._dims) else 0
    copies, copied = here._copy_meters
    copies.get_cell(*labels).increase_by(1)
    copied.get_cell(*labels).increase_by(size)
    return result


def _poisoned_tensor(tensor: Tensor) -> Tensor:
    return wrap(tensor._memory.adopt(poisoned(tensor._value())), tensor._memory)
