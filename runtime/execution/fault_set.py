"""The faults that are installed in a context, and how each site consults them."""

import copy
import fnmatch
import functools
import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...monitoring import CollectionRegistry, catalogue
from ..core._dispatch import Op
from ..core._layers import LayerPath
from ..core.opdef import Array, Kernel
from ..dtypes import kind_of
from ..errors import Code, exception_type_from_error_code


@dataclass(eq=False)
class Fault:
    """What to do and when, with a count of what has happened so far. `faults.inject` makes these."""

    site: str
    match: str | None = None
    error: Code | None = None
    nan: bool = False
    delay: float = 0.0
    after: int = 0
    times: int | None = None
    probability: float = 1.0
    seed: int = 0
    layer: str | None = None
    fired: int = field(default=0, init=False)
    """Events that it affected. NaN has no effect on an op without floating-point outputs."""

    def __post_init__(self) -> None:
        self._rng = random.Random(self.seed)
        self._seen = self._chosen = 0  # The events that matched, and those of them that it was applied to.

    def _matches(self, name: str) -> bool:
        """`match` is a name or a glob. The leading parts of a dotted name may be left out."""
        pattern = self.match or "*"
        return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"*.{pattern}")

    def _reaches(self, layer: LayerPath | None) -> bool:
        """`layer` is a path or a glob, with or without the root's name before it, and covers the layers within."""
        if self.layer is None or layer is None:
            return self.layer is None
        paths = layer.label, f"{layer.root}/{layer.label}"
        return any(
            fnmatch.fnmatchcase(path, glob) for path in paths for glob in (self.layer, f"{self.layer}/*")
        )

    def _choose(self) -> bool:
        self._seen += 1
        if self._seen <= self.after or self._chosen == self.times or self._rng.random() >= self.probability:
            return False
        self._chosen += 1
        return True

    def _copy(self) -> "Fault":
        """A trainer takes one at every step, and a deep copy of the generator would take longer than a small step."""
        duplicate = copy.copy(self)
        duplicate._rng = copy.copy(self._rng)
        return duplicate

    def __str__(self) -> str:
        """As `--inject` takes it."""
        default = Fault(self.site)
        names = ("match", "error", "nan", "delay", "after", "times", "probability", "seed", "layer")
        given = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(default, name)}
        return ",".join([f"site={self.site}", *(f"{k}={getattr(v, 'name', v)}" for k, v in given.items())])


@dataclass(frozen=True)
class Injection:
    """A fault that has been chosen for one event."""

    fault: Fault
    name: str
    count: Callable[[Fault, str], None]

    def before(self) -> None:
        """The delay, then the error."""
        fault = self.fault
        if fault.delay:
            self.count(fault, "delay")
            time.sleep(fault.delay)
        if fault.error is not None:
            self.count(fault, "error")
            raise exception_type_from_error_code(fault.error)(f"injected fault at {fault.site} {self.name}")

    def after(self, values: Sequence[Any], poison: Callable[[Any], Any]) -> list[Any]:
        """The values, with the floating-point ones turned to NaN if that is the effect."""
        hit = [
            self.fault.nan and value is not None and kind_of(np.dtype(value.dtype)) in "fc"
            for value in values
        ]
        if any(hit):
            self.count(self.fault, "nan")
        return [poison(value) if is_hit else value for value, is_hit in zip(values, hit, strict=True)]


KernelSite = Callable[[Injection], AbstractContextManager[None]]
"""Makes a fault happen within the kernel that runs in the block, and counts it if it does."""


