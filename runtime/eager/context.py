"""The eager context."""

from contextlib import AbstractContextManager
from typing import Self

from ...monitoring import CollectionRegistry, catalogue
from ..errors import InvalidArgumentError, NotFoundError
from . import scopes
from ._dispatch import Scope, current_scope, set_default_scope
from .device import Device, short_name
from .executor import Executor, ExecutorMeters
from .fault_set import FaultSet
from .library import FunctionLibrary
from .random_state import RandomState

MAX_CPUS = 1024


class Context:
    """Owns devices with their dispatch caches, faults, random state and named functions.

    `with Context(registry=…):` runs a block in it, measured into that registry. `cpus` is the number of logical
    CPU devices. A new thread starts in the default context.
    """

    def __init__(self, registry: CollectionRegistry | None = None, cpus: int = 1) -> None:
        if not isinstance(cpus, int) or not 1 <= cpus <= MAX_CPUS:
            raise InvalidArgumentError(f"cpus must be an int from 1 to {MAX_CPUS}, got {cpus!r}")
        self.registry = registry = registry or CollectionRegistry.default()
        self.functions = FunctionLibrary()
        self._faults = FaultSet(registry, self._drop_entries)
        self.devices = tuple(Device("CPU", index, registry, self._faults) for index in range(cpus))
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

    def find_device(self, name: str) -> Device:
        label = short_name(name)
        for candidate in self.devices:
            if candidate.label == label:
                return candidate
        raise NotFoundError(
            f"there is no device {label}, only {', '.join(d.label for d in self.devices)}. "
            "tw.Context(cpus=N) has more CPUs."
        )

    def __enter__(self) -> Self:
        executor = self._sync_executor if current_scope().cancellation else None
        scopes.enter(context=self, device=self.devices[0], pinned=False, executor=executor)
        return self

    def __exit__(self, *exc_info: object) -> None:
        scopes.leave()

    def _drop_entries(self) -> None:
        for each in self.devices:
            each._entries.clear()


def context() -> Context:
    """The context that ops run in now."""
    return current_scope().context


def device(device_name: str | None) -> AbstractContextManager[None]:
    """Runs a block's ops on a device, such as `CPU:1`. None leaves the choice open again."""
    if device_name is None:
        return scopes.changed(device=context().devices[0], pinned=False)
    return scopes.changed(device=context().find_device(device_name), pinned=True)


def executing_eagerly() -> bool:
    return current_scope().tracer is None


def init_scope() -> AbstractContextManager[None]:
    """Runs a block eagerly and unrecorded, even while a function is being traced."""
    return scopes.using(current_scope().replace(link=None, tracer=None))


_default = Context()
set_default_scope(Scope(_default, _default.devices[0]))
