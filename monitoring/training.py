"""Training metrics for any loop, in any framework."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Self, SupportsFloat, TypeVar

from . import catalogue
from .metrics import DoubleGauge
from .registry import CollectionRegistry

T = TypeVar("T")


class TrainingMonitor:
    """Records a run's progress under `/tapewatch/train/`.

        with TrainingMonitor() as monitor:
            for x, y in monitor.batches(loader):
                with monitor.step(examples=len(x)):
                    monitor.record_loss(train_step(x, y))

    A gauge has no series until its first value, so that a loss of 0 is never reported for "none yet".
    """

    def __init__(self, model: str = "default", registry: CollectionRegistry | None = None) -> None:
        self.model = model
        self._steps = catalogue.TRAIN_STEPS.on(registry).get_cell(model)
        self._failed_steps = catalogue.TRAIN_FAILED_STEPS.on(registry).get_cell(model)
        self._examples = catalogue.TRAIN_EXAMPLES.on(registry).get_cell(model)
        self._epochs = catalogue.TRAIN_EPOCHS.on(registry).get_cell(model)
        self._step_duration = catalogue.TRAIN_STEP_DURATION.on(registry).get_cell(model)
        self._data_wait = catalogue.TRAIN_DATA_WAIT.on(registry).get_cell(model)
        self._loss = catalogue.TRAIN_LOSS.on(registry)
        self._accuracy = catalogue.TRAIN_ACCURACY.on(registry)
        self._gradient_norm = catalogue.TRAIN_GRADIENT_NORM.on(registry)
        self._learning_rate = catalogue.TRAIN_LEARNING_RATE.on(registry)
        self._last_progress = catalogue.TRAIN_LAST_PROGRESS.on(registry)
        self._running = catalogue.TRAIN_RUNNING.on(registry)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.finish()

    def start(self) -> None:
        """Marks the run as under way, so that a hang before its first step can be seen. Each step does too."""
        self._last_progress.get_cell(self.model).set(time.time())
        self._running.get_cell(self.model).set(True)

    def finish(self) -> None:
        """Marks the run as over, so that its silence is not taken for a stall."""
        self._running.get_cell(self.model).set(False)

    def batches(self, source: Iterable[T]) -> Iterator[T]:
        """Yields from `source`, and records the wait for each item."""
        asked = time.perf_counter()
        for batch in source:
            self._data_wait.add(time.perf_counter() - asked)
            yield batch
            asked = time.perf_counter()

    def step(self, examples: int = 0) -> "_Step":
        """A context manager that times one step. A block that raises counts as a failed step."""
        return _Step(self, examples)

    def record_step(self, duration: float, examples: int = 0) -> None:
        """Records a completed step that took `duration` seconds."""
        if not 0 <= duration < math.inf:
            raise ValueError(
                f"a step's duration must be a finite number of seconds, not negative; got {duration}"
            )
        self._examples.increase_by(examples)  # Of the updates only this can fail, so it goes first.
        self._steps.increase_by(1)
        self._step_duration.add(duration)
        self.start()

    def record_failed_step(self) -> None:
        self._failed_steps.increase_by(1)

    def record_data_wait(self, seconds: float) -> None:
        self._data_wait.add(seconds)

    def record_epoch(self) -> None:
        self._epochs.increase_by(1)

    def record_loss(self, loss: SupportsFloat) -> None:
        _set(self._loss, loss, self.model)

    def record_accuracy(self, accuracy: SupportsFloat, split: str = "train") -> None:
        """`split` is `train`, `validation` or `test`."""
        splits = catalogue.LABEL_VALUES["split"]
        if split not in splits:
            raise ValueError(f"split must be one of {sorted(splits)}, got {split!r}")
        _set(self._accuracy, accuracy, self.model, split)

    def record_gradient_norm(self, norm: SupportsFloat) -> None:
        _set(self._gradient_norm, norm, self.model)

    def record_learning_rate(self, rate: SupportsFloat) -> None:
        _set(self._learning_rate, rate, self.model)


def _set(gauge: DoubleGauge, value: SupportsFloat, *labels: str) -> None:
    number = float(value)  # Before the lookup, which would leave a series at 0 if this failed.
    gauge.get_cell(*labels).set(number)


class _Step:
    __slots__ = ("_examples", "_monitor", "_start")

    def __init__(self, monitor: TrainingMonitor, examples: int) -> None:
        self._monitor = monitor
        self._examples = examples

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if error_type is None:
            self._monitor.record_step(time.perf_counter() - self._start, self._examples)
        elif issubclass(error_type, Exception):  # Ctrl-C is no failure of the step.
            self._monitor.record_failed_step()
