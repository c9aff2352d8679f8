"""Sizes the pool of threads and the heap that kernels share, and gives both their metrics."""

import os

from ....monitoring import CollectionRegistry
from ....monitoring.catalogue import kernels as metrics
from ...execution._entry import prepare_kernels
from . import host
from .native import _heap, _threads
from .native._strided import SharedUfunc

_CACHE_VARIABLE = "TAPEWATCH_KERNEL_CACHE_MIB"


def _cache_limit() -> int:
    chosen = os.environ.get(_CACHE_VARIABLE)
    if not chosen:
        return min(host.memory() // 4, 2 << 30)
    if not chosen.isdecimal():
        raise ValueError(f"{_CACHE_VARIABLE} must be a whole number of MiB, 0 or more, got {chosen!r}")
    return min(int(chosen) << 20, host.memory())


def _measure(registry: CollectionRegistry) -> None:
    metrics.KERNEL_THREADS.on(registry).get_cell().set(_threads.count)
    metrics.KERNEL_MEMORY.on(registry).get_cell("in_use").set(_heap.in_use)
    metrics.KERNEL_MEMORY.on(registry).get_cell("cached").set(_heap.cached)
    _threads.count_with(
        metrics.KERNEL_STALLS.on(registry).get_cell().increase_by,
        metrics.KERNEL_THREAD_ERRORS.on(registry).get_cell().increase_by,
    )
    _heap.count_with(
        metrics.KERNEL_ALLOCATION_ERRORS.on(registry).get_cell().increase_by,
        metrics.KERNEL_FRESH_MEMORY.on(registry).get_cell().increase_by,
    )


_threads.set_count(host.thread_count())
_heap.set_limit(_cache_limit())
prepare_kernels(_heap.install, SharedUfunc)
_measure(CollectionRegistry.default())  # There is one pool and one heap, however many contexts there are.
