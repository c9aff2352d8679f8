"""Counts JAX's compilations, which it announces to the whole process."""

from typing import Self

import jax

from .. import catalogue
from ..registry import CollectionRegistry
from .faults import Guard

_COMPILED = "/jax/core/compile/backend_compile_duration"

_open: list["CompilationWatch"] = []


class CompilationWatch:
    """Counts until closed. However many are open on one registry, a compilation counts there once."""

    def __init__(self, registry: CollectionRegistry | None = None) -> None:
        self._registry = CollectionRegistry.default() if registry is None else registry
        self._count = catalogue.JAX_COMPILATIONS.on(registry)
        self._duration = catalogue.JAX_COMPILE_DURATION.on(registry)
        self._guard = Guard("jax", "compilations", registry)
        _open.append(self)
        jax.monitoring.register_event_duration_secs_listener(self._listen)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            with self._guard:
                jax.monitoring.unregister_event_duration_listener(self._listen)

    def _listen(self, event: str, duration_secs: float, **details: object) -> None:
        if event != _COMPILED:
            return
        if self is next((watch for watch in tuple(_open) if watch._registry is self._registry), None):
            with self._guard:
                function = str(details.get("fun_name", "unknown"))
                self._count.get_cell(function).increase_by(1)
                # JAX reads the wall clock, which may be set back.
                self._duration.get_cell(function).add(max(duration_secs, 0.0))