class FaultSet:
    def __init__(self, registry: CollectionRegistry, on_change: Callable[[], None]) -> None:
        self.active: tuple[Fault, ...] = ()
        self._injected = catalogue.FAULTS_INJECTED.on(registry)
        self._on_change = on_change
        self._lock = threading.RLock()

    def add(self, fault: Fault) -> None:
        with self._lock:
            self.active += (fault,)
        for effect in _effects(fault):
            self._injected.get_cell(fault.site, effect)
        self._on_change()

    def remove(self, fault: Fault) -> None:
        with self._lock:
            self.active = tuple(other for other in self.active if other is not fault)
        self._on_change()

    def snapshot(self) -> tuple[Fault, ...]:
        """Copies that will choose just as the originals are about to."""
        with self._lock:
            return tuple(map(Fault._copy, self.active))

    def at(self, site: str) -> bool:
        return any(fault.site == site for fault in self.active)

    def choose(
        self,
        site: str,
        names: Iterable[str],
        among: Sequence[Fault] | None = None,
        layer: LayerPath | None = None,
    ) -> list[Injection]:
        """Offers one event for each name to the faults at a site."""
        if not self.active:
            return []
        with self._lock:
            return [
                Injection(fault, name, self._count)
                for name in names
                for fault in (self.active if among is None else among)
                if fault.site == site and fault._matches(name) and fault._reaches(layer) and fault._choose()
            ]

    def choose_for_file(self, operation: str, paths: Sequence[str]) -> list[Injection]:
        """Offers one event, which a fault matches by the operation, by a path, or by a path's last name."""
        if not self.active:
            return []
        names = [operation, *paths, *(path.rpartition("/")[2] for path in paths)]
        with self._lock:
            return [
                Injection(fault, operation, self._count)
                for fault in self.active
                if fault.site == "file"
                and any(fnmatch.fnmatchcase(name, fault.match or "*") for name in names)
                and fault._choose()
            ]

    def for_op(
        self,
        op: Op,
        kernel: Kernel,
        device: str,
        delegated: bool,
        poison: Callable[[Any], Any] | None,
        sites: Mapping[str, KernelSite],
    ) -> Callable[[dict[str, Any], LayerPath], Kernel] | None:
        """What picks the kernel for each execution of an op, or None if no fault can touch it.

        A `delegated` op meets the faults of the site `op` on the devices that it is passed on to, and not here.
        """
        parts = op.definition.parts
        at_op = not delegated and any(f.site == "op" and (parts or f._matches(op.name)) for f in self.active)
        within = [site for site in sites if any(f.site == site and f._matches(op.name) for f in self.active)]
        if not (at_op or within or any(f.site == "device" and f._matches(device) for f in self.active)):
            return None

        def choose_kernel(attrs: dict[str, Any], layer: LayerPath) -> Kernel:
            injections = self.choose("device", [device])
            if at_op:
                names = list(parts(attrs)) if parts else []
                # A fault meets a fused op as its parts or, if it matches none of them, as a whole.
                whole = [fault for fault in self.active if not any(map(fault._matches, names))]
                injections += self.choose("op", [op.name], whole, layer)
                injections += self.choose("op", names, None, layer)
            chosen = kernel
            for site in within:
                for injection in self.choose(site, [op.name])[:1]:
                    chosen = functools.partial(_run_within, sites[site](injection), chosen)
            return functools.partial(_run_with_faults, chosen, injections, poison) if injections else chosen

        return choose_kernel

    def _count(self, fault: Fault, effect: str) -> None:
        self._injected.get_cell(fault.site, effect).increase_by(1)
        if effect == _effects(fault)[0]:
            with self._lock:
                fault.fired += 1


def _run_within(site: AbstractContextManager[None], kernel: Kernel, /, *arrays: Array, **attrs: Any) -> Any:
    with site:
        return kernel(*arrays, **attrs)


def _run_with_faults(
    kernel: Kernel,
    injections: Sequence[Injection],
    poison: Callable[[Any], Any] | None,
    /,
    *arrays: Array,
    **attrs: Any,
) -> Any:
    """An injected error is raised before the real kernel runs, so the op has no effect."""
    for injection in injections:
        injection.before()
    result = kernel(*arrays, **attrs)
    if poison is None:
        return result
    multiple = isinstance(result, tuple | list)
    outputs = list(result) if multiple else [result]
    for injection in injections:
        outputs = injection.after(outputs, poison)
    return outputs if multiple else outputs[0]


def poisoned(array: Array) -> Array:
    return np.full_like(array, np.nan)


def _effects(fault: Fault) -> list[str]:
    return [effect for effect in ("delay", "error", "nan") if getattr(fault, effect)]
