"""The thread that exports at intervals, on request and at the end, each time against a deadline."""

import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from ..monitoring import callbacks
from .arguments import MAX_SECONDS, seconds
from .errors import Failure, Reason
from .handle import Handle
from .health import Health, log

DEFAULT_INTERVAL = 10.0
DEFAULT_TIMEOUT = 10.0

_FIRST_BACKOFF = 0.1
_LAST_BACKOFF = 15.0
_MAX_RETRY_AFTER = 300.0
# Exports may be given no time limit, but a program must still be able to end.
_LONGEST_WAIT_WITHOUT_TIMEOUT = 30.0
# Callers wait this much past the deadline, so that an export that timed out has counted its failure.
_GRACE = 0.25


@dataclass(frozen=True)
class Schedule:
    interval: float
    timeout: float
    """Infinite for no limit."""

    @property
    def callers_timeout(self) -> float:
        """How long `flush` and `close` wait."""
        return _LONGEST_WAIT_WITHOUT_TIMEOUT if self.timeout == math.inf else self.timeout

    @classmethod
    def checked(cls, interval: float | None, timeout: float | None) -> "Schedule":
        return cls(
            DEFAULT_INTERVAL if interval is None else seconds("interval", interval, may_be_infinite=True),
            DEFAULT_TIMEOUT if timeout is None else seconds("timeout", timeout),
        )


@dataclass(frozen=True)
class Deadline:
    """When one export must be over, on the monotonic clock."""

    at: float
    sleep: Callable[[float], bool]
    """Says False if it was cut short, because a flush or the final export is waiting."""

    def pause(self, duration: float, reserve: float = 0) -> bool:
        """Waits, unless that would leave less than `reserve` seconds. Says whether to go on."""
        return time.monotonic() + duration + reserve < self.at and (duration <= 0 or self.sleep(duration))


class Retries:
    """Exponential backoff with jitter. A receiver's request for a pause outlasts the export that met it."""

    def __init__(self, *, repeat_unconfirmed: bool = True) -> None:
        self._repeat_unconfirmed = repeat_unconfirmed
        self._quiet_until = -math.inf

    def deliver(self, send: Callable[[float], Failure | None], deadline: Deadline) -> Failure | None:
        """Calls `send(deadline.at)` until it succeeds, fails for good, or the time is up."""
        quiet = self._quiet_until - time.monotonic()
        if not deadline.pause(max(quiet, 0)):
            if quiet > 0:
                return Failure(Reason.THROTTLED, "the receiver asked for a pause", retryable=True)
            return Failure(Reason.TIMEOUT, "no time was left to send", retryable=True)
        backoff = _FIRST_BACKOFF
        while True:
            began = time.monotonic()
            failure = send(deadline.at)
            if failure is None or not failure.retryable:
                return failure
            asked = min(failure.retry_after or 0, _MAX_RETRY_AFTER)
            self._quiet_until = time.monotonic() + asked
            if backoff > _LAST_BACKOFF or (failure.unconfirmed and not self._repeat_unconfirmed):
                return failure
            # The job may have seeded the global generator, and drawing from it would change its results.
            wait = max(asked, backoff * random.SystemRandom().uniform(0.8, 1.2))
            # Retry only with time left for the answer. Without one, we could not tell whether the data arrived.
            if not deadline.pause(wait, reserve=time.monotonic() - began + _FIRST_BACKOFF):
                return failure
            backoff *= 2


@dataclass
class _Request:
    deadline: float
    final: bool = False
    accepted: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> bool:
        return self.done.wait(self.deadline + _GRACE - time.monotonic()) and self.accepted


class Pusher(Handle):
    """What `push_otlp`, `push_gateway` and `write_textfile` return. `close()` exports once more.

    Every export runs in the pusher's own thread, which callers only wait for. So `flush` and `close` keep their
    deadline whatever the export is stuck in, such as a name lookup or a disk.

    An `interval` of `math.inf` exports only then and at `flush()`. `timeout` (10 seconds) is one deadline for an
    export in flight, the new export and its retries. `flush()` and `close()` return within a quarter of a second
    of it. Several pushers share one deadline at exit and in `exporters.close_together(pushers)`.

    Retries back off exponentially, with jitter, until the deadline or for about 25 seconds. A requested pause, of
    up to five minutes, also holds for later exports.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        # Its put() is re-entrant, so a signal handler may flush or close.
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._waiting: list[_Request] = []
        self._final: _Request | None = None
        self._delta_route: object = None

    def flush(self, timeout: float | None = None) -> bool:
        """Exports now. True only if all that was recorded before the call was accepted within the timeout."""
        timeout = self._schedule.callers_timeout if timeout is None else seconds("timeout", timeout)
        if self.closed or self._final is not None:
            return False
        request = _Request(time.monotonic() + timeout)
        self._requests.put(request)
        return request.wait()

    def _start(self, export: Callable[[Deadline], Failure | None], health: Health) -> "Pusher":
        self._export, self._health = export, health
        threading.Thread(target=self._run, name=f"tapewatch-{health.exporter}", daemon=True).start()
        self._started()
        return self

    def _stop(self) -> None:
        if self._final is None:
            self._final = _Request(time.monotonic() + self._schedule.callers_timeout, final=True)
            self._requests.put(self._final)

    def _wait(self) -> None:
        if self._final is not None and not self._final.wait() and not self._final.done.is_set():
            # No later export will make up for this one, so it is logged even within an outage.
            self._health.fail(
                Failure(Reason.TIMEOUT, "the last export did not finish in time"), always_log=True
            )

    def _detach_after_fork(self) -> None:
        """The thread did not survive the fork, and no connection is kept between exports."""

    def _run(self) -> None:
        due = time.monotonic() + self._schedule.interval
        while True:
            self._sleep(due - time.monotonic())
            requests, self._waiting = self._waiting, []
            due = time.monotonic() + self._schedule.interval
            if requests:
                deadline = Deadline(max(request.deadline for request in requests), _sleep_through)
            else:
                deadline = Deadline(time.monotonic() + min(self._schedule.timeout, MAX_SECONDS), self._sleep)
            final = any(request.final for request in requests)
            with callbacks.time_limit(deadline.at - time.monotonic()) as limit:
                accepted = self._export_once(deadline)
            if final and limit.late_metrics:
                log.warning(
                    "A callback in the last export did not finish in time, so %s lacks a last value",
                    ", ".join(sorted(limit.late_metrics)),
                )
            for request in requests:
                request.accepted = accepted
                request.done.set()
            if final:
                return
            # Slow exports must not run back to back, which would starve the job.
            due = max(due, time.monotonic() + self._schedule.interval / 2)

    def _sleep(self, duration: float) -> bool:
        """Sleeps until there are requests, and takes them all in. Says whether there are none."""
        try:
            if not self._waiting:
                self._waiting.append(
                    self._requests.get(timeout=None if duration == math.inf else max(duration, 0))
                )
            while True:
                self._waiting.append(self._requests.get_nowait())
        except Empty:
            return not self._waiting

    def _export_once(self, deadline: Deadline) -> bool:
        began = self._health.begin()
        try:
            failure = self._export(deadline)
        except Exception as error:
            failure = Failure.internal(error)
        self._health.end(began, failure)
        return failure is None


def _sleep_through(duration: float) -> bool:
    time.sleep(duration)
    return True
