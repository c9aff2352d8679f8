"""Times a PyTorch run's phases and steps: by the host's clock, and on a GPU by the device's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...training import TrainingMonitor
from .device import DeviceQueue

_STEP_PHASES = ("forward", "backward", "optimizer", "other")

Totals = dict[str | None, float]


class StepClock:
    """A step's time is all since the step before that is no wait for data, pause or compilation.

    The host runs ahead of a GPU, so its clock charges the device's work to whatever waits next. There, each change
    of phase also records an event. Once two have happened, the phase between them is corrected by the difference
    of the two clocks, and a step is recorded only then.
    """

    def __init__(self, monitor: TrainingMonitor, queue: DeviceQueue) -> None:
        for phase in ("data", "forward"):  # So that the monitor does not book the durations a second time.
            monitor._note_phase(phase)
        self._monitor, self._queue, self.host = monitor, queue, monitor._clock
        self.enter: Callable[..., str | None] = self.host.enter
        self.is_on_host = True
        self._latest: tuple[Any, float] | None = None
        """The last event, and the host's time when it was recorded."""
        self._correction = self._data_correction = self._all_data_corrections = 0.0
        """What the device's clock adds to the step under way, to the next wait for data, and to all waits."""
        totals = self.totals()
        self._counted, self._other = sum(totals[phase] for phase in _STEP_PHASES), totals["other"]

    def use_device(self, gpu: Any) -> None:
        self._queue.gpu, self.enter, self.is_on_host = self._queue.gpu or gpu, self._enter_and_mark, False

    def _enter_and_mark(self, phase: str | None, was: str | None = None) -> str | None:
        previous = self.host.enter(phase, was)
        self._mark(was or previous)
        return previous

    def totals(self) -> Totals:
        self.enter(self.host.phase)
        return self.host.totals

    def rebook(self, since: Totals, target: str) -> None:
        """Gives `target` what has been booked to data and to steps since those totals were taken."""
        totals = self.totals()
        for phase in ("data", *_STEP_PHASES):
            self.host.move(max(totals[phase] - since[phase], 0.0), phase, target)

    def leave_out_idle_time(self) -> None:
        """What has been booked to `other` since the last step, as between two passes, is no part of the next."""
        other = self.totals()["other"]
        self._counted, self._other = self._counted + other - self._other, other

    def time_in_data(self) -> float:
        """By the host's clock alone."""
        return self.totals()["data"] - self._all_data_corrections

    def record_wait(self, seconds: float) -> None:
        """Call it when the batch has come. A wait during which a GPU has work to do costs nothing."""
        if self._latest is None:
            self._monitor.record_data_wait(seconds)
        else:
            self._queue.after(self._latest[0], partial(self._record_wait, seconds))

    def _record_wait(self, seconds: float, happened: bool) -> None:
        seconds += self._data_correction
        self._data_correction = min(seconds, 0.0)  # Batches that were fetched together share a correction.
        self._monitor.record_data_wait(max(seconds, 0.0))

    def end_step(self, examples: int, tokens: int, steps: int = 1) -> None:
        self.enter("other")
        counted, self._other = self.host.time_in(_STEP_PHASES), self.host.time_in(("other",))
        duration, self._counted = counted - self._counted, counted
        if self.is_on_host and steps == 1 and duration >= 0:
            self._monitor._count_step(duration, examples, tokens)
        elif self._latest is None:
            self._record(duration, examples, tokens, steps)
        else:
            self._queue.after(self._latest[0], partial(self._record, duration, examples, tokens, steps))

    def _record(self, duration: float, examples: int, tokens: int, steps: int, happened: bool = True) -> None:
        duration, self._correction = (duration + self._correction) / steps, 0.0
        self._data_correction = 0.0
        if duration < 0:
            duration = 0.0
        self._monitor.record_step(duration, examples, tokens)
        for _ in range(1, steps):
            self._monitor.record_step(duration)

    def _mark(self, closed: str | None) -> None:
        if self._queue.is_capturing():
            self._latest = None
            return
        earlier, self._latest = self._latest, (self._queue.mark(), self.host.since)
        if earlier is not None and closed is not None:
            self._queue.after(self._latest[0], partial(self._correct, closed, earlier, self._latest))
        self._queue.poll()

    def _correct(self, phase: str, start: tuple[Any, float], end: tuple[Any, float], happened: bool) -> None:
        if happened:
            # These add up to how far the device is behind, so the phases still add up to the run's time.
            difference = start[0].elapsed_time(end[0]) / 1000 - (end[1] - start[1])
            self.host.move(difference, None, phase)
            if phase == "data":
                self._data_correction += difference
                self._all_data_corrections += difference
            elif phase in _STEP_PHASES:
                self._correction += difference
                self._counted += difference
                self._other += difference if phase == "other" else 0.0
