"""Devices that users write."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

from ... import dtypes as dt
from ...core import attributes as attr
from ...core import scopes
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor, alias, deferred
from ...core.conversion import TensorLike, convert_to_tensor
from ...core.device_spec import DeviceSpec, short_name
from ...errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from ...execution.context import context
from ...execution.copies import copy_to, device_of, unstaged
from ...graph.node import structural
from ...ops.creation import zeros
from ...ops.operators import value_text
from ...shapes import TensorSpec, widest
from ...variables import Variable
from .backend import CustomBackend, CustomStorage
from .calls import OpCall

_REQUIRED_METHODS = ("copy_to", "copy_from", "execute")


class CustomDevice(scopes.Block):
    """Subclass it, write `copy_to`, `copy_from` and `execute`, and `register` it. `with device:` is its scope.

    A tensor on the device is any data of yours, passed through `wrap`. Inside your methods, ops run on the CPU.

    `examples/logging_device.py` is a whole one. Tapes and traced functions work with it as they are, since they
    see each op before the device does.

    - `copy_to(tensor)`: Gives `self.wrap(data, spec)` for an ordinary tensor.
    - `copy_from(data)`: Gives an ordinary tensor.
    - `execute(call)`: Gives the op's outputs. `call` has `type`, `inputs` and `attrs`;
      `call.map(self.unwrap).run()` runs it on the CPU.
    - `pack_components`, `unpack_components`, `component_count` (optional): Serve `pack` and `unpack`, which are
      otherwise UNIMPLEMENTED.
    - `make_variable`, `shall_pin`, `summarize`, `close` (optional): A variable's data, placement, the repr, and
      clean-up.

    Constants made in the device's scope, and every tensor that a traced function hands it, pass through
    `copy_to`. Other inputs reach `execute` as they are. An op is counted on the custom device, and the ops that
    the device runs for it are counted where they run, so a sum over devices has both.

    A checkpoint, and a `Trainer` that takes back a failed step, reach the device's variables through its read and
    assignment ops. A parallel variable is saved as one value, so its components must be equal.

    A kernel from `tw.register_kernel(name, kernel, device_type)` runs in place of `execute` on devices of that
    type. It takes and gives arrays, so its operands are copied off the device and back.

    Registration needs a type other than `CPU`, and a full name that is not in use unless `replace=True`. If it
    fails, `close` is still called.
    """

    attributes_may_differ = False
    """If so, a tensor of this device that is given as a shape or an axis reaches `execute` as a tensor."""

    _backend: CustomBackend | None = None

    def __init__(self, name: str) -> None:
        """`name` is whole, as in `/job:localhost/replica:0/task:0/device:CUSTOM:0`."""
        self.name = name

    def copy_to(self, tensor: Tensor) -> Tensor:
        """An ordinary tensor, as one of this device."""
        raise NotImplementedError

    def copy_from(self, data: Any) -> Tensor:
        """The data of one of this device's tensors, as an ordinary tensor."""
        raise NotImplementedError

    def execute(self, call: OpCall) -> Sequence[Tensor]:
        """The op's outputs. Its operands may be on this device or elsewhere."""
        raise NotImplementedError

    def pack_components(self, tensors: Sequence[Tensor]) -> Tensor:
        """What `pack` does."""
        raise UnimplementedError(f"{self.name} cannot pack tensors")

    def unpack_components(self, data: Any) -> Sequence[Tensor]:
        """What `unpack` does, and the gradient of `pack`."""
        raise UnimplementedError(f"{self.name} cannot unpack tensors")

    def component_count(self) -> int:
        """How many tensors `unpack` gives, which a trace must know beforehand."""
        raise UnimplementedError(f"{self.name} cannot unpack tensors")

    def make_variable(self, initial: Tensor, trainable: bool, name: str) -> Any:
        """The data of a new variable, from a tensor of this device. By default, an ordinary variable."""
        return Variable(self.copy_from(self.unwrap(initial)), trainable, name=name)

    def shall_pin(self, call: OpCall) -> bool:
        """Whether an op with an operand on this device must run here, whatever else asks for it."""
        return False

    def summarize(self, data: Any) -> str:
        """The value, for a repr."""
        return value_text(data if isinstance(data, Variable) else self.copy_from(data))

    def close(self) -> None:
        """Called once, when the device is unregistered or its registration fails."""

    def wrap(self, data: Any, spec: TensorSpec) -> Tensor:
        backend = self._registered()
        return deferred(CustomStorage(backend, data), spec, backend.device._memory)

    def holds(self, operand: Any) -> bool:
        return self._backend is not None and device_of(operand) is self._backend.device

    def unwrap(self, operand: Any) -> Any:
        """The data of one of this device's tensors or variables. Anything else comes back as it is."""
        return operand._storage.data if self.holds(operand) else operand

    def pack(self, tensors: Sequence[TensorLike]) -> Tensor:
        """One tensor of this device from several ordinary ones. Gradients pass through it."""
        return PACK(*[convert_to_tensor(x) for x in tensors], device=self)

    def unpack(self, tensor: TensorLike) -> list[Tensor]:
        with self:
            return list(UNPACK(convert_to_tensor(tensor), device=self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self._backend is not None:
            raise TypeError(
                f"a {type(self).__name__} cannot be pickled while it is registered; make a new one after loading"
            )
        return super().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A registered device is its own copy, since its name is taken and tensors belong to it."""
        if self._backend is not None:
            return self
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _changes(self) -> dict[str, Any]:
        return {"device": self._registered().device, "pinned": True}

    def _registered(self) -> CustomBackend:
        if self._backend is None:
            raise FailedPreconditionError(f"{self.name} is not registered; pass it to tw.devices.register")
        return self._backend


def register(device: CustomDevice, *, replace: bool = False) -> None:
    """Adds a device to the current context. `replace` first unregisters a custom device of the same name."""
    if not isinstance(device, CustomDevice):
        raise FailedPreconditionError(
            f"a device must be an instance of a subclass of CustomDevice, got {device!r}"
        )
    if device._backend is not None:
        raise AlreadyExistsError(f"{device.name} is already registered")
    here = context()
    try:
        if missing := [m for m in _REQUIRED_METHODS if getattr(type(device), m) is getattr(CustomDevice, m)]:
            raise FailedPreconditionError(f"the device {type(device).__name__} lacks: {', '.join(missing)}")
        spec = DeviceSpec.from_string(getattr(device, "name", ""))
        if None in dataclasses.astuple(spec):
            raise InvalidArgumentError(
                f"a device's name needs every part, as in /job:localhost/replica:0/task:0/device:CUSTOM:0, got '{spec}'"
            )
        taken = [each._backend for each in here.devices if each.label == short_name(device.name)]
        if replace and taken and isinstance(taken[0], CustomBackend):
            unregister(taken[0].custom)
        elif taken or spec.device_type == "CPU":
            remedy = "" if spec.device_type == "CPU" else "; pass replace=True to replace that device"
            raise AlreadyExistsError(f"the name {short_name(device.name)} is taken{remedy}")
    except Exception:
        device.close()
        raise
    device._backend = backend = CustomBackend(device, here)
    backend.device = here._add_device(spec, backend)


def unregister(device: CustomDevice) -> None:
    here, registered = context(), device._registered().device
    if registered not in here.devices:
        raise FailedPreconditionError(f"{device.name} belongs to another context")
    here.devices = tuple(each for each in here.devices if each is not registered)
    device._backend = None
    device.close()


def _pack(*tensors: Tensor, device: CustomDevice) -> Tensor:
    backend = device._registered()
    return backend.own(
        backend.call(device.pack_components, [unstaged(x) for x in tensors]), "pack_components"
    )


def _unpack(tensor: Tensor, device: CustomDevice) -> tuple[Tensor, ...]:
    backend = device._registered()
    components = backend.call(device.unpack_components, device.unwrap(copy_to(tensor, backend.device)))
    # New tensors, so that a tape tells them from those that were packed.
    return tuple(alias(x) for x in components)


def _pack_gradients(op: Record, *gradients: Tensor | None) -> Tensor:
    filled = [zeros(op.output_shape(at), op.dtype()) if g is None else g for at, g in enumerate(gradients)]
    return PACK(*filled, **op.attrs)


PACK: Op = structural(
    "TPUReplicatedInput",
    inputs={"*values": dt.ALL},
    attrs={"device": attr.anything()},
    kernel=_pack,
    infer=lambda *values, device: widest(*values),
    vjp=lambda op, g: UNPACK(g, **op.attrs),
    saves=(),
)
UNPACK: Op = structural(
    "TPUReplicatedOutput",
    inputs={"x": "T"},
    attrs={"device": attr.anything()},
    multiple=True,
    kernel=_unpack,
    infer=lambda x, device: [x] * device.component_count(),
    vjp=_pack_gradients,
    saves=(),
)
