"""A lock for work that is done once and runs the user's code, such as tracing a function or building a layer."""

import os
import threading
from collections.abc import Callable
from typing import TypeAlias, TypeVar

T = TypeVar("T")
_Thread: TypeAlias = tuple[int, int]
"""A process and a thread in it. What other threads held or waited for before a fork means nothing in the child."""

_awaited: dict[_Thread, "FirstUseLock"] = {}


class FirstUseLock:
    """Re-entrant, and never held by a thread that a fork has left behind.

    The user's code decides in which order such locks are taken, so two threads may each want the other's. The one
    that would complete the deadlock goes ahead without the lock, which is safe because the holder is waiting for it.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}
        self._holder: _Thread | None = None

    def run(self, work: Callable[[], T]) -> T:
        me = os.getpid(), threading.get_ident()
        try:
            _awaited[me] = self
            if self._holder_waits_for(me):
                del _awaited[me]
                return work()
            with self._locks.setdefault(me[0], threading.RLock()):
                del _awaited[me]
                try:
                    self._holder = me
                    return work()
                finally:
                    self._holder = None
        finally:
            _awaited.pop(me, None)

    def _holder_waits_for(self, me: _Thread) -> bool:
        """Whether the holder is this thread, or waits for it through any number of locks."""
        seen, holder = set(), self._holder
        while holder is not None and holder != me and holder[0] == me[0] and holder not in seen:
            seen.add(holder)
            lock = _awaited.get(holder)
            holder = None if lock is None else lock._holder
        return holder == me


BUILDING = FirstUseLock()
"""Held while a layer makes its variables, or an optimizer its slots."""
