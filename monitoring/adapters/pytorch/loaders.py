"""Watches a DataLoader that stays one. Lightning and Accelerate shard nothing else."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class _Unwatched:
    base: Any
    loader: Any

    def __iter__(self) -> Iterator[Any]:
        batches: Iterable[Any] = self.base.__iter__(self.loader)
        return iter(batches)


def watched_loader(loader: Any, watch_pass: Callable[[Iterable[Any]], Iterable[Any]]) -> Any:
    """A loader that shares the original's attributes, and so its sampler and its persistent workers.

    The watch is part of its class, from which Lightning builds a loader anew to give it another sampler.
    """
    base: Any = getattr(type(loader), "_unwatched", type(loader))

    def __iter__(self: Any) -> Iterator[Any]:
        return iter(watch_pass(_Unwatched(base, self)))

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        """A copy, as for another process, is a plain loader."""
        return copy.copy, (_sharing(base, self),)

    members = {"__iter__": __iter__, "__reduce_ex__": __reduce_ex__, "_unwatched": base}
    return _sharing(type(base)(base.__name__, (base,), members), loader)


def _sharing(kind: Any, loader: Any) -> Any:
    twin = object.__new__(kind)
    object.__setattr__(twin, "__dict__", vars(loader))
    return twin
