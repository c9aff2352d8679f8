"""Takes a run's history, on a thread of its own, so that a slow disk holds up neither the job nor its exporters."""

import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...monitoring import catalogue
from ...monitoring.runs.marks import Mark
from ...monitoring.source import Source, own_registry
from ..faults import Fault
from ..outcome import Outcome
from . import readings
from .folder import Writer
from .format import FORMAT, VERSION, Ending, Header, Record, Sample, Stall, Steps, decode, encode
from .history import History

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _LONGEST_BETWEEN_DETAILS = 0.5, 10.0, 60.0
_SHARE_OF_A_CORE = 0.008
_STALLS_KEPT, _STACK_LINES, _LINE_LENGTH = 3, 500, 500
_PATIENCE = 30.0
"""How long the end of a run waits for a disk that does not answer."""

_FAILURES = {
    "collect": "cannot read the metrics for the record",
    "write": "cannot write the record",
    "report": "cannot make the report",
}


class Recorder:
    """Without a `folder` the history is only held in memory, for the verdict. No method raises.

    `marks(rank, model)` gives the ends of that model's steps, in Unix time.
    """

    def __init__(
        self,
        source: Source,
        marks: Callable[[int | None, str], Sequence[Mark]],
        folder: Path | None,
        say: Callable[[str], None],
        fault: Fault | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.folder = folder
        self._source, self._marks, self._say, self._fault, self._clock = source, marks, say, fault, clock
        self._registry = own_registry(source)
        errors = catalogue.RUN_RECORD_ERRORS.on(self._registry)
        self._errors = {operation: errors.get_cell(operation) for operation in _FAILURES}
        self._explained: set[str] = set()
        self._writer = None if folder is None else Writer(folder)
        self._samples, self._details = History(1000, 2**20), History(32, 2**20)
        self._stalls = deque[bytes](maxlen=_STALLS_KEPT)
        self._unwritten = deque[bytes]()
        self._header = self._steps = self._ending = b""
        self._began, self._started, self._detail_due = clock(), time.time(), 0.0
        self._outcome: tuple[Outcome, Sequence[str]] | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tapewatch-record", daemon=True)
        self.is_written = False
        """Whether the whole record, with its ending, is in the folder."""

    def describe(self, command: Sequence[str], name: str | None) -> None:
        self._header = encode(Header(FORMAT, VERSION, self._started, readings.program(command), name))

    def start(self, command: Sequence[str], name: str | None) -> None:
        self.describe(command, name)
        with self.guarded("collect"):
            self._thread.start()

    def note_stall(self, idle: float, stacks: Sequence[str]) -> None:
        line = encode(Stall(self._elapsed(), idle, _bounded(stacks)))
        self._stalls.append(line)
        self._unwritten.append(line)

    def end(self, outcome: Outcome, traceback: Sequence[str] = ()) -> None:
        self._outcome = outcome, traceback
        self._stop.set()
        if self._thread.ident is None:
            self._finish()
            return
        self._thread.join(_PATIENCE)
        with self.guarded("write"):
            if self._thread.is_alive():
                raise TimeoutError(f"the disk has not answered for {_PATIENCE:g} s")

    def close(self) -> None:
        self._stop.set()
        if self._writer is not None:
            self._writer.close()

    def record(self) -> Record:
        return decode(self._lines())

    @contextmanager
    def guarded(self, operation: str) -> Iterator[None]:
        """Counts a failure instead of raising it, and explains the first of its kind."""
        try:
            yield
        except Exception as error:
            self._errors[operation].increase_by(1)
            if operation not in self._explained:
                self._explained.add(operation)
                where = "" if self.folder is None else f" in {self.folder}"
                cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
                self._say(f"{_FAILURES[operation]}{where}: {cause}. This does not affect the job.")

    def take(self) -> float:
        """Adds to the history, and says in how many seconds to do so again."""
        self._collect()
        self._write()
        return min(max(self._elapsed() / 100, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)

    def _run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            began = time.thread_time()
            # Under `tapewatch train` this thread shares the GIL with training.
            pause = max(self.take(), min((time.thread_time() - began) / _SHARE_OF_A_CORE, _LONGEST_INTERVAL))
        self._finish()

    def _finish(self) -> None:
        if self._outcome is None:
            return
        outcome, traceback = self._outcome
        self._detail_due = 0.0
        self._collect()
        how = outcome.state.value, outcome.exit_code, outcome.cause, outcome.rank
        self._ending = encode(Ending(self._elapsed(), *how, _bounded(traceback)))
        if self._writer is not None:
            self._writer.start_over()
        self.is_written = self._write()

    def _collect(self) -> None:
        with self.guarded("collect"):
            now = self._elapsed()
            is_detailed = now >= self._detail_due
            names = readings.SAMPLE_METRICS + readings.DETAIL_METRICS * is_detailed
            collected = self._source.collect_metrics(names=names)
            sample = readings.sample(collected, now)
            self._keep(self._samples, now, encode(sample))
            if is_detailed:
                self._detail_due = now + min(now / 10, _LONGEST_BETWEEN_DETAILS)
                self._keep(self._details, now, encode(readings.detail(collected, sample)))
                self._take_steps(sample)

    def _keep(self, history: History, now: float, line: bytes) -> None:
        history.add(now, line)
        self._unwritten.append(line)

    def _take_steps(self, sample: Sample) -> None:
        if (rank := readings.lead(sample)) is not None:
            marks = self._marks(int(rank) if rank else None, sample.ranks[rank].model or "")
            # Setting the system's clock back could put the steps before the run's start.
            origin = min(self._started, marks[0].seconds) if marks else 0
            rows = [
                (steps, round(at - origin, 6), round(max(paused, 0), 6), loss)
                for steps, at, paused, loss in marks
            ]
            if (line := encode(Steps(rows))) != self._steps:
                self._steps = line
                self._unwritten.append(line)

    def _write(self) -> bool:
        new = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
        if self._writer is not None:
            with self.guarded("write"):
                if self._fault is not None and self._fault.hits():
                    catalogue.FAULTS_INJECTED.on(self._registry).get_cell("record", "error").increase_by(1)
                    self._writer.start_over()
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                self._writer.write(new, self._lines)
                return True
        return False

    def _lines(self) -> list[bytes]:
        """The ending comes early, so that a copy which was cut short still tells it."""
        histories = self._samples.lines() + self._details.lines()
        return [self._header, self._ending, *self._stalls.copy(), self._steps, *histories]

    def _elapsed(self) -> float:
        return round(self._clock() - self._began, 3)


def _bounded(lines: Sequence[str]) -> list[str]:
    return [line[:_LINE_LENGTH] for line in lines[:_STACK_LINES]]
