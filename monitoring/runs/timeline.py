"""The figures of a run that change as time passes. They are brought up to date by each collection."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from .. import catalogue
from ..builtin import Builtin
from ..metrics import Metric
from ..phase_names import PAUSES, PHASES, WORK
from ..registry import CollectionRegistry
from . import restarts
from .marks import Mark, StepMarks, in_unix_time
from .phases import PhaseClock
from .progress import Progress

_GAUGES: tuple[Builtin[Any], ...] = (
    catalogue.TRAIN_PHASE_START, catalogue.TRAIN_GOODPUT, catalogue.TRAIN_CURRENT_STEP,
    catalogue.TRAIN_PLANNED_STEPS, catalogue.TRAIN_PROGRESS, catalogue.TRAIN_TIME_LEFT,
    catalogue.TRAIN_STEP_FLOPS, catalogue.TRAIN_PEAK_FLOPS, catalogue.TRAIN_FLOP_UTILIZATION,
)  # fmt: skip
DERIVED: tuple[Builtin[Any], ...] = (
    *_GAUGES,
    catalogue.TRAIN_PHASE,
    catalogue.TRAIN_PHASE_TIME,
    catalogue.TRAIN_KEPT_TIME,
)
"""The metrics that are written here alone."""


class Timeline:
    """Monitors with the same model and registry write the same series, so they share one of these."""

    def __init__(self, model: str, registry: CollectionRegistry) -> None:
        self._model, self._registry = model, registry
        # Converting a moment anew would give a slightly different time, which a reader could take for progress.
        self._unix_time = functools.lru_cache(maxsize=4)(_unix_time)
        self._gauges: list[Metric[Any]] = [gauge.on(registry) for gauge in _GAUGES]
        self._phase = catalogue.TRAIN_PHASE.on(registry)
        self._phase_time = catalogue.TRAIN_PHASE_TIME.on(registry)
        self._kept_time = catalogue.TRAIN_KEPT_TIME.on(registry)
        self._last_progress = catalogue.TRAIN_LAST_PROGRESS.on(registry)
        self.clock = PhaseClock()
        self.progress: Progress | None = None
        """That of the monitor which last began to train."""
        # Only the default registry reaches a supervisor.
        self._is_supervised = registry is CollectionRegistry.default()
        self._earlier = restarts.load(model) if self._is_supervised else None
        self._inherited_step = self._earlier.furthest_step if self._earlier else 0
        self._reset()

    @staticmethod
    def of(model: str, registry: CollectionRegistry) -> "Timeline":
        key = (id(registry), model)  # A timeline keeps its registry alive, so the id is not reused.
        return _timelines.get(key) or _timelines.setdefault(key, Timeline(model, registry))

    def _reset(self) -> None:
        self.clock.reset()
        self.step_marks = StepMarks()
        self._saved_marks: list[Mark] = []
        self.idle_phase: str | None = None
        """What is open when nothing else is: `startup` until the first step, then `other`, and None once over."""
        self.follow_device: Callable[[], str | None] | None = None
        """Gives the phase of an adapter whose steps run on while the loop does something else."""
        self.completed_time = self.repeated_time = self._kept = 0.0
        self._is_settled = False
        """The run is over and its final figures are saved, so later collections need not write the file."""
        self._lock = threading.RLock()

    def start(self, progress: Progress) -> None:
        self._registry._refreshers[Timeline, self._model] = self.refresh
        if self.progress is not progress or self.idle_phase is None:
            progress.forget_pace()
        self.progress = progress
        if self.idle_phase is None:
            self.idle_phase = "startup"
            self.clock.enter(self.clock.phase or "startup")
            if self._is_supervised:  # A step or a phase from before the start is on the clock already.
                unseen = restarts.take_time_before_start(self._earlier) - self.clock.closed_time()
                self.clock.move(max(unseen, 0.0), None, "startup")

    def finish(self) -> None:
        self.idle_phase = self.follow_device = None
        self.clock.enter(None)
        self.refresh()

    def leave(self, previous: str | None) -> None:
        """Goes back to the phase that a block found open. The run may have begun or ended within the block."""
        if self.follow_device is not None and previous not in PAUSES:
            previous = self.follow_device()  # The step that was in flight may have ended since.
        self.clock.enter(self.idle_phase if previous in (None, "startup", "other") else previous)

    def take_inherited_step(self) -> int:
        """The furthest step of the process whose place this one took."""
        step, self._inherited_step = self._inherited_step, 0
        return step

    def refresh(self) -> None:
        with self._lock:
            if (progress := self.progress) is not None:
                phase, since = self.clock.open
                self._write_times(self.clock.take_report())
                self._write_phase(phase)
                self._write_progress(progress, phase, since)
                self._save_marks()

    def _write_times(self, report: dict[str, float]) -> None:
        for name in PHASES:
            self._phase_time.get_cell(self._model, name).increase_by(report.get(name, 0.0))
        # The phases also hold steps that failed or have not ended, and a step's duration may hold a compilation.
        working = min(sum(self.clock.reported[name] for name in WORK), self.completed_time)
        growth = max(working - self.repeated_time - self._kept, 0.0)
        self._kept += growth
        self._kept_time.get_cell(self._model).increase_by(growth)

    def _write_phase(self, phase: str | None) -> None:
        for name in PHASES:
            self._phase.get_cell(self._model, name).set(int(name == phase))
        if self.idle_phase is not None:
            paused_until = time.perf_counter() if phase in PAUSES else self.clock.pause_ended
            if paused_until is not None:  # The wait for the next step begins when a pause ends.
                cell = self._last_progress.get_cell(self._model)
                cell.set(max(cell.value(), self._unix_time(paused_until)))

    def _write_progress(self, progress: Progress, phase: str | None, since: float) -> None:
        run_time, kept_time = sum(self.clock.reported.values()), self._kept
        if self._earlier is not None:
            run_time, kept_time = run_time + self._earlier.run_time, kept_time + self._earlier.kept_time
        is_running = self.idle_phase is not None
        time_left = progress.time_left()
        values = (
            None if phase is None else self._unix_time(since),
            kept_time / run_time if run_time else None,
            progress.step,
            progress.planned,
            progress.share_done(),
            time_left if is_running or time_left == 0 else None,
            progress.step_flops,
            progress.peak_flops,
            progress.flop_utilization(),
        )
        for gauge, value in zip(self._gauges, values, strict=True):
            if value is None:
                gauge.remove_cell(self._model)
            else:
                gauge.get_cell(self._model).set(value)
        if self._is_supervised and not self._is_settled:
            furthest = max(progress.step, progress.furthest, self._inherited_step)
            restarts.save(self._model, restarts.Attempt(furthest, run_time, kept_time, time.time()))
        self._is_settled = not is_running

    def _save_marks(self) -> None:
        if (
            self._is_supervised
            and restarts.is_supervised()
            and self.step_marks.marks[-1:] != self._saved_marks
        ):
            self._saved_marks = self.step_marks.marks[-1:]
            restarts.save_marks(self._model, self.step_marks.origin, self.step_marks.marks[:])


_timelines: weakref.WeakValueDictionary[tuple[int, str], Timeline] = weakref.WeakValueDictionary()


def marks_of(model: str, registry: CollectionRegistry) -> list[Mark]:
    """Those of a model that trains in this process, in Unix time."""
    timeline = _timelines.get((id(registry), model))
    return [] if timeline is None else in_unix_time(timeline.step_marks.origin, timeline.step_marks.marks[:])


def _unix_time(moment: float) -> float:
    return time.time() - (time.perf_counter() - moment)


def _stop_in_child() -> None:
    """The parent goes on counting the run's time, and a loader's worker must not count it again."""
    for timeline in list(_timelines.values()):
        timeline._reset()
        timeline.progress = None


os.register_at_fork(after_in_child=_stop_in_child)
