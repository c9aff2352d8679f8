"""Where the components of a parallel device exchange values."""

import functools
import threading
import time
from typing import Any

import numpy as np

from ....monitoring import CollectionRegistry, catalogue
from ...core.opdef import Array
from ...errors import CancelledError, InvalidArgumentError


class Rendezvous:
    """Where the components of one all-reduce meet, each on its own thread."""

    def __init__(self, size: int, registry: CollectionRegistry) -> None:
        self._arrays: list[Any] = [None] * size
        self._everyone = threading.Barrier(size)
        self._sent = catalogue.COLLECTIVE_BYTES.on(registry).get_cell("all_reduce")
        self._duration = catalogue.COLLECTIVE_DURATION.on(registry).get_cell("all_reduce")
        self._wait = catalogue.COLLECTIVE_WAIT.on(registry).get_cell("all_reduce")

    def abort(self) -> None:
        self._everyone.abort()

    def sum(self, at: int, array: Array) -> tuple[Array, int]:
        """Each adds in the same order, and so gets the same bits."""
        self._arrays[at] = array
        start = time.perf_counter()
        try:
            self._everyone.wait()
        except threading.BrokenBarrierError:
            raise CancelledError("another component failed") from None
        finally:
            self._wait.add(time.perf_counter() - start)
        if len({each.shape for each in self._arrays}) > 1:
            raise InvalidArgumentError(
                f"components must have one shape, got {[x.shape for x in self._arrays]}"
            )
        total = functools.reduce(np.add, self._arrays)
        self._sent.increase_by(array.nbytes)
        self._duration.add(time.perf_counter() - start)
        return total, len(self._arrays)
