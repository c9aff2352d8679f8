"""The work that has been started on one device, and a thread that sees it complete.

Every executable takes the stream's flag, and gives it back raised if one of its own checks failed. While the flag is
up no executable changes a variable. So the host can run ahead, and a failure still leaves the state as it was before
the failed call. The flag comes down when the failure has been raised to the user.
"""

import atexit
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...errors import OpError
from . import client

_log = logging.getLogger("tapewatch")
_MAX_AHEAD = 64
"""Executions that may be unfinished. Each keeps its inputs and outputs in memory."""


class Execution:
    """One run of an executable. `finish(report, seconds)` books it, and gives its own failure if it had one."""

    report: Any
    """A small output, which is never donated."""

    def __init__(self, finish: Callable[[Array, float], OpError | None]) -> None:
        self.finish: Callable[[Array, float], OpError | None] | None = finish
        self.error: OpError | None = None
        self.started = time.perf_counter()
        # A bare lock, since an interrupt can tear the Python code of an Event.
        self.running = threading.Lock()
        self.running.acquire()

    def wait(self) -> None:
        with self.running:
            pass


class Stream:
    """There is one for each device in the process, whichever contexts use it."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.lock = threading.RLock()
        """Held from taking variables' buffers until their successors are stored."""
        self.flag = self._flag_down = client.put(np.array(False), device)
        self.failure: OpError | None = None
        self.last: Execution | None = None
        self.pending: queue.SimpleQueue[Execution] = queue.SimpleQueue()
        self.most_scratch = 0
        threading.Thread(target=self._watch, name="tapewatch-xla", daemon=True).start()
        atexit.register(self._finish)

    def make_room(self) -> None:
        if self.pending.qsize() >= _MAX_AHEAD:
            self.drain()

    def drain(self) -> None:
        if (last := self.last) is not None:
            last.wait()

    def synchronize(self, wait: bool = True) -> None:
        if wait:
            self.drain()
        if (failure := self.failure) is not None:
            self._raise(failure)

    def check(self, execution: Execution | None) -> None:
        """Waits for an execution, and raises the failure that spoiled its results, if one did."""
        if execution is not None:
            execution.wait()
            if execution.error is not None:
                self._raise(execution.error)

    def _raise(self, failure: OpError) -> None:
        with self.lock:
            if self.failure is failure:
                self.drain()
                self.flag, self.failure = self._flag_down, None
        # A new exception, since the stored one's traceback would grow and hold frames.
        raise type(failure)(*failure.args)

    def _watch(self) -> None:
        free_since = 0.0
        while True:
            free_since = self._settle(self.pending.get(), free_since)

    def _settle(self, execution: Execution, free_since: float) -> float:
        """The device works in order, so an execution has had it since the one before was done."""
        try:
            report = np.asarray(execution.report)
            now = time.perf_counter()
            assert execution.finish is not None
            failure = execution.finish(report, now - max(execution.started, free_since))
        except Exception as error:
            now, failure = time.perf_counter(), client.translated(error)
        execution.error = self.failure = self.failure or failure
        execution.report = execution.finish = None
        execution.running.release()
        return now

    def _finish(self) -> None:
        self.drain()
        if self.failure is not None:
            _log.error(
                "A function failed on an XLA device, and none of its results was read: %s", self.failure
            )


_streams: dict[Any, Stream] = {}
_opening = threading.Lock()


def stream_of(device: Any) -> Stream:
    with _opening:
        return _streams.get(device) or _streams.setdefault(device, Stream(device))
