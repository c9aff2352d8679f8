"""The backend that stands between the runtime and a user's `CustomDevice`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...core import scopes
from ...core._dispatch import Op, current_scope
from ...core._tensor import Memory, Tensor, wrap
from ...core.opdef import Array, Kernel
from ...core.registry import find_kernel, has_kernel
from ...core.storage import DeviceStorage
from ...errors import InternalError, OpError, UnimplementedError
from ...execution.backend import Backend
from ...execution.context import Context
from ...execution.copies import copy_to, counted, device_of
from ...execution.device import Device
from ...shapes import Dims
from ...variables import Variable
from .calls import OpCall

T = TypeVar("T")


class CustomBackend(Backend):
    holds_arrays = False
    device: Device

    def __init__(self, custom: Any, context: Context) -> None:
        self.custom = custom
        self.cpu = context.devices[0]

    def find_kernel(self, op: Op, device_type: str) -> Kernel:
        return functools.partial(self._run, op)

    def delegates(self, op: Op, device_type: str) -> bool:
        return not has_kernel(op.name, device_type)

    def copy_in(self, tensor: Tensor, memory: Memory) -> Tensor:
        return self.own(self.call(self.custom.copy_to, tensor), "copy_to")

    def new_variable(self, initial: Tensor, trainable: bool, name: str) -> DeviceStorage:
        return CustomStorage(self, self.call(self.custom.make_variable, initial, trainable, name))

    def insists_on(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> bool:
        return self.call(self.custom.shall_pin, OpCall(op.name, inputs, attrs, in_scope=False))

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        """Calls the user's method. Its ops run on the CPU, unseen by tapes, which have seen the op that it serves."""
        scope = current_scope()
        layer = scope.context._samples.top.follow(scope.position())
        scope = scope.replace(device=self.cpu, pinned=False, link=None, tracer=None, cursor=None, layer=layer)
        try:
            with scopes.using(scope):
                return method(*arguments)
        except OpError:
            raise
        except Exception as error:
            raise InternalError(f"{method.__name__} failed on {self.device.label}: {error!r}") from error

    def own(self, result: Any, method: str) -> Tensor:
        """The result of one of the user's methods, which has to be a tensor of this device."""
        if not isinstance(result, Tensor) or device_of(result) is not self.device:
            raise InternalError(
                f"{method} of {self.device.label} must give a tensor from wrap(), got {result!r}"
            )
        return result

    def _run(self, op: Op, /, *inputs: Tensor, **attrs: Any) -> Any:
        device = self.device
        if has_kernel(op.name, device.device_type):
            outputs: Any = self._run_registered(op, inputs, attrs)
        else:
            in_scope = current_scope().device is device
            outputs = self.call(self.custom.execute, OpCall(op.name, inputs, attrs, in_scope))
        if not isinstance(outputs, Sequence) or not all(isinstance(y, Tensor) for y in outputs):
            raise InternalError(f"execute of {device.label} must give a list of tensors, got {outputs!r}")
        if not op.multiple and len(outputs) != 1:
            raise InternalError(f"execute of {device.label} gave {len(outputs)} tensors for one output")
        return tuple(outputs) if op.multiple else outputs[0]

    def _run_registered(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> list[Tensor]:
        """A registered kernel takes and gives arrays, so its operands are copied off the device and back."""
        result = find_kernel(op.name, self.device.device_type)(*[x._value() for x in inputs], **attrs)
        memory = self.cpu._memory
        outputs = [wrap(memory.adopt(array), memory) for array in (result if op.multiple else [result])]
        return [copy_to(y, self.device) for y in outputs]


class CustomStorage(DeviceStorage):
    def __init__(self, backend: CustomBackend, data: Any) -> None:
        super().__init__(backend.device, data)
        self._backend = backend
        self.stays_a_tensor = backend.custom.attributes_may_differ

    def copy_out(self) -> Tensor:
        backend, label = self._backend, self.device.label

        def copy() -> Tensor:
            result = backend.call(backend.custom.copy_from, self.data)
            if not isinstance(result, Tensor) or device_of(result) is self.device:
                raise InternalError(f"copy_from of {label} must give a tensor of another device")
            return result

        return counted(label, backend.cpu, copy)

    def arrays(self) -> list[Array]:
        backend = self._backend
        if isinstance(self.data, Variable):
            return [self.data._value()]
        try:
            components = backend.call(backend.custom.unpack_components, self.data)
        except UnimplementedError:
            components = [backend.call(backend.custom.copy_from, self.data)]
        return [x._value() for x in components]

    def final_dims(self, dims: Dims) -> Dims:
        if dims is None:
            raise UnimplementedError(f"this tensor on {self.device.label} has no one rank, and so no shape")
        return dims

    def summary(self) -> str:
        return self._backend.call(self._backend.custom.summarize, self.data)
