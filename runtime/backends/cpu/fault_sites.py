"""Faults in the heap and in the pool. Each is set for one run of a kernel, and counts only if the kernel meets it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...execution.fault_set import Injection, KernelSite
from .native import _heap, _threads


@contextmanager
def _in_allocator(injection: Injection) -> Iterator[None]:
    _heap.refuse_next(True)
    try:
        yield
    finally:
        if not _heap.refuse_next(False):
            injection.count(injection.fault, "error")


@contextmanager
def _in_pool(injection: Injection) -> Iterator[None]:
    fault = injection.fault
    _threads.disturb_next(fault.delay, fault.error is not None)
    try:
        yield
    finally:
        if not _threads.disturb_next(0, False):
            injection.count(fault, "delay" if fault.delay else "error")


SITES: dict[str, KernelSite] = {"allocator": _in_allocator, "pool": _in_pool}
