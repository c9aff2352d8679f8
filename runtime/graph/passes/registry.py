"""Which passes there are, and their order."""

import re
import threading
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, Self

from ....monitoring import catalogue
from ...core.registry import did_you_mean
from ...errors import AlreadyExistsError, FailedPreconditionError, NotFoundError, OpError
from ..graph import Graph

ENTRY_POINT_GROUP = "tapewatch.passes"
LAST_PHASE = 1_000_000


class PassGroup(IntEnum):
    PRE_PLACEMENT = 0
    POST_PLACEMENT = 1
    POST_REWRITE_FOR_EXEC = 2
    POST_PARTITIONING = 3


class OptimizationPass:
    """A pass is any object with these four members. Passes run by group, then phase, then registration."""

    name: str
    group: PassGroup = PassGroup.PRE_PLACEMENT
    phase: int = 0

    def run(self, graph: Graph) -> None:
        """Changes the graph in place, once for each function. `graph.walk()` reaches branches and loops too."""
        raise NotImplementedError


class Registration:
    """Leaving its `with` block unregisters the pass."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        unregister(self.name)


_passes: dict[str, OptimizationPass] = {}
_unloaded: dict[str, Any] | None = None
_lock = threading.RLock()


def register(optimization: OptimizationPass) -> Registration:
    """Adds a pass, for the functions that are first called from now on."""
    _validate(optimization)
    if _passes.setdefault(optimization.name, optimization) is not optimization:
        raise AlreadyExistsError(f"a pass named {optimization.name!r} is already registered")
    catalogue.LABEL_VALUES["pass_name"].add(optimization.name)
    return Registration(optimization.name)


def unregister(name: str) -> None:
    check_name(name)
    _passes.pop(name, None)
    _plugins().pop(name, None)


def registered(without: Iterable[str] = ()) -> list[OptimizationPass]:
    """The passes in the order in which they run. Installed plugins are loaded now, but for those left out."""
    left_out = set(without)
    with _lock:
        for name, entry_point in list(_plugins().items()):
            if name not in left_out:
                _load(entry_point)
                del _plugins()[name]
    chosen = [each for name, each in list(_passes.items()) if name not in left_out]
    return sorted(chosen, key=lambda each: (each.group, each.phase))


def names() -> list[str]:
    return [*_passes, *_plugins()]


def check_name(name: str) -> None:
    if name not in _passes and name not in _plugins():
        raise NotFoundError(f"there is no pass {name!r}, only {names()}.{did_you_mean(name, names())}")


def disabled_names(disabled: bool | Iterable[str]) -> bool | frozenset[str]:
    """Checks what a user asked to switch off."""
    if isinstance(disabled, bool):
        return disabled
    chosen = frozenset([disabled] if isinstance(disabled, str) else disabled)
    for name in chosen:
        check_name(name)
    return chosen


def _validate(optimization: Any) -> None:
    if isinstance(optimization, type):
        raise FailedPreconditionError(f"register an instance of {optimization.__name__}, not the class")
    name, run = getattr(optimization, "name", None), getattr(optimization, "run", None)
    requirements = {
        "name, of letters, digits, '_', '.' and '-'": isinstance(name, str)
        and re.fullmatch(r"[\w.-]{1,100}", name),
        "group, a PassGroup": isinstance(getattr(optimization, "group", None), PassGroup),
        "phase, an int": isinstance(getattr(optimization, "phase", None), int),
        "run(graph)": callable(run) and getattr(run, "__func__", None) is not OptimizationPass.run,
    }
    if missing := [what for what, met in requirements.items() if not met]:
        raise FailedPreconditionError(f"the pass {type(optimization).__name__} lacks: {'; '.join(missing)}")


def _plugins() -> dict[str, Any]:
    global _unloaded
    if _unloaded is None:
        from importlib.metadata import entry_points  # Slow to import, and eager programs never need it.

        _unloaded = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return _unloaded


def _load(entry_point: Any) -> None:
    """An entry point is a pass's class, or any function that makes the pass, under the pass's name."""
    try:
        optimization = entry_point.load()()
        _validate(optimization)
        if optimization.name != entry_point.name:
            raise FailedPreconditionError(f"the pass calls itself {optimization.name!r}")
        register(optimization)
    except Exception as error:
        kind = type(error) if isinstance(error, OpError) else FailedPreconditionError
        cause = error if isinstance(error, OpError) else repr(error)
        raise kind(
            f"the plugin {entry_point.name} = {entry_point.value} cannot be used: {cause}. "
            f"Uninstall it, or pass disable_passes=[{entry_point.name!r}]."
        ) from error
