"""Tensors and variables in an XLA device's memory."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core._dispatch import current_scope
from ...core._tensor import Tensor, deferred, wrap
from ...core.opdef import Array
from ...core.storage import DeviceStorage, VariableStorage
from ...execution.copies import copy_to, counted
from ...execution.device import Device
from ...shapes import TensorSpec
from . import client
from .stream import Execution, Stream


class Buffer(DeviceStorage):
    """`data` is a JAX array. `execution` is the one that makes it, which may not have finished."""

    def __init__(
        self, device: Device, stream: Stream, size: int, data: Any = None, execution: Execution | None = None
    ) -> None:
        self.device, self.data, self.stream, self.execution = device, data, stream, execution
        self._lease = device._memory.lease(size)

    def arrays(self) -> list[Array]:
        self.stream.check(self.execution)
        return [np.array(self.data, order="C")]

    def copy_out(self) -> Tensor:
        cpu = current_scope().context.devices[0]
        self.stream.check(self.execution)  # Here, since that failure is not the copy's.
        return counted(self.device.label, cpu, lambda: host_tensor(self.arrays()[0]))


class VariableBuffer(VariableStorage):
    """`data` is given to XLA to overwrite, unless a tensor that was read from the variable still has it."""

    def __init__(self, device: Device, stream: Stream, initial: Tensor) -> None:
        self.device, self.stream, self.spec = device, stream, initial._spec
        self._sharer: Callable[[], Buffer | None] = lambda: None
        self.write(initial)
        self._lease = device._memory.lease(self.data.nbytes)

    def write(self, value: Tensor | Array) -> None:
        tensor = value if isinstance(value, Tensor) else host_tensor(value)
        buffer = buffer_of(copy_to(tensor, self.device))
        self.stream.check(buffer.execution)
        # A tensor that was here already may go into other variables too, and only one can donate its buffer.
        data = client.put(buffer.data, self.stream.device) if buffer is tensor._storage else buffer.data
        with self.stream.lock:
            self.data = data

    def _sharing(self) -> Buffer | None:
        buffer = self._sharer()
        return buffer if buffer is not None and buffer.data is self.data else None

    def read(self) -> Tensor:
        with self.stream.lock:
            buffer = self._sharing() or Buffer(self.device, self.stream, 0, self.data)
            self._sharer = weakref.ref(buffer)
        return tensor_of(buffer, self.spec)

    def donation(self) -> Any:
        return self.data if self._sharing() is None else client.put(self.data, self.stream.device)

    def arrays(self) -> list[Array]:
        return buffer_of(self.read()).arrays()

    def copy_out(self) -> Tensor:
        self.stream.synchronize()  # So that nobody saves weights in the belief that a failed step has moved them.
        return buffer_of(self.read()).copy_out()


def tensor_of(buffer: Buffer, spec: TensorSpec) -> Tensor:
    return deferred(buffer, spec, buffer.device._memory)


def buffer_of(tensor: Tensor) -> Buffer:
    if not isinstance(tensor._storage, Buffer):
        tensor._value()  # Explains that it belongs to a trace.
    assert isinstance(tensor._storage, Buffer)
    return tensor._storage


def host_tensor(array: Array) -> Tensor:
    memory = current_scope().context.devices[0]._memory
    return wrap(memory.adopt(array), memory)
