"""Training metrics for any loop, in any framework."""

import math
import operator
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self, SupportsFloat, SupportsIndex, TypeVar

from . import catalogue
from .metrics import DoubleGauge
from .phase_names import PAUSES, PHASES, WORK
from .registry import CollectionRegistry
from .runs import restarts
from .runs.marks import Mark
from .runs.progress import Progress
from .runs.timeline import Timeline

T = TypeVar("T")

SCRIPT_MONITORS: "weakref.WeakSet[TrainingMonitor]" = weakref.WeakSet()
"""The program's own monitors on the default registry, from their creation until they finish.

While there is one, an automatic watcher records nothing, so that no step counts twice.
"""

_call: Callable[..., object] = operator.call
_MAX_STEP = 2**63 - 1


class TrainingMonitor:
    """Records a run's progress under `/tapewatch/train/`.

        with TrainingMonitor() as monitor:
            for x, y in monitor.batches(loader):
                with monitor.step(examples=len(x)):
                    monitor.record_loss(train_step(x, y))

    A gauge has no series until its first value, so that a loss of 0 is never reported for "none yet".
    A copy records into the same series, from the same step and with the same plan.

    Where a `with` block does not fit, as in a framework's callbacks, use `start`, `record_step`,
    `record_data_wait`, `record_failed_step` and `finish`. `record_step` and `record_data_wait` also move their
    time to the phases `step` and `data`, unless you time those yourself with `phase`. A counter cannot fall, so
    if a scrape has already shown that time under `other`, that phase stands still until it has caught up.

    `last_progress_timestamp` keeps moving during the phases `evaluation` and `checkpoint`, so neither is a stall.
    Under `tapewatch run`, `startup` counts from the start of the process.

    `time_left` goes by the pace of the last 5 to 10 minutes, with evaluations and checkpoints. It appears after
    the second step, since the first holds the warm-up. `set_step(0)` begins a new run with nothing lost, unless
    torchrun says that this is a restart. After `record_skipped_step`, record the step as usual too. The FLOP
    utilization needs both `set_step_flops` and `set_peak_flops`.

    In a forked child the clock stands still until that process takes a step, so a loader's workers add no time.
    Wherever Ctrl-C lands, a step is counted with its examples, tokens and duration, or not at all.
    """

    def __init__(self, model: str = "default", registry: CollectionRegistry | None = None) -> None:
        self.model = model
        self._failed_steps = catalogue.TRAIN_FAILED_STEPS.on(registry).get_cell(model)
        self._skipped_steps = catalogue.TRAIN_SKIPPED_STEPS.on(registry).get_cell(model)
        self._repeated_steps = catalogue.TRAIN_REPEATED_STEPS.on(registry).get_cell(model)
        self._epochs = catalogue.TRAIN_EPOCHS.on(registry).get_cell(model)
        self._data_wait = catalogue.TRAIN_DATA_WAIT.on(registry).get_cell(model)
        self._loss = _LazyCell(catalogue.TRAIN_LOSS.on(registry), model)
        self._gradient_norm = _LazyCell(catalogue.TRAIN_GRADIENT_NORM.on(registry), model)
        self._learning_rate = _LazyCell(catalogue.TRAIN_LEARNING_RATE.on(registry), model)
        self._last_progress = _LazyCell(catalogue.TRAIN_LAST_PROGRESS.on(registry), model)
        self._accuracy = catalogue.TRAIN_ACCURACY.on(registry)
        self._scalar = catalogue.TRAIN_SCALAR.on(registry)
        self._flops = catalogue.TRAIN_FLOPS.on(registry)
        self._running = catalogue.TRAIN_RUNNING.on(registry)
        self._registry = self._running.registry
        self._progress = Progress()
        self._timeline = Timeline.of(model, self._registry)
        self._clock = self._timeline.clock
        self._steps = catalogue.TRAIN_STEPS.on(registry).get_cell(model)
        self._step_updates: tuple[Callable[[Any], None], ...] = (
            catalogue.TRAIN_EXAMPLES.on(registry).get_cell(model).increase_by,
            catalogue.TRAIN_TOKENS.on(registry).get_cell(model).increase_by,
            self._steps.increase_by,
            catalogue.TRAIN_STEP_DURATION.on(registry).get_cell(model).add,
            partial(setattr, self._progress, "latest"),
        )
        self._timed_phases: set[str | None] = {None}
        """Those that the caller has entered, and so need not be worked out from durations."""
        self._books_steps = True
        self._announce()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.finish()

    def __reduce__(self) -> tuple[Any, ...]:
        progress = self._progress
        plan = (progress.step, progress.furthest, progress.planned, progress.step_flops, progress.peak_flops)
        return _restore, (type(self), self.model, self._registry, *plan)

    def start(self) -> None:
        """Marks the run as under way, so that a hang before its first step can be seen. Each step does too."""
        self._last_progress.set(time.time())
        self._running.get_cell(self.model).set(True)
        self._timeline.start(self._progress)
        self._announce()

    def finish(self) -> None:
        """Marks the run as over, so that its silence is not taken for a stall, and stops its clock."""
        self._running.get_cell(self.model).set(False)
        self._timeline.finish()
        SCRIPT_MONITORS.discard(self)

    def _announce(self) -> None:
        if self._registry is CollectionRegistry.default():
            SCRIPT_MONITORS.add(self)

    def batches(self, source: Iterable[T]) -> Iterator[T]:
        """Yields from `source`, and records the wait for each item."""
        clock, iterator = self._clock, None
        while True:
            previous, asked = clock.phase, time.perf_counter()
            try:
                if previous not in PAUSES:  # An evaluation's wait for data is part of the evaluation.
                    clock.enter("data")
                iterator = iter(source) if iterator is None else iterator
                batch = next(iterator)
            except StopIteration:
                return
            finally:
                if previous not in PAUSES:
                    self._timeline.leave(previous)
            self._data_wait.add(time.perf_counter() - asked)
            yield batch

    def step(self, examples: int = 0, tokens: int = 0) -> "_Step":
        """A context manager that times one step. A block that raises counts as a failed step."""
        return _Step(self, examples, tokens)

    def record_step(self, duration: float, examples: int = 0, tokens: int = 0) -> None:
        """Records a completed step that took `duration` seconds."""
        self._count_step(duration, examples, tokens, self._books_steps)

    def _count_step(self, duration: float, examples: int, tokens: int, books_it: bool = False) -> None:
        if not 0 <= duration < math.inf:
            raise ValueError(
                f"a step's duration must be a finite number of seconds, not negative; got {duration}"
            )
        if tokens:
            tokens = _count("tokens", tokens)
        progress, timeline = self._progress, self._timeline
        mark = (progress.latest[0] + 1, time.perf_counter(), self._clock.paused_time())
        # No bytecode runs between these updates, so Ctrl-C cannot part them. Only the first can fail.
        any(map(_call, self._step_updates, (examples, tokens or 0, 1, duration, mark)))
        if books_it:
            self._clock.move(float(duration), timeline.idle_phase, "step")
        if timeline.idle_phase != "other" or timeline.progress is not progress:
            self._leave_startup()
        if not (steps := self._steps.value()) % timeline.step_marks.stride:
            timeline.step_marks.add(Mark(steps, mark[1], mark[2], self._loss.value()))
        if progress.baselines is None:
            progress.baselines = (mark, mark)
        if progress.offset + mark[0] <= progress.furthest:
            self._repeated_steps.increase_by(1)
            timeline.repeated_time += float(duration)
        timeline.completed_time += float(duration)
        if progress.step_flops is not None:
            self._flops.get_cell(self.model).increase_by(progress.step_flops)
        self._last_progress.set(time.time())

    def _leave_startup(self) -> None:
        self.start()
        self._timeline.idle_phase = "other"
        if self._clock.phase == "startup":
            self._clock.enter("other")

    def record_failed_step(self) -> None:
        self._failed_steps.increase_by(1)

    def record_skipped_step(self) -> None:
        """Notes that a step's update was left out on purpose, as by a loss scaler after an overflow."""
        self._skipped_steps.increase_by(1)

    def record_data_wait(self, seconds: float) -> None:
        self._data_wait.add(seconds)
        if "data" not in self._timed_phases and 0 < seconds < math.inf and self._clock.phase not in PAUSES:
            self._clock.move(float(seconds), self._timeline.idle_phase, "data")

    def record_epoch(self) -> None:
        self._epochs.increase_by(1)

    def record_loss(self, loss: SupportsFloat) -> None:
        self._loss.set(float(loss))

    def record_accuracy(self, accuracy: SupportsFloat, split: str = "train") -> None:
        """`split` is `train`, `validation` or `test`."""
        splits = catalogue.LABEL_VALUES["split"]
        if split not in splits:
            raise ValueError(f"split must be one of {sorted(splits)}, got {split!r}")
        number = float(accuracy)  # Before the lookup, which would leave a series at 0 if this failed.
        self._accuracy.get_cell(self.model, split).set(number)

    def record_gradient_norm(self, norm: SupportsFloat) -> None:
        self._gradient_norm.set(float(norm))

    def record_learning_rate(self, rate: SupportsFloat) -> None:
        self._learning_rate.set(float(rate))

    def record_scalar(self, name: str, value: SupportsFloat) -> None:
        """Records any other figure, such as `validation_loss`."""
        number = float(value)
        self._scalar.get_cell(self.model, name).set(number)

    def phase(self, name: str) -> AbstractContextManager[None]:
        """A context manager that books its time to a phase, less that of the phases within it."""
        self._note_phase(name)
        return _Phase(self._timeline, name)

    def _enter_phase(self, name: str | None) -> str | None:
        """Books the time from now on to a phase. Returns the one that was open, or None outside a run."""
        if name not in self._timed_phases:
            self._note_phase(name)
        return self._clock.enter(name)

    def _note_phase(self, name: str | None) -> None:
        _check_phase(name)
        self._timed_phases.add(name)
        self._books_steps &= name not in WORK

    def set_step(self, step: SupportsIndex) -> None:
        """Says how many steps are done, as after loading a checkpoint. Each further step adds one.

        Steps that an earlier attempt had already done then count as repeated, and their time as lost.
        """
        step, progress = _count("the step", step), self._progress
        furthest = max(progress.furthest, progress.step, self._timeline.take_inherited_step())
        progress.furthest = furthest if step or restarts.is_restart() else 0
        progress.offset = step - progress.latest[0]

    def set_planned_steps(self, steps: SupportsIndex | None) -> None:
        """Says at which step the run will end, for its progress and time left. None means unknown."""
        self._progress.planned = None if steps is None else _count("the planned steps", steps)

    def set_step_flops(self, flops: SupportsFloat | None) -> None:
        """Gives the floating-point operations of one step on this rank, forward and backward."""
        self._progress.step_flops = None if flops is None else _positive("a step's FLOPs", flops)

    def set_peak_flops(self, flops_per_second: SupportsFloat | None) -> None:
        """Gives the most that this rank's devices can do, for the FLOP utilization. None means unknown."""
        peak = None if flops_per_second is None else _positive("the peak FLOPs a second", flops_per_second)
        self._progress.peak_flops = peak


