"""The eager context."""

from typing import Any

from ...monitoring import CollectionRegistry, catalogue
from ...monitoring.copying import Unpicklable
from ..core import scopes
from ..core._dispatch import current_scope
from ..core.device_spec import DeviceSpec, short_name
from ..core.hooks import HOOKS
from ..core.locks import BUILDING
from ..errors import ArgumentValueError, InvalidArgumentError, NotFoundError
from .backend import Backend, CompilingBackend
from .device import Device
from .executor import Executor, ExecutorMeters
from .fault_set import FaultSet
from .layer_samples import LayerSamples
from .library import FunctionLibrary
from .random_state import RandomState

MAX_CPUS = 1024
XLA_TYPES = ("XLA_CPU", "GPU", "TPU")
DEVICE_POLICIES = ("silent", "warn", "explicit", "silent_for_int32")


class Context(Unpicklable, scopes.Block):
    """Owns devices with their dispatch caches, faults, random state and named functions.

    `with Context(registry=…):` runs a block in it, measured into that registry. `cpus` is the number of logical
    CPU devices. A new thread starts in the default context.

    Tensors and variables can be used in any context, and a buffer stays counted where it was made. Blocks may end
    in any order, as when a suspended generator has one open. `tw.devices` describes `device_policy`.
    """

    def __init__(
        self, registry: CollectionRegistry | None = None, cpus: int = 1, device_policy: str = "silent"
    ) -> None:
        if not isinstance(cpus, int) or not 1 <= cpus <= MAX_CPUS:
            raise InvalidArgumentError(f"cpus must be an int from 1 to {MAX_CPUS}, got {cpus!r}")
        self.registry = registry = registry or CollectionRegistry.default()
        self.functions = FunctionLibrary()
        self._faults = FaultSet(registry, self._drop_entries)
        self._samples = LayerSamples.of(registry)
        self.devices: tuple[Device, ...] = ()
        self._compiles = False  # Whether one of the devices is an XLA device.
        for index in range(cpus):
            self._add_device(DeviceSpec("localhost", 0, 0, "CPU", index), HOOKS.cpu_backend())
        self.device_policy = device_policy
        self._copy_meters = catalogue.DEVICE_COPIES.on(registry), catalogue.DEVICE_COPIED.on(registry)
        self._random = RandomState()
        self._sync_executor = Executor()
        self._executor_meters = ExecutorMeters(registry)
        self._recorded_ops = catalogue.TAPE_RECORDED_OPS.on(registry).get_cell()
        self._backward_duration = catalogue.TAPE_BACKWARD_DURATION.on(registry).get_cell()
        self._gradient_errors = catalogue.GRADIENT_ERRORS.on(registry)

    @property
    def executor(self) -> Executor:
        """The calling thread's executor."""
        scope = current_scope()
        return (scope.context is self and scope.executor) or self._sync_executor

    @property
    def device_policy(self) -> str:
        """What becomes of an input on another device: `silent` copies it, `warn` also logs, `explicit` refuses,
        and `silent_for_int32` refuses all but int32.
        """
        return self._device_policy

    @device_policy.setter
    def device_policy(self, policy: str) -> None:
        if policy not in DEVICE_POLICIES:
            raise InvalidArgumentError(f"device_policy must be one of {DEVICE_POLICIES}, got {policy!r}")
        self._device_policy = policy

    def _find_device(self, name: str | DeviceSpec) -> Device:
        """The first device that agrees with every part that the name gives."""
        for candidate in self.devices:
            if name == candidate.label:
                return candidate
        spec = name if isinstance(name, DeviceSpec) else DeviceSpec.from_string(name)
        for candidate in self.devices:
            if candidate.spec.make_merged_spec(spec) == candidate.spec:
                return candidate
        is_local = spec.device_type and not (spec.job or spec.replica or spec.task)
        wanted = DeviceSpec("localhost", 0, 0, spec.device_type, spec.device_index or 0)
        if spec.device_type in XLA_TYPES and wanted.make_merged_spec(spec) == wanted:
            return BUILDING.run(lambda: self._open_xla_device(wanted))
        raise NotFoundError(
            f"there is no device {short_name(str(spec)) if is_local else spec}, "
            f"only {', '.join(d.label for d in self.devices)}. tw.Context(cpus=N) has more CPUs."
        )

    def _open_xla_device(self, spec: DeviceSpec) -> Device:
        for each in self.devices:
            if each.spec == spec:  # Another thread was first.
                return each
        try:
            backend = HOOKS.xla_backend(spec)
        except NotFoundError as error:
            labels = ", ".join(each.label for each in self.devices)
            raise NotFoundError(
                f"there is no device {short_name(str(spec))}, only {labels}. {error}"
            ) from None
        added = Device(spec, backend, self.registry, self._faults)
        backend.attach(added, self)
        self.devices, self._compiles = (*self.devices, added), True
        return added

    def _add_device(self, spec: DeviceSpec, backend: Backend) -> Device:
        added = Device(spec, backend, self.registry, self._faults)
        self.devices += (added,)
        return added

    def _changes(self) -> dict[str, Any]:
        return {
            "context": self,
            "device": self.devices[0],
            "pinned": False,
            "executor": None,
            "layer": self._samples.top,
        }

    def _drop_entries(self) -> None:
        for each in self.devices:
            each._entries.clear()


def context() -> Context:
    """The context that ops run in now."""
    return current_scope().context


def device(device_name: str | DeviceSpec | None) -> scopes.changed:
    """Runs a block's ops on a device, such as `CPU:1`. None leaves the choice open again."""
    if device_name is None:
        return scopes.changed(device=context().devices[0], pinned=False)
    return scopes.changed(device=context()._find_device(device_name), pinned=True)


def sync_devices() -> None:
    """Waits for the context's XLA devices, and raises a failure of theirs that has not been raised yet."""
    for each in context().devices:
        if isinstance(each._backend, CompilingBackend):
            each._backend.synchronize()


def executing_eagerly() -> bool:
    return current_scope().tracer is None


def init_scope() -> scopes.changed:
    """Runs a block eagerly and unrecorded, even while a function is being traced."""
    scope = current_scope()
    return scopes.changed(
        link=None, tracer=None, layer=scope.context._samples.top.follow(scope.layer), cursor=None
    )


class name_scope(scopes.Block):
    """Counts the ops of its block under one more part of the layer's path, as in `encoder/loss`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name.strip("/"):
            raise ArgumentValueError(f"a name scope needs a name, got {name!r}")
        self.name = name

    def _changes(self) -> dict[str, Any]:
        return {"layer": current_scope().layer.named(self.name.strip("/"))}
