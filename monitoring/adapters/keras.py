"""Training metrics for `Model.fit` in Keras 3, on any backend."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from numbers import Integral, Real
from typing import Any

from ..copying import Unpicklable
from ..registry import CollectionRegistry
from ..training import TrainingMonitor
from .faults import Guard
from .requirements import check_interval, importing

with importing("keras"):
    import keras

from .keras_fit import Execution, Fit, Sums

__all__ = ["Callback"]

Logs = Mapping[str, Any] | None

_ACCURACIES = ("accuracy", "acc", "sparse_categorical_accuracy", "categorical_accuracy", "binary_accuracy")


class Callback(Unpicklable, keras.callbacks.Callback):  # type: ignore[misc]
    """Records each batch as a training step, with `name` as the label `model`.

        model.fit(x, y, callbacks=[Callback()])

    A model with a `train_step` of its own does not tell a batch's size. Its examples are counted if `batch_size`
    is given, and `examples`, their number in an epoch, accounts for a short last batch. The learning rate is
    read at the start of each epoch, and then once in `sample_every` steps.

    The callback works on the TensorFlow, JAX and PyTorch backends, and keeps Keras's asynchronous dispatch on the
    last two. A step is a batch, also with `steps_per_execution` or `gradient_accumulation_steps`. If the data's
    length is unknown, the last execution of the first epoch counts as a full one. Keep `steps_per_epoch` a
    multiple of `steps_per_execution`: Keras may otherwise run steps beyond it, which are not counted.

    The loss and the examples are each step's own, from the growth of Keras's loss metric, which sums in float32:
    after N steps of an epoch the loss is good to about N parts in ten million of the epoch's mean. To see them,
    and to time checkpoints, the callback wraps the model's `train_function`, `reset_metrics`, `save` and
    `save_weights` during `fit`.

    Validation results become scalars such as `validation_loss`, and those of `evaluate` such as `test_loss`.
    Progress follows `epochs` and `initial_epoch`. The phases are `step`, `evaluation` and `checkpoint`, and on
    JAX also `data` and `compile`. The wait for data is part of the step on TensorFlow, and of `other` on PyTorch.
    A step that raises ends the run. Keras reports no other exception, so after one the run may look stalled until
    the process exits, except under `tapewatch run`.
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
        self._begun: deque[Execution] = deque()
        self._fit: Fit | None = None
        self._evaluation = ExitStack()
        self._steps_per_call = 1
        self._is_placed = False
        self._batches_done = 0
        self._finished = 0.0
        self._latest_batch = -1
        self._next_sample = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self._end_fit()  # An earlier one may have raised.
        self.monitor.start()
        self._is_placed = False
        with self._step_guard:
            self._steps_per_call = int(self.model.steps_per_execution)
            self._fit = Fit(self.model, self.monitor, self._begun)
            self._fit.attach()

    def on_train_end(self, logs: Logs = None) -> None:
        self._end_fit()

    def _end_fit(self) -> None:
        self._evaluation.close()
        if self._fit is not None:
            self._fit.close()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._latest_batch, self._next_sample, self._batches_done = -1, 0, 0
        self._begun.clear()  # A batch that found the data exhausted began, and never ended.
        with self._step_guard:
            self._place((self.params or {}).get("steps"), epoch)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.monitor.record_epoch()
        with self._step_guard:
            self._place(self._batches_done, epoch + 1)  # Data of unknown length has now shown it.
        self._record_results(logs, "validation", prefix="val_")

    def _place(self, steps_in_epoch: int | None, epochs_done: int) -> None:
        """Says, once in a fit, where it stands. A resumed one begins at a later epoch."""
        if steps_in_epoch and not self._is_placed:
            self._is_placed = True
            self.monitor.set_step(epochs_done * steps_in_epoch)
            if epochs := (self.params or {}).get("epochs"):
                self.monitor.set_planned_steps(epochs * steps_in_epoch)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._evaluation.enter_context(self.monitor.phase("evaluation"))

    def on_test_end(self, logs: Logs = None) -> None:
        self._evaluation.close()
        if self._fit is None or self._fit.is_closed:
            self._record_results(logs, "test")

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if batch >= self._next_sample:  # Here, because only the loop's own thread may touch the model.
            self._next_sample = batch + self._sample_every
            with self._rate_guard:
                if (optimizer := self.model.optimizer) is not None:
                    self.monitor.record_learning_rate(keras.ops.convert_to_numpy(optimizer.learning_rate))
        self._begun.append(Execution(batch, time.perf_counter()))

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        with self._lock, self._step_guard:
            # Threads may arrive out of order, but batches finish in order: any arrival means the oldest is done.
            execution, fit = self._begun.popleft(), self._fit
            growth = fit.growth(execution) if fit else None
            self._record_steps(execution, growth if fit and fit.weighs_by_examples else None)
            if fit and execution.is_in_flight:
                fit.phases.change(steps=-1)
            # A later batch has raised, but recording this one marked the run as under way again.
            if fit and fit.is_closed:
                self.monitor.finish()
            if growth is not None:  # The logs hold only the epoch's mean so far.
                self.monitor.record_loss(growth.total / growth.weight)
            if batch > self._latest_batch:
                self._latest_batch = batch
                self._record_accuracy(logs, "train")
                with self._loss_guard:
                    if growth is None and logs and "loss" in logs:
                        self.monitor.record_loss(logs["loss"])

    def _record_steps(self, execution: Execution, growth: Sums | None) -> None:
        began = max(execution.called + execution.data_wait, self._finished)
        self._finished = time.perf_counter()
        first = execution.first_batch
        end = first + self._steps_per_call
        if steps_in_epoch := (self.params or {}).get("steps"):
            end = min(end, steps_in_epoch)
        for batch in range(first, end):
            size = self._batch_size
            if self._examples:
                size = max(min(size, self._examples - batch * size), 0)
            elif growth is not None:  # Shared out so that the sizes add up.
                size = (round(growth.weight) + end - 1 - batch) // (end - first)
            self.monitor.record_step((self._finished - began) / (end - first), size)
        self._batches_done = end

    def _record_results(self, logs: Logs, split: str, prefix: str = "") -> None:
        self._record_accuracy(logs, split, prefix)
        with self._accuracy_guard:
            for key, value in (logs or {}).items():
                if key.startswith(prefix) and isinstance(value, Real):
                    self.monitor.record_scalar(f"{split}_{key.removeprefix(prefix)}", value)

    def _record_accuracy(self, logs: Logs, split: str, prefix: str = "") -> None:
        with self._accuracy_guard:
            for key in _ACCURACIES:
                if logs and prefix + key in logs:
                    self.monitor.record_accuracy(logs[prefix + key], split)
                    return
