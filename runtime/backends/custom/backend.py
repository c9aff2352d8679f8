"""The runtime's side of a custom device."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...core import scopes
from ...core._dispatch import Op, current_scope
from ...core._tensor import METHODS, Operand, Tensor, wrap
from ...core.device_spec import DeviceSpec
from ...core.opdef import Array
from ...errors import InternalError, OpError, UnimplementedError
from ...execution.context import Context
from ...execution.device import Device
from ...execution.executor import check_cancellation
from ...shapes import Dims
from ...variables import Variable
from .calls import OpCall

T = TypeVar("T")


class Host(Device):
    """Its memory account holds the constants that were made in the device's scope, and are not yet copied in."""

    is_custom = True

    def __init__(self, device: Any, spec: DeviceSpec, context: Context) -> None:
        super().__init__(spec, context.registry, context._faults)
        self.device = device
        self.cpu = context.devices[0]

    def call(self, callback: Callable[..., T], *arguments: Any) -> T:
        """A callback's ops run on the CPU unless it says otherwise. No tape sees them, as tapes saw the op itself."""
        scope = current_scope().replace(device=self.cpu, pinned=False, link=None, tracer=None, backward=None)
        try:
            with scopes.using(scope):
                return callback(*arguments)
        except OpError:
            raise
        except Exception as error:
            raise InternalError(f"{callback.__name__} failed on {self.label}: {error!r}") from error

    def own(self, result: Any, callback: str) -> Tensor:
        if not isinstance(result, Tensor) or host_of(result) is not self:
            raise InternalError(f"{callback} of {self.label} must give a tensor from wrap(), got {result!r}")
        return result

    def execute(self, op: Op, call: OpCall) -> Any:
        """Measured like a kernel. The ops that the device runs in turn are measured where they run."""
        scope = current_scope()
        check_cancellation(scope, op.name)
        start = time.perf_counter()
        try:
            for strike in self._faults.strikes("device", [self.label]):
                strike.before()
            outputs = self.call(self.device.execute, call)
            if not isinstance(outputs, Sequence) or not all(isinstance(y, Tensor) for y in outputs):
                raise InternalError(f"execute of {self.label} must give a list of tensors, got {outputs!r}")
            if not op.multiple and len(outputs) != 1:
                raise InternalError(f"execute of {self.label} gave {len(outputs)} tensors for one output")
            return tuple(outputs) if op.multiple else outputs[0]
        except OpError as error:
            self._fail(op, error, None, {})
        finally:
            self._executions.get_cell(op.name, self.label).increase_by(1)
            self._duration.get_cell(op.name, self.label).add(time.perf_counter() - start)

    def hold_variable(self, initial: Tensor, trainable: bool, name: str) -> "Held":
        return Held(
            self, self.call(self.device.make_variable, METHODS["copy"](initial, self), trainable, name)
        )


class Held:
    """The source of a tensor, or the state of a variable, whose data only its device understands."""

    def __init__(self, host: Host, data: Any) -> None:
        self.host, self.data = host, data
        self.stays_a_tensor = host.device.attributes_may_differ

    def array(self) -> Array:
        return METHODS["copy_off"](self)._value()

    def arrays(self) -> list[Array]:
        """The value of each component, for a look that no op needs, and so is no copy to count."""
        host = self.host
        if isinstance(self.data, Variable):
            return [self.data._value()]
        try:
            components = host.call(host.device.unpack_components, self.data)
        except UnimplementedError:
            components = [host.call(host.device.copy_from, self.data)]
        return [x._value() for x in components]

    def final_dims(self, dims: Dims) -> Dims:
        if dims is None:
            raise UnimplementedError(f"this tensor on {self.host.label} has no one rank, and so no shape")
        return dims

    def summary(self) -> str:
        return self.host.call(self.host.device.summarize, self.data)


def held_by(operand: Any) -> Held | None:
    source = operand._source if isinstance(operand, Operand) else None  # type: ignore[attr-defined]
    return source if isinstance(source, Held) else None


def host_of(operand: Any) -> Host | None:
    held = held_by(operand)
    return held.host if held else None


def is_staged(tensor: Tensor) -> bool:
    """Whether it is a constant that was made in a custom device's scope."""
    return tensor._source is None and ":CPU:" not in tensor.device


def unstaged(tensor: Tensor) -> Tensor:
    return wrap(tensor._value(), current_scope().context.devices[0]._memory) if is_staged(tensor) else tensor
