"""Where an op runs when its operands are not all on the current device, or that is a custom one."""

import logging
from typing import Any

from ... import dtypes as dt
from ...core._dispatch import Op, Scope, execute, first_variable
from ...core._tensor import METHODS, Tensor
from ...core.sites import Site
from ...errors import InvalidArgumentError, OpError
from ...execution.device import Device
from .backend import Host, host_of, is_staged, unstaged
from .calls import OpCall
from .copies import copy_to, label_of

_log = logging.getLogger("tapewatch")
_warned: set[tuple[str, str, str]] = set()


def route(scope: Scope, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Any:
    call = OpCall(op.name, inputs, attrs, in_scope=False)
    target = scope.device
    try:
        target = _choose(scope, call)
        if isinstance(target, Host):
            # What the scope's own code or a traced function supplies is put on the device. The rest is its to judge.
            inputs = tuple(copy_to(x, target) if _in_graph(scope) or is_staged(x) else x for x in inputs)
        else:
            inputs = tuple(_brought(scope, op, index, x, target) for index, x in enumerate(inputs))
    except OpError as error:
        scope.replace(device=target).entry(op).reject(error)
    if isinstance(target, Host):
        return target.execute(op, OpCall(op.name, inputs, attrs, in_scope=scope.device is target))
    return execute(scope.replace(device=target), op, inputs, attrs)


def _in_graph(scope: Scope) -> bool:
    return scope.backward is not None and isinstance(scope.backward[0], Site)


def _choose(scope: Scope, call: OpCall) -> Device:
    """In TensorFlow's order: a device that insists, the first variable's, the scope's, that of the inputs."""
    hosts = {host_of(x) for x in call.operands()} - {None}
    if len(hosts) > 1:
        labels = sorted(host.label for host in hosts if host)
        raise InvalidArgumentError(f"its inputs are on two custom devices, {' and '.join(labels[:2])}")
    host = hosts.pop() if hosts else None
    if host is not None and host.call(host.device.shall_pin, call):
        return host
    if (variable := first_variable(call.attrs)) is not None:
        # One from another context runs on the first CPU, if this context has no device of that name.
        named = [each for each in scope.context.devices if each.name == variable.device]
        return host_of(variable) or (named or scope.context.devices)[0]
    return scope.device if scope.pinned or host is None else host


def _brought(scope: Scope, op: Op, index: int, tensor: Tensor, target: Device) -> Tensor:
    if is_staged(tensor):
        return copy_to(unstaged(tensor), target)
    # A graph's constants lie where it was traced, which its caller cannot help.
    source, policy = label_of(tensor), "silent" if _in_graph(scope) else scope.context.device_policy
    # Identity is how a program asks for a copy, and a custom device's tensor is of no use here without one.
    if source and source != target.label and op.name != "Identity" and host_of(tensor) is None:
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


METHODS["route"] = route
