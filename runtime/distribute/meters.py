"""Measures collectives."""

import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...monitoring import CollectionRegistry, catalogue
from ..execution.context import context
from .world import world


class Meters:
    """The cells of one kind of collective."""

    def __init__(self, registry: CollectionRegistry, collective: str) -> None:
        self._bytes = catalogue.COLLECTIVE_BYTES.on(registry).get_cell(collective)
        self._duration = catalogue.COLLECTIVE_DURATION.on(registry).get_cell(collective)
        self._wait = catalogue.COLLECTIVE_WAIT.on(registry).get_cell(collective)

    @contextmanager
    def collective(self, purpose: str, size: int = 0, number: float = 0) -> Iterator[Sequence[float]]:
        """A collective of `size` bytes. The block begins when all ranks are there, with each one's number."""
        job = world()
        if job.is_isolated:
            yield [number]
            return
        with job.lock:
            start = time.perf_counter()
            try:
                try:
                    numbers = job.handshake(purpose, number)
                finally:
                    self._wait.add(time.perf_counter() - start)
                yield numbers
                self._bytes.increase_by(size)
            finally:
                self._duration.add(time.perf_counter() - start)


_meters: "weakref.WeakKeyDictionary[CollectionRegistry, dict[str, Meters]]" = weakref.WeakKeyDictionary()


def meters(collective: str, registry: CollectionRegistry | None = None) -> Meters:
    """By default, the current context's. A kernel has no context, so an op takes its registry as an attribute."""
    registry = registry or context().registry
    known = _meters.setdefault(registry, {})
    return known.get(collective) or known.setdefault(collective, Meters(registry, collective))
