"""Finding the variables and layers that an object holds."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from ..core.hooks import HOOKS
from ..nest import MAX_MEMBER_DEPTH, NestingError
from ..variables import Variable

_PLAIN = frozenset({bool, int, float, str, type(None)})


class Holder:
    """What is searched through its attributes."""


def unwrapped(value: Any) -> Any:
    """The layer inside `tw.function(layer)` or `functools.partial(layer)`, so that wrapping renames nothing."""
    while callable(value) and not isinstance(value, Holder):
        inner = value.func if isinstance(value, functools.partial) else getattr(value, "__wrapped__", None)
        if inner is None:
            break
        value = inner
    return value


def members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys and values that are searched, or None if this is no container."""
    if isinstance(value, Holder):
        return vars(value).items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None


def members_of(root: Holder) -> dict[str, Holder | Variable]:
    """Each module and variable under `root` once, in the order of assignment, by path. `root` itself has ""."""
    found: dict[str, Holder | Variable] = {}
    _collect(root, "", found, set(), 0)
    return found


def live_contents(root: Holder) -> list[Iterable[object]] | None:
    """A live view of what each container under `root` holds, or None if one has no such view."""
    views: list[Iterable[object]] = []
    pending, seen = [root], set()
    while pending:
        value = unwrapped(pending.pop())
        if id(value) not in seen and (pairs := members(value)) is not None:
            seen.add(id(value))
            holder = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", None)
            if holder is None:
                return None
            views.append(holder.values() if isinstance(holder, dict) else holder)
            pending += [member for _, member in pairs if type(member) not in _PLAIN]
    return views


def _collect(value: Any, path: str, found: dict[str, Any], seen: set[int], depth: int) -> None:
    value = unwrapped(value)
    if id(value) in seen:
        return
    seen.add(id(value))
    if depth > MAX_MEMBER_DEPTH:
        raise NestingError.at(path[1:], MAX_MEMBER_DEPTH)
    if isinstance(value, Holder | Variable):
        # Two keys may read alike, as 1 and "1" do, and neither part may be lost.
        found[path[1:] if path[1:] not in found else f"{path[1:]}#{len(found)}"] = value
    for key, member in members(value) or ():
        if type(member) not in _PLAIN:
            _collect(member, f"{path}/{key}", found, seen, depth + 1)


HOOKS.members_of = members_of
