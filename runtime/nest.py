"""Nested structures of lists, tuples, named tuples, dicts and dataclasses. Anything else is a leaf."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

from .errors import InvalidArgumentError
from .shapes import TensorShape

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]

MAX_DEPTH = 100
MAX_MEMBER_DEPTH = 256
"""For what a module or a checkpoint holds, where modules may form a chain."""


class NestingError(InvalidArgumentError, ValueError):
    """Raised well before Python's own limit, whose RecursionError would name no cause."""

    @classmethod
    def at(cls, path: str, limit: int) -> Self:
        shown = path if len(path) <= 60 else f"{path[:60]}…"
        return cls(f"{shown} is nested more than {limit} deep; keep it in a flatter structure")


def _keys(structure: Any) -> Sequence[Any] | None:
    """The keys of a container, in the order of its leaves. None for a leaf."""
    if isinstance(structure, list | tuple):
        return None if isinstance(structure, TensorShape) else range(len(structure))
    if isinstance(structure, Mapping):
        try:
            return sorted(structure)
        except TypeError:
            return sorted(structure, key=repr)
    if hasattr(type(structure), "__dataclass_fields__"):
        return [field.name for field in dataclasses.fields(structure)]
    return None


def _child(structure: Any, key: Any) -> Any:
    return structure[key] if isinstance(structure, list | tuple | Mapping) else getattr(structure, key)


def is_nested(structure: Any) -> bool:
    return _keys(structure) is not None


def flatten_with_layout(structure: Any) -> tuple[list[Any], Hashable]:
    """The leaves, and a value that is equal for structures that differ in nothing but their leaves."""
    leaves: list[Any] = []
    return leaves, _collect(structure, leaves, 0)


def _collect(structure: Any, leaves: list[Any], depth: int) -> Hashable:
    keys = _keys(structure)
    if keys is None:
        leaves.append(structure)
        return None
    if depth >= MAX_DEPTH:
        raise NestingError(f"a structure holds itself, or is nested more than {MAX_DEPTH} deep")
    return type(structure), *[(key, _collect(_child(structure, key), leaves, depth + 1)) for key in keys]


def flatten(structure: Any) -> list[Any]:
    """The leaves in order. A dict's are ordered by key."""
    return flatten_with_layout(structure)[0]


def children(structure: Any, root: str) -> dict[str, Any]:
    """What a container holds, by the expression that reaches it from `root`."""
    step = "[{!r}]" if isinstance(structure, list | tuple | Mapping) else ".{}"
    return {root + step.format(key): _child(structure, key) for key in _keys(structure) or ()}


def leaf_paths(structure: Any, root: str) -> list[str]:
    """For each leaf, the expression that reaches it from `root`."""
    if not is_nested(structure):
        return [root]
    return [path for inner, child in children(structure, root).items() for path in leaf_paths(child, inner)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """A structure like the given one, with these leaves."""
    expected = len(flatten(structure))
    if expected != len(flat_sequence):
        raise ValueError(f"the structure has {expected} leaves, but {len(flat_sequence)} values were given")
    return rebuild(structure, iter(flat_sequence))


def rebuild(structure: Any, leaves: Iterator[Any]) -> Any:
    """`pack_sequence_as`, for a caller that knows that the count is right."""
    keys = _keys(structure)
    if keys is None:
        return next(leaves)
    children = [rebuild(_child(structure, key), leaves) for key in keys]
    if isinstance(structure, list | tuple):
        return structure._make(children) if hasattr(structure, "_make") else type(structure)(children)
    by_key = dict(zip(keys, children, strict=True))
    if isinstance(structure, Mapping) and not isinstance(structure, dict):
        return {key: by_key[key] for key in structure}
    result = copy.copy(structure)
    if isinstance(result, dict):
        for key, child in by_key.items():
            result[key] = child  # Not `update`, by which a Counter would add.
    else:
        for key, child in by_key.items():
            object.__setattr__(result, key, child)  # The dataclass may be frozen.
    return result


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    map_structure(lambda *leaves: None, nest1, nest2, check_types=check_types)


def map_structure(function: Callable[..., Any], *structures: Any, check_types: bool = True) -> Any:
    """Applies `function` to the corresponding leaves of structures that are alike.

    Without `check_types`, a list may stand for a tuple.
    """
    columns, layouts = zip(*map(flatten_with_layout, structures), strict=True)
    if not check_types:
        layouts = tuple(leaf_paths(each, "") for each in structures)
    if any(layout != layouts[0] for layout in layouts):
        raise ValueError(f"the structures differ: {[leaf_paths(s, '') for s in structures]}")
    return rebuild(structures[0], iter([function(*row) for row in zip(*columns, strict=True)]))
