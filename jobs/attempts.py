"""What became of each main process of a job: which failed first and why, and how often training began again."""

import math
import signal
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ..monitoring import catalogue
from ..monitoring.processes.protocol import Snapshot
from ..monitoring.processes.receiver import Process
from .outcome import EXIT_CODE, OOM_KILL, Outcome, State, signal_name, stopped_by

_READINGS_KEPT = 5
_EARLY_STATUSES_KEPT, _EARLY_STATUS_LIFE = 256, 10.0
"""After this many seconds, the pid in a status may belong to another process."""
_ENDED_KEPT = 4096
"""An ended process is kept until its parent reports its exit status, a second or so later. This bounds them."""


class Reading(NamedTuple):
    """Training as one snapshot showed it."""

    steps: int
    loss: float | None
    step_time: float
    """The mean since the reading before."""


@dataclass(eq=False)
class Attempt:
    """One Python process of the job."""

    process: Process
    exception: str = ""
    peer_lost: bool = False
    status: int | None = None
    """Its exit code, or minus its signal, once its parent has reported it."""
    vanished: bool = False
    """It ended without a last snapshot."""
    ended_at: float = math.inf
    replaced: bool = False
    """A later process has become its rank's main process."""
    counted_as_restart: bool = False
    readings: deque[Reading] = field(default_factory=lambda: deque(maxlen=_READINGS_KEPT))
    step_seconds: float = 0.0

    @property
    def failed(self) -> bool:
        if self.status is not None:
            return self.status != 0
        return self.vanished or (bool(self.exception) and self.process.ending)


