"""Training metrics for `Model.fit` in Keras 3, on any backend."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from ..registry import CollectionRegistry
from ..training import TrainingMonitor
from .faults import Guard
from .requirements import check_interval, importing

with importing("keras"):
    import keras

__all__ = ["Callback"]

Logs = Mapping[str, Any] | None

_ACCURACIES = ("accuracy", "acc", "sparse_categorical_accuracy", "categorical_accuracy", "binary_accuracy")


class Callback(keras.callbacks.Callback):  # type: ignore[misc]
    """Records each batch as a training step, with `name` as the label `model`.

        model.fit(x, y, batch_size=32, callbacks=[Callback(batch_size=32, examples=len(x))])

    Keras tells a callback nothing of a batch's size. Examples are counted if `batch_size` is given, and
    `examples`, their number in an epoch, accounts for a short last batch. The learning rate is read at the
    start of each epoch, and then once in `sample_every` steps.
    """

    async_safe = True
    """Without this, Keras would wait for the device after each batch. With it, batches end on a pool of threads."""

    def __init__(
        self,
        *,
        batch_size: int | None = None,
        examples: int | None = None,
        name: str = "default",
        sample_every: int = 100,
        registry: CollectionRegistry | None = None,
    ) -> None:
        super().__init__()
        check_interval("sample_every", sample_every)
        for argument, count in (("batch_size", batch_size), ("examples", examples)):
            if count is not None and not (isinstance(count, Integral) and count >= 1):
                raise ValueError(f"{argument} must be 1 or more, and an integer; got {count!r}")
        if examples and not batch_size:
            raise ValueError("examples needs batch_size too")
        self.monitor = TrainingMonitor(name, registry)
        self._batch_size, self._examples, self._sample_every = batch_size or 0, examples, sample_every
        self._step_guard = Guard("keras", "step", registry)
        self._loss_guard = Guard("keras", "loss", registry)
        self._rate_guard = Guard("keras", "learning_rate", registry)
        self._accuracy_guard = Guard("keras", "accuracy", registry)
        self._lock = threading.Lock()
        self._begun: deque[tuple[int, float]] = deque()
        self._fitting = False
        self._steps_per_call = 1
        self._finished = 0.0
        self._latest_batch = -1
        self._next_sample = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self._fitting = True
        self.monitor.start()
        with self._step_guard:
            self._steps_per_call = int(self.model.steps_per_execution)

    def on_train_end(self, logs: Logs = None) -> None:
        self._fitting = False
        self.monitor.finish()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begun.clear()  # A batch that found the data exhausted began, and never ended.
        self._latest_batch, self._next_sample = -1, 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.monitor.record_epoch()
        self._record_accuracy(logs, "validation", prefix="val_")

    def on_test_end(self, logs: Logs = None) -> None:
        if not self._fitting:
            self._record_accuracy(logs, "test")

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._begun.append((batch, time.perf_counter()))
        if batch >= self._next_sample:  # Here, because only the loop's own thread may touch the model.
            self._next_sample = batch + self._sample_every
            with self._rate_guard:
                if (optimizer := self.model.optimizer) is not None:
                    self.monitor.record_learning_rate(keras.ops.convert_to_numpy(optimizer.learning_rate))

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        with self._lock, self._step_guard:
            # Threads may arrive out of order, but batches finish in order: any arrival means the oldest is done.
            self._record_steps(*self._begun.popleft())
            if batch > self._latest_batch:
                self._latest_batch = batch
                self._record_accuracy(logs, "train")
                with self._loss_guard:
                    if logs and "loss" in logs:
                        self.monitor.record_loss(logs["loss"])

    def _record_steps(self, first: int, called: float) -> None:
        began, self._finished = max(called, self._finished), time.perf_counter()
        end = first + self._steps_per_call
        if steps_in_epoch := (self.params or {}).get("steps"):
            end = min(end, steps_in_epoch)
        for batch in range(first, end):
            size = self._batch_size
            if self._examples:
                size = max(min(size, self._examples - batch * size), 0)
            self.monitor.record_step((self._finished - began) / (end - first), size)

    def _record_accuracy(self, logs: Logs, split: str, prefix: str = "") -> None:
        with self._accuracy_guard:
            for key in _ACCURACIES:
                if logs and prefix + key in logs:
                    self.monitor.record_accuracy(logs[prefix + key], split)
                    return
