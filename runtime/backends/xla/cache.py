"""Executables by signature, within a bound, and the reason for each compilation."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from ....monitoring import CollectionRegistry, catalogue
from ...core.locks import FirstUseLock
from ...dtypes import DType

T = TypeVar("T")


class Key(NamedTuple):
    subject: Hashable
    """The device, with the op's type if it is for an op."""
    signature: Hashable
    precision: DType


class Cache(Generic[T]):
    """The least recently used goes first."""

    def __init__(self, kind: str, limit: int) -> None:
        self._kind, self._limit = kind, limit
        self._entries: OrderedDict[Key, T] = OrderedDict()
        self._evicted: OrderedDict[Key, None] = OrderedDict()
        self._lock = FirstUseLock()

    def get(self, key: Key, registry: CollectionRegistry, device: str, make: Callable[[], T]) -> T:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return self._lock.run(lambda: self._add(key, registry, device, make))

    def _add(self, key: Key, registry: CollectionRegistry, device: str, make: Callable[[], T]) -> T:
        if key in self._entries:  # Another thread was first.
            return self._entries[key]
        reason, began = self._reason(key), time.perf_counter()
        try:
            self._entries[key] = made = make()
        finally:
            elapsed = time.perf_counter() - began
            catalogue.XLA_COMPILE_TIME.on(registry).get_cell(device, self._kind).increase_by(elapsed)
        if not isinstance(made, str):  # Text is the reason why there is no executable.
            catalogue.XLA_COMPILATIONS.on(registry).get_cell(device, self._kind, reason).increase_by(1)
        if len(self._entries) > self._limit:
            self._evicted[self._entries.popitem(last=False)[0]] = None
            if len(self._evicted) > self._limit:
                self._evicted.popitem(last=False)
        return made

    def _reason(self, key: Key) -> str:
        if key in self._evicted:
            return "evicted"
        others = [other for other in list(self._entries) if other.subject == key.subject]
        if any(other.signature == key.signature for other in others):
            return "precision"
        return "signature" if others else "first_call"