class AutomaticMonitor(TrainingMonitor):
    """For a watcher that the program did not ask for, and that gives way to the program's own monitors."""

    def _announce(self) -> None:
        pass

    def finish(self) -> None:
        if self._timeline.progress is self._progress:  # Otherwise the run has become another monitor's.
            super().finish()


class _LazyCell:
    """A gauge's cell that is made by its first value, and from then on is set without a lookup."""

    def __init__(self, gauge: DoubleGauge, model: str) -> None:
        self._gauge, self._model = gauge, model
        self.set = self._set_first
        self.value: Callable[[], float | None] = lambda: None

    def _set_first(self, value: float) -> None:
        cell = self._gauge.get_cell(self._model)
        self.set, self.value = cell.set, cell.value
        self.set(value)


class _Phase:
    __slots__ = ("_name", "_previous", "_timeline")

    def __init__(self, timeline: Timeline, name: str) -> None:
        self._timeline, self._name = timeline, name

    def __enter__(self) -> None:
        self._previous = self._timeline.clock.enter(self._name)

    def __exit__(self, *exc_info: object) -> None:
        self._timeline.leave(self._previous)


class _Step:
    __slots__ = ("_examples", "_monitor", "_paused", "_previous", "_start", "_tokens")

    def __init__(self, monitor: TrainingMonitor, examples: int, tokens: int) -> None:
        self._monitor, self._examples, self._tokens = monitor, examples, tokens

    def __enter__(self) -> None:
        clock = self._monitor._clock
        previous = clock.enter("step")
        self._previous = None if previous == "step" else previous  # Ctrl-C may have left that one open.
        self._start, self._paused = clock.since, clock.paused_time()

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        monitor = self._monitor
        # An evaluation or a checkpoint within the block does not make the step a slow one.
        duration = time.perf_counter() - self._start - (monitor._clock.paused_time() - self._paused)
        monitor._timeline.leave(self._previous)
        if error_type is None:
            monitor._count_step(max(duration, 0.0), self._examples, self._tokens)
        elif issubclass(error_type, Exception):  # Ctrl-C is no failure of the step.
            monitor.record_failed_step()


def _restore(
    kind: type[TrainingMonitor], model: str, registry: CollectionRegistry, step: int, *plan: Any
) -> TrainingMonitor:
    monitor = kind.__new__(kind)
    TrainingMonitor.__init__(monitor, model, registry)
    SCRIPT_MONITORS.discard(monitor)  # A copy that is only kept must not silence the automatic watchers.
    progress = monitor._progress
    progress.offset = step
    progress.furthest, progress.planned, progress.step_flops, progress.peak_flops = plan
    return monitor


def _check_phase(name: object) -> None:
    if name not in PHASES:
        raise ValueError(f"a phase must be one of {list(PHASES)}, got {name!r}")


def _count(what: str, value: SupportsIndex) -> int:
    if not 0 <= (count := operator.index(value)) <= _MAX_STEP:
        raise ValueError(f"{what} must be a whole number from 0 to 2**63 - 1; got {count}")
    return count


def _positive(what: str, value: SupportsFloat) -> float:
    if not 0 < (number := float(value)) < math.inf:
        raise ValueError(f"{what} must be a finite number above 0; got {number}")
    return number
