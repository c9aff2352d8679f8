"""Aligned blocks of remote files, kept in RAM."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from ..errors import InternalError, InvalidArgumentError
from ..execution.context import Context, context
from .measuring import Meters, meters

Fetch = Callable[[int, int], bytes]
"""Takes an offset and a count, and gives fewer bytes only at the end of the file."""


@dataclass(eq=False)
class _Block:
    data: bytes | None = None
    fetched_at: float = 0.0
    fetch_ended: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _File:
    name: str
    signature: Hashable
    blocks: dict[int, _Block] = field(default_factory=dict)


class BlockCache:
    """Keeps the most recently used `max_bytes`. With either size 0 it keeps nothing.

    A file is dropped whole when its signature changes, or when one of its blocks is older than `max_staleness`
    seconds (0 is never). `scheme` labels the metrics.
    """

    def __init__(
        self,
        scheme: str,
        block_size: int = 2**24,
        max_bytes: int = 2**28,
        max_staleness: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        for name, value in ("block_size", block_size), ("max_bytes", max_bytes):
            if not isinstance(value, int) or value < 0:
                raise InvalidArgumentError(
                    f"{name} must be a whole number of bytes, 0 or more, got {value!r}"
                )
        if not isinstance(max_staleness, int | float) or not max_staleness >= 0:
            raise InvalidArgumentError(f"max_staleness must be seconds, 0 or more, got {max_staleness!r}")
        self.scheme, self.block_size, self.max_bytes = scheme, block_size, max_bytes
        self.max_staleness, self._clock = max_staleness, clock
        self.size = 0
        self._files: dict[str, _File] = {}
        self._by_use: OrderedDict[tuple[_File, int], int] = OrderedDict()  # Fetched blocks, with their sizes.
        self._pruned_at = clock()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return type(self), (self.scheme, self.block_size, self.max_bytes, self.max_staleness, self._clock)

    def keeps(self, n: int) -> bool:
        """Whether a read of this size goes through the cache."""
        return 0 < self.block_size <= self.max_bytes and n <= self.max_bytes

    def read(
        self, name: str, signature: Hashable, offset: int, n: int, fetch: Fetch, owner: Context | None = None
    ) -> bytes:
        """Fewer than `n` bytes only at the end of the file. It is counted in `owner`, or the current context."""
        if not n:
            return b""
        if not self.keeps(n):
            return fetch(offset, n)
        counts, pieces = meters(owner or context()), []
        for start in range(offset - offset % self.block_size, offset + n, self.block_size):
            data = self._block(name, signature, start, fetch, counts)
            pieces.append(memoryview(data)[max(offset - start, 0) : offset + n - start])
            if len(data) < self.block_size:
                break
        return b"".join(pieces)

    def forget(self, name: str) -> None:
        """For a file that has just been written or deleted."""
        with self._lock:
            if file := self._files.get(name):
                self._evict(file, "changed", meters(context()))

    def clear(self) -> None:
        with self._lock:
            self._files.clear()
            self._by_use.clear()
            self.size = 0

    def _block(self, name: str, signature: Hashable, start: int, fetch: Fetch, counts: Meters) -> bytes:
        while True:
            with self._lock:
                file = self._current(name, signature, start, counts)
                if (block := file.blocks.get(start)) is None:
                    block = file.blocks[start] = _Block()
                    break
                if block.data is not None:
                    self._by_use.move_to_end((file, start))
            block.fetch_ended.wait()
            if block.data is not None:  # Otherwise that fetch failed, and this reader makes its own attempt.
                counts.cache_hits.get_cell(self.scheme).increase_by(1)
                return block.data
        try:
            counts.cache_misses.get_cell(self.scheme).increase_by(1)
            data = fetch(start, self.block_size)
            with self._lock:
                self._store(file, start, data, counts)
            return data
        finally:
            if block.data is None:
                with self._lock:
                    self._remove(file, start)
            block.fetch_ended.set()

    def _current(self, name: str, signature: Hashable, start: int, counts: Meters) -> _File:
        # Lookups do the pruning, so that the cache needs no thread.
        if self.max_staleness and self._clock() - self._pruned_at >= 1:
            self._pruned_at = self._clock()
            for each in [
                each for each in self._files.values() if any(map(self._is_stale, each.blocks.values()))
            ]:
                self._evict(each, "stale", counts)
        if file := self._files.get(name):
            if file.signature != signature:
                self._evict(file, "changed", counts)
            elif start in file.blocks and self._is_stale(file.blocks[start]):
                self._evict(file, "stale", counts)
        return self._files.setdefault(name, _File(name, signature))

    def _is_stale(self, block: _Block) -> bool:
        return block.data is not None and 0 < self.max_staleness < self._clock() - block.fetched_at

    def _store(self, file: _File, start: int, data: bytes, counts: Meters) -> None:
        if len(data) < self.block_size and any(at > start and each.data for at, each in file.blocks.items()):
            self._evict(file, "changed", counts)
            raise InternalError("the file now ends before a block that was read from it earlier")
        block = file.blocks[start]
        block.data, block.fetched_at = data, self._clock()
        # If the file was evicted during the fetch, the block goes to the readers that waited, and is not kept.
        if self._files.get(file.name) is not file:
            return
        self._by_use[file, start] = len(data)
        self.size += len(data)
        if not data:  # An empty block adds no size, so it would never be evicted.
            self._remove(file, start)
        while self.size > self.max_bytes:
            self._remove(*next(iter(self._by_use)))
            counts.cache_evictions.get_cell(self.scheme, "capacity").increase_by(1)

    def _remove(self, file: _File, start: int) -> None:
        self.size -= self._by_use.pop((file, start), 0)
        del file.blocks[start]
        if not file.blocks and self._files.get(file.name) is file:
            del self._files[file.name]

    def _evict(self, file: _File, reason: str, counts: Meters) -> None:
        if self._files.get(file.name) is file:
            del self._files[file.name]
            sizes = [
                self._by_use.pop((file, start)) for start in file.blocks if (file, start) in self._by_use
            ]
            self.size -= sum(sizes)
            counts.cache_evictions.get_cell(self.scheme, reason).increase_by(len(sizes))
