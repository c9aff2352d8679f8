"""Counts JAX's compilations, which it announces to the whole process."""

import functools
import inspect
import os
import threading
from types import CodeType
from typing import Any, Self

import jax

from .. import catalogue
from ..copying import Unpicklable
from ..registry import CollectionRegistry
from .dispatch import DispatchPhases
from .faults import Guard

_TRACED = "/jax/core/compile/jaxpr_trace_duration"
_COMPILED = "/jax/core/compile/backend_compile_duration"
_STAGES = (_TRACED, "/jax/core/compile/jaxpr_to_mlir_module_duration", _COMPILED)
_READ_FROM_DISK = "/jax/compilation_cache/cache_retrieval_time_sec"
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_FRAMES_SEARCHED = 8

_open: list["CompilationWatch"] = []


class CompilationWatch(Unpicklable):
    """Counts until closed. However many are open on one registry, a compilation counts there once."""

    def __init__(self, registry: CollectionRegistry | None = None) -> None:
        self._registry = CollectionRegistry.default() if registry is None else registry
        self._count = catalogue.JAX_COMPILATIONS.on(registry)
        self._duration = catalogue.JAX_COMPILE_DURATION.on(registry)
        self._cache_hits = catalogue.JAX_CACHE_HITS.on(registry)
        self._recompilations = catalogue.JAX_RECOMPILATIONS.on(registry)
        self._guard = Guard("jax", "compilations", registry)
        self._phases: DispatchPhases | None = None
        self._thread = threading.local()
        self._code_by_name: dict[str, CodeType | None] = {}
        """The code of the function that was last traced under each name."""
        self._has_program: set[CodeType | str] = set()
        self._watches = catalogue.JAX_WATCHES.on(registry)
        self._watches.get_cell("opened").increase_by(1)
        _open.append(self)
        jax.monitoring.register_scalar_listener(self._began)
        jax.monitoring.register_event_duration_secs_listener(self._ended)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            self._watches.get_cell("closed").increase_by(1)
            with self._guard:
                jax.monitoring.unregister_scalar_listener(self._began)
                jax.monitoring.unregister_event_duration_listener(self._ended)

    def _follow(self, phases: DispatchPhases, step: Any = None) -> None:
        """Books compilations to a run's `compile` phase. Its `step` may have been compiled in a warm-up."""
        self._phases = phases
        with self._guard:
            if getattr(step, "_cache_size", int)() and (code := _code_of(step)):
                self._has_program.add(code)

    def _began(self, event: str, value: float, **details: object) -> None:
        if event in _STAGES and self._phases is not None:
            self._phases.change(compilations=1)

    def _ended(self, event: str, duration_secs: float, **details: object) -> None:
        if event in _STAGES and self._phases is not None:
            self._phases.change(compilations=-1)
        with self._guard:
            name = str(details.get("fun_name", "unknown"))
            if event == _TRACED:
                self._code_by_name[f"jit({name})"] = _code_being_traced()
            elif event == _READ_FROM_DISK:  # This event names no function. The _COMPILED that follows does.
                self._thread.was_on_disk = True
            elif event == _COMPILED:
                self._record(name, duration_secs, vars(self._thread).pop("was_on_disk", False))

    def _record(self, name: str, seconds: float, was_on_disk: bool) -> None:
        code = self._code_by_name.get(name)
        # Outside jit, each of JAX's own functions is compiled for each shape, which is no fault of the program.
        is_again = (code or name) in self._has_program and not (
            code and code.co_filename.startswith(_JAX_FOLDER)
        )
        self._has_program.add(code or name)
        if self is not next((watch for watch in tuple(_open) if watch._registry is self._registry), None):
            return
        # A series that began with its first recompilation would show no rise.
        self._recompilations.get_cell(name).increase_by(int(is_again))
        if was_on_disk:
            self._cache_hits.get_cell(name).increase_by(1)
        else:
            self._count.get_cell(name).increase_by(1)
            # JAX reads the wall clock, which may be set back.
            self._duration.get_cell(name).add(max(seconds, 0.0))


def _code_being_traced() -> CodeType | None:
    """JAX announces only a name, which all lambdas share. The function is in the frame that announces it."""
    frame = inspect.currentframe()
    for _ in range(_FRAMES_SEARCHED):
        if frame is None:
            break
        if frame.f_code.co_filename.startswith(_JAX_FOLDER) and "fun" in frame.f_code.co_varnames:
            return _code_of(frame.f_locals.get("fun"))
        frame = frame.f_back
    return None


def _code_of(function: Any) -> CodeType | None:
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    return getattr(function, "__code__", None)
