"""Calls the functions of callback gauges, so that none of them can hold up an export.

A plain collection calls them itself, one after another. Within `time_limit`, which every exporter uses, they run
in short-lived threads, and the collection goes on without those that are late.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ._cells import CallbackGaugeCell, CellTable
from .incidents import CALLBACK_ERRORS
from .values import Value

# Below the shorter wait, a busy machine would make healthy functions late.
SHORTEST_WAIT, LONGEST_WAIT = 0.25, 2.0
ASSUMED_TIMEOUT = 2.0
"""For an export whose reader does not say how long it will wait."""
# A stuck call cannot be ended, so it keeps its thread. The second limit leaves threads for the other metrics.
MAX_THREADS, MAX_THREADS_PER_METRIC = 64, 8
_WAITS = 10

Rows = list[tuple[tuple[str, ...], Value, int]]


@dataclass
class TimeLimit:
    seconds: float
    counts_failures: bool
    late_metrics: set[str] = field(default_factory=set)


_limit: ContextVar[TimeLimit | None] = ContextVar("callback_time_limit", default=None)


@contextmanager
def time_limit(
    export_timeout: float = ASSUMED_TIMEOUT, *, counts_failures: bool = True
) -> Iterator[TimeLimit]:
    """Gives the callbacks of each collection in the block half of an export's time, within the bounds above."""
    seconds = min(max(SHORTEST_WAIT, export_timeout / 2), LONGEST_WAIT)
    token = _limit.set(limit := TimeLimit(seconds, counts_failures))
    try:
        yield limit
    finally:
        _limit.reset(token)


@dataclass(eq=False)
class _Call:
    table: CellTable
    labels: tuple[str, ...]
    cell: CallbackGaugeCell
    function: object
    outcome: Value | BaseException | None = None
    abandoned: bool = False
    """The collection that made the call has gone on without it."""

    def run(self) -> None:
        try:
            self.outcome = self.cell._call()
        except BaseException as error:  # Such as asyncio's CancelledError, which would end an exporter.
            in_main_thread = threading.current_thread() is threading.main_thread()
            if in_main_thread and isinstance(error, KeyboardInterrupt | SystemExit):
                raise  # It may have come from a signal.
            self.outcome = error


def read(tables: Iterable[CellTable]) -> dict[CellTable, Rows]:
    """Each table's cells, as in its `snapshot`. Those that fail or are late are counted and left out."""
    rows: dict[CellTable, Rows] = {table: [] for table in tables}
    calls = [_Call(table, labels, cell, cell._function) for table in rows for labels, cell in table.items()]
    limit = _limit.get()
    if limit is None:
        for call in calls:
            call.run()
    elif calls:
        _Batch(calls).run(limit.seconds)
    for call in calls:
        outcome = call.outcome
        if outcome is None and limit is not None:
            limit.late_metrics.add(call.table.name)
            outcome = TimeoutError(f"no value for {list(call.labels)} within {limit.seconds:.2g} s")
        if isinstance(outcome, BaseException):
            if limit is None or limit.counts_failures:
                call.table.metric._report(CALLBACK_ERRORS, outcome)
        elif outcome is not None:
            rows[call.table].append((call.labels, outcome, 0))
    return rows


class _Threads:
    """The calls in progress in this process. The lock is re-entrant, as a signal handler may export."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.calls: set[_Call] = set()
        self.count = 0


class _Batch:
    """One collection's calls. One thread makes them in order, and others join in only if it falls behind."""

    def __init__(self, calls: list[_Call]) -> None:
        self._calls, self._threads = set(calls), _threads
        self._waiting: dict[CellTable, deque[_Call]] = {}
        self._working = 0
        self._idle = threading.Event()
        with self._threads.lock:
            stuck = {(call.cell, id(call.function)) for call in self._threads.calls if call.abandoned}
        for call in calls:
            if (call.cell, id(call.function)) not in stuck:
                self._waiting.setdefault(call.table, deque()).append(call)

    def run(self, seconds: float) -> None:
        try:
            # Many short waits, so that code which holds the GIL for long uses up one, and not all of the time.
            for _ in range(_WAITS):
                self._add_threads()
                if not self._working or self._idle.wait(seconds / _WAITS):
                    break
        finally:
            with self._threads.lock:
                self._waiting.clear()
                for call in self._calls & self._threads.calls:
                    call.abandoned = True

    def _add_threads(self) -> None:
        """Starts the first thread, or doubles their number."""
        for _ in range(max(self._working, 1)):
            with self._threads.lock:
                if not self._waiting or self._threads.count >= MAX_THREADS:
                    return
                self._threads.count += 1
                self._working += 1
                self._idle.clear()
            try:
                threading.Thread(target=self._work, name="tapewatch-callbacks", daemon=True).start()
            except RuntimeError:
                # Python 3.12 starts no thread at exit, and the last export still wants values.
                self._work()

    def _work(self) -> None:
        try:
            while call := self._next():
                try:
                    call.run()
                finally:
                    with self._threads.lock:
                        self._threads.calls.discard(call)
        finally:
            with self._threads.lock:
                self._threads.count -= 1
                self._working -= 1
                if not self._working:
                    self._idle.set()

    def _next(self) -> _Call | None:
        with self._threads.lock:
            # The calls of another collection that is under way must not make this one skip a cell.
            busy = [call.table for call in self._threads.calls if call.abandoned or call in self._calls]
            for table, queue in self._waiting.items():
                if busy.count(table) < MAX_THREADS_PER_METRIC:
                    self._threads.calls.add(call := queue.popleft())
                    if not queue:
                        del self._waiting[table]
                    return call
        return None


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    global _threads
    _threads = _Threads()


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