class Attempts:
    def __init__(self) -> None:
        self._by_pid: dict[int, Attempt] = {}
        self._ended: deque[Attempt] = deque()
        self._leads: dict[int | None, Attempt] = {}
        """Each rank's latest main process. One without a rank leads only once it has taken a step."""
        self._restarts = Counter[int | None]()
        self._any_sigkill = False
        self.culprit: int | None = None
        """The pid of the process that failed first, once the job has been judged."""
        self._early_statuses: deque[tuple[int, int, float]] = deque(maxlen=_EARLY_STATUSES_KEPT)
        """Exit statuses that a parent reported before the child's own first snapshot was read."""

    @property
    def restarts(self) -> int:
        """A launcher starts all ranks again, which is one restart."""
        return max(self._restarts.values(), default=0)

    def note_snapshot(self, process: Process, snapshot: Snapshot, now: float) -> None:
        attempt = self._attempt(process)
        attempt.exception, attempt.peer_lost = snapshot.exception, snapshot.peer_lost
        if snapshot.ending:
            attempt.ended_at = min(attempt.ended_at, now)
        if snapshot.rows.keys() & {catalogue.TRAIN_STEP_DURATION.name, catalogue.TRAIN_LOSS.name}:
            _read_training(attempt)
        if not process.worker and not attempt.replaced and (process.rank is not None or attempt.readings):
            self._lead(attempt)
        for pid, status in snapshot.reaped:
            self.note_status(pid, status)

    def note_exit(self, process: Process, now: float) -> None:
        attempt = self._attempt(process)
        attempt.vanished, attempt.ended_at = not process.ending, min(attempt.ended_at, now)
        self._count_restart(attempt)
        self._ended.append(attempt)
        if len(self._ended) > _ENDED_KEPT:
            oldest = self._ended.popleft()
            if self._by_pid.get(oldest.process.pid) is oldest:
                del self._by_pid[oldest.process.pid]

    def note_status(self, pid: int, status: int) -> None:
        self._any_sigkill |= status == -signal.SIGKILL
        if (attempt := self._by_pid.get(pid)) is not None:
            attempt.status = status
            self._count_restart(attempt)
        else:
            self._early_statuses.append((pid, status, time.monotonic()))

    def readings(self, rank: int | None) -> list[Reading]:
        """This rank's or, if it has none, those of the lowest rank that has."""
        leads = sorted(self._leads.items(), key=lambda item: (item[0] != rank, item[0] or 0))
        return next((list(lead.readings) for _, lead in leads if lead.readings), [])

    def judge(self, root: int, status: int, stop: int | None, oom_kill: bool) -> Outcome:
        """`status` is the first process's, and `stop` the signal with which the job was asked to end."""
        exit_code = status if status >= 0 else 128 - status
        if stop is not None and not (oom_kill and status == -signal.SIGKILL):
            return stopped_by(stop, exit_code)
        if status == 0:
            return Outcome(State.SUCCEEDED, 0)
        self.note_status(root, status)
        culprit = self._by_pid.get(root) if status < 0 else self._first_to_fail()
        number, exception, rank = 0, "", None
        if culprit is not None:
            exception, rank, self.culprit = culprit.exception, culprit.process.rank, culprit.process.pid
            number = -min(culprit.status or 0, 0)
        # A shell, and mpiexec, pass a child's signal on as 128 + N.
        if status < 0 or ((culprit is None or culprit.vanished) and 128 < exit_code < 128 + signal.NSIG):
            number = number or exit_code - 128
        if number == signal.SIGINT or exception == "KeyboardInterrupt":
            return stopped_by(signal.SIGINT, exit_code)
        unexplained = culprit is not None and culprit.vanished and culprit.status is None
        if oom_kill and (number == signal.SIGKILL or self._any_sigkill or (unexplained and not number)):
            return Outcome(State.KILLED, exit_code, OOM_KILL, rank)
        # An exception can end in an abort, as when a library's threads are still running at exit.
        if number and not (exception and culprit is not None and culprit.process.ending):
            return Outcome(State.KILLED, exit_code, signal_name(number), rank)
        return Outcome(State.FAILED, exit_code, exception or EXIT_CODE, rank)

    def _first_to_fail(self) -> Attempt | None:
        if failed := [lead for lead in self._leads.values() if lead.failed]:
            return min(failed, key=_order_of_blame)
        mains = [
            each for each in self._by_pid.values() if not each.process.worker and each.ended_at < math.inf
        ]
        last = max(reversed(mains), key=lambda each: each.ended_at, default=None)
        return last if last is not None and last.failed else None

    def _attempt(self, process: Process) -> Attempt:
        attempt = self._by_pid.get(process.pid)
        if attempt is None or attempt.process is not process:
            if attempt is not None and attempt.status is None and attempt.process.parent == process.parent:
                attempt.status = 0  # It became another program, by exec.
            attempt = self._by_pid[process.pid] = Attempt(process)
            for pid, status, told_at in self._early_statuses:
                if pid == process.pid and time.monotonic() - told_at < _EARLY_STATUS_LIFE:
                    attempt.status = status
        return attempt

    def _lead(self, attempt: Attempt) -> None:
        earlier = self._leads.get(attempt.process.rank)
        if earlier is not None and earlier.ended_at == math.inf:
            # Of two that are alive, the one that trains is the rank, and the other only wraps it.
            if earlier.readings or not attempt.readings:
                return
            earlier = None
        elif earlier is attempt:
            return
        self._leads = {rank: lead for rank, lead in self._leads.items() if lead is not attempt}
        self._leads[attempt.process.rank] = attempt
        if earlier is not None:
            earlier.replaced = True
            self._count_restart(earlier)

    def _count_restart(self, attempt: Attempt) -> None:
        """A restart is a failed process that was replaced. Either fact may be learned first."""
        if attempt.replaced and attempt.failed and not attempt.counted_as_restart:
            attempt.counted_as_restart = True
            self._restarts[attempt.process.rank] += 1


def _order_of_blame(attempt: Attempt) -> tuple[bool, bool, float, bool]:
    """One rank's failure brings the others down: they lose their connection, or the launcher terminates them."""
    return attempt.peer_lost, attempt.status == -signal.SIGTERM, attempt.ended_at, not attempt.vanished


def _read_training(attempt: Attempt) -> None:
    """Of several models, the one that has taken most steps stands for the process."""
    cells = attempt.process.cells
    models = cells.get(catalogue.TRAIN_STEP_DURATION.name)
    if not models:
        return
    # The count of steps is a cell of its own, which may have been read a step later than their time.
    model, (durations, _) = max(models.items(), key=lambda item: item[1][0].num)
    loss, _ = cells.get(catalogue.TRAIN_LOSS.name, {}).get(model, (None, 0))
    steps = durations.num - (attempt.readings[-1].steps if attempt.readings else 0)
    if steps > 0:
        attempt.readings.append(Reading(durations.num, loss, (durations.sum - attempt.step_seconds) / steps))
        attempt.step_seconds = durations.sum
    elif attempt.readings:
        attempt.readings[-1] = attempt.readings[-1]._replace(loss=loss)
