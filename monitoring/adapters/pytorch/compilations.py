"""Counts the work of `torch.compile`.

The compiler's own callbacks name no function, and `torch.compiler.reset()` drops them.
"""

import sys
import time
import weakref
from functools import partial
from typing import Any

from ... import catalogue
from ...processes.imports import after_import
from ...registry import CollectionRegistry
from ..faults import Guard
from .events import notify
from .patches import Function, Patches

_guards: weakref.WeakKeyDictionary[CollectionRegistry, Guard] = weakref.WeakKeyDictionary()
_patches = Patches()
_is_hooked = False


def watch_compilations(registry: CollectionRegistry | None = None) -> None:
    """Counts the compilations of `torch.compile` from now until the process ends. `watch` calls it."""
    global _is_hooked
    registry = CollectionRegistry.default() if registry is None else registry
    guard = _guards.setdefault(registry, Guard("torch", "compilations", registry))
    with guard:
        if "torch._dynamo" in sys.modules:
            _install()
        elif not _is_hooked:
            _is_hooked = True
            after_import("torch._dynamo", _install_after_import)
        catalogue.TORCH_WATCHING_COMPILATIONS.on(registry).get_cell().set(True)


def _install_after_import(module: object) -> None:
    for registry, guard in list(_guards.items()):
        watching = catalogue.TORCH_WATCHING_COMPILATIONS.on(registry).get_cell()
        watching.set(False)
        with guard:
            _install()
            watching.set(True)


def _install() -> None:
    dynamo = sys.modules["torch._dynamo"]
    _patches.wrap(dynamo.convert_frame, "_compile", _counted)
    # These also surround a backward pass that is compiled when it first runs.
    handler = type(dynamo.callback_handler)
    _patches.wrap(handler, "run_start_callbacks", partial(_notifying, "_phase_began"))
    _patches.wrap(handler, "run_end_callbacks", partial(_notifying, "_phase_ended"))


def _notifying(event: str, original: Function) -> Function:
    def run_callbacks(*args: Any, **kwargs: Any) -> Any:
        notify(event, "compile")
        return original(*args, **kwargs)

    return run_callbacks


def _counted(original: Function) -> Function:
    def compile_frame(code: Any, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        try:
            return original(code, *args, **kwargs)
        finally:
            for registry, guard in list(_guards.items()):
                with guard:
                    function, is_repeated = code.co_qualname, bool(kwargs["compile_id"].frame_compile_id)
                    catalogue.TORCH_COMPILATIONS.on(registry).get_cell(function).increase_by(1)
                    catalogue.TORCH_RECOMPILATIONS.on(registry).get_cell(function).increase_by(
                        int(is_repeated)
                    )
                    duration = catalogue.TORCH_COMPILE_DURATION.on(registry)
                    duration.get_cell(function).add(time.perf_counter() - began)

    return compile_frame
