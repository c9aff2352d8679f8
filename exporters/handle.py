"""The life of a running exporter: closed at exit, and inert in a forked child."""

import atexit
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Self, TypeVar

from ..monitoring.copying import Unpicklable
from ..monitoring.ending import close_runs

HandleT = TypeVar("HandleT", bound="Handle")

_running: "set[Handle]" = set()


class Handle(Unpicklable, ABC):
    """A running exporter. It runs until `close()`, the end of its `with` block or the interpreter's exit."""

    def close(self) -> None:
        """Stops the exporter. Closing it again does nothing."""
        if self in _running:
            self._stop()
            self._wait()
            _running.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self not in _running

    def _started(self) -> None:
        _running.add(self)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            from multiprocessing.util import Finalize

            # A worker that multiprocessing forked ends in os._exit, which skips atexit.
            Finalize(None, _close_all, exitpriority=0)

    @abstractmethod
    def _stop(self) -> None:
        """Tells the exporter's thread to finish, without waiting. May be called more than once."""

    @abstractmethod
    def _wait(self) -> None:
        """Waits, for a bounded time, until it has finished."""

    @abstractmethod
    def _detach_after_fork(self) -> None:
        """In a forked child, lets go of what belongs to the parent without disturbing it."""


def close_together(handles: Iterable[Handle]) -> None:
    """Closes several exporters in the time that the slowest takes: all are told before any is waited for."""
    handles = [handle for handle in handles if not handle.closed]
    for handle in handles:
        handle._stop()
    for handle in handles:
        handle.close()


def running(kind: type[HandleT]) -> list[HandleT]:
    """This process's exporters of one kind that have not been closed."""
    return [handle for handle in list(_running) if isinstance(handle, kind)]


def _close_all() -> None:
    close_runs()
    close_together(list(_running))


def _detach_all() -> None:
    while _running:
        _running.pop()._detach_after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_all)
