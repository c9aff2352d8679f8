"""Where an op runs when its operands are not all arrays on the scope's device."""

import logging
from typing import Any

from .. import dtypes as dt
from ..core._dispatch import Op, Scope
from ..core._tensor import Tensor
from ..core.attributes import operands_in
from ..core.hooks import HOOKS
from ..errors import InvalidArgumentError, OpError
from .backend import CompilingBackend
from .copies import copy_to, device_of, is_staged, label_of
from .device import Device

_log = logging.getLogger("tapewatch")
_warned: set[tuple[str, str, str]] = set()


def route(scope: Scope, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Any:
    target = scope.device
    if scope.context._compiles:
        # An earlier function's failure is raised here, outside the `try`, so that it is not counted as this op's.
        for each in scope.context.devices:
            if isinstance(each._backend, CompilingBackend):
                each._backend.synchronize(wait=False)
    try:
        target = _choose(scope, op, inputs, attrs)
        backend = target._backend
        if isinstance(backend, CompilingBackend) and not backend.accepts(op, inputs, attrs):
            target = scope.context.devices[0]
        inputs = tuple([_input_for(scope, op, index, x, target) for index, x in enumerate(inputs)])
    except OpError as error:
        target._entry(op).reject(error)
    return target._entry(op).execute(scope, inputs, attrs)


def holder_of(scope: Scope, operand: Any) -> Device | None:
    """Like `device_of`. All contexts share an XLA device's memory, and each measures its own ops there."""
    device = device_of(operand)
    return scope.context._find_device(device.label) if device is not None and device.compiles else device


def _choose(scope: Scope, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Device:
    """In TensorFlow's order: a device that insists, the first variable's, the scope's, that of the inputs."""
    found = [device for x in (*inputs, *operands_in(attrs)) if (device := holder_of(scope, x))]
    holders = {device for device in found if not device.compiles}  # Tensors leave an XLA device by a copy.
    if len(holders) > 1:
        labels = sorted(device.label for device in holders)
        raise InvalidArgumentError(f"its inputs are on two custom devices, {' and '.join(labels[:2])}")
    holder = holders.pop() if holders else next(iter(found), None)
    if holder is not None and holder._backend.insists_on(op, inputs, attrs):
        return holder
    if (variable := op.variable(attrs)) is not None:
        # One from another context runs on the first CPU, if this context has no device of that name.
        named = [each for each in scope.context.devices if each.name == variable._memory.device]
        return holder_of(scope, variable) or (named or scope.context.devices)[0]
    return scope.device if scope.pinned or holder is None else holder


def _input_for(scope: Scope, op: Op, index: int, tensor: Tensor, target: Device) -> Tensor:
    """An input as the target is to get it: copied there, if the device policy allows."""
    # A graph's constants lie where it was traced, which its caller cannot help.
    if is_staged(tensor) or (scope.cursor is not None and scope.cursor.site is not None):
        return copy_to(tensor, target)
    if target.is_custom and not target.compiles:
        return tensor  # Such a device decides for itself what to do with tensors from elsewhere.
    source, policy = label_of(tensor), scope.context.device_policy
    # Identity is how a program asks for a copy, and a custom device's tensor is of no use here without one.
    if source and source != target.label and op.name != "Identity" and device_of(tensor) is None:
        if policy == "explicit" or (policy == "silent_for_int32" and tensor.dtype is not dt.int32):
            raise InvalidArgumentError(
                f"it runs on {target.label}, but input {index} is on {source} and the device policy is {policy!r}. "
                f"Copy it with tw.identity inside tw.device({target.label!r})."
            )
        if policy == "warn" and (op.name, source, target.label) not in _warned:
            _warned.add((op.name, source, target.label))
            _log.warning(
                "%s runs on %s, so its input %d is copied from %s.", op.name, target.label, index, source
            )
    return copy_to(tensor, target)


HOOKS.route = route
