"""Counted copies between devices."""

import math
from collections.abc import Callable

from ....monitoring import catalogue
from ...core._dispatch import current_scope
from ...core._tensor import METHODS, Tensor, wrap
from ...core.conversion import TensorLike, convert_to_tensor, is_symbolic
from ...errors import InternalError, OpError, ResourceExhaustedError
from ...execution.context import context
from ...execution.device import Device
from ...execution.fault_set import poisoned
from ...shapes import is_known
from .backend import Held, Host, held_by, host_of, unstaged


def copy(tensor: TensorLike, device_name: str) -> Tensor:
    """The tensor on that device. It is no op, so no gradient passes it; for that, use `tw.identity` in a scope."""
    return copy_to(convert_to_tensor(tensor), context()._find_device(device_name))


def label_of(tensor: Tensor) -> str:
    return tensor.device.rpartition("device:")[2]


def copy_to(tensor: Tensor, destination: Device) -> Tensor:
    if (held := held_by(tensor)) is not None:
        if held.host is destination:
            return tensor
        tensor = copy_off(held)
    tensor = unstaged(tensor)
    if is_symbolic(tensor) or label_of(tensor) == destination.label:
        return tensor
    if isinstance(destination, Host):
        host = destination
        return counted(
            label_of(tensor), host, lambda: host.own(host.call(host.device.copy_to, tensor), "copy_to")
        )
    array, memory = tensor._value(), destination._memory
    return counted(label_of(tensor), destination, lambda: wrap(memory.adopt(array.copy()), memory))


def copy_off(held: Held) -> Tensor:
    host = held.host

    def ask() -> Tensor:
        result = host.call(host.device.copy_from, held.data)
        if not isinstance(result, Tensor) or host_of(result) is host:
            raise InternalError(f"copy_from of {host.label} must give a tensor of another device")
        return result

    return counted(host.label, host.cpu, ask)


def counted(source: str, destination: Device, make: Callable[[], Tensor]) -> Tensor:
    here = current_scope().context
    labels = source, destination.label
    try:
        strikes = here._faults.strikes("device", [destination.label])
        for strike in strikes:
            strike.before()
        try:
            result = make()
        except MemoryError as error:
            raise ResourceExhaustedError(f"out of memory in a copy to {destination.label}: {error}") from None
    except OpError as error:
        catalogue.DEVICE_COPY_ERRORS.on(here.registry).get_cell(*labels, error.error_code.name).increase_by(1)
        raise
    for strike in strikes if result._source is None else ():
        (result,) = strike.after([result], lambda x: wrap(x._memory.adopt(poisoned(x._value())), x._memory))
    size = math.prod(result.shape) * result.dtype.size if is_known(result._dims) else 0
    copies, copied = here._copy_meters
    copies.get_cell(*labels).increase_by(1)
    copied.get_cell(*labels).increase_by(size)
    return result


METHODS.update(copy=copy_to, copy_off=copy_off)
