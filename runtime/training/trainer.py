"""The training loop."""

import logging
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, Literal

import numpy as np

from ...monitoring import TrainingMonitor
from .. import dtypes as dt
from ..core._dispatch import current_scope
from ..core.conversion import TensorLike, convert_to_tensor
from ..data.labelled.dataset import Dataset, Examples
from ..errors import InvalidArgumentError, OpError
from ..execution.context import context
from ..execution.copies import copy_to
from ..execution.executor import Executor
from ..execution.precision import checked_precision
from ..nn import Module
from ..optimizers import Optimizer
from .ahead import RunAhead
from .diagnosis import StateSnapshot
from .feeds import ExampleFeed, Feed, IterableFeed
from .objective import (
    Evaluation,
    Loss,
    Tally,
    absolute_error,
    accuracy_of,
    cross_entropy,
    loss_named,
    metrics_by_name,
    squared_error,
)
from .replicas import Batch
from .resuming import Checkpoints
from .step import Stepper, StepResult

_log = logging.getLogger("tapewatch")
_NO_PHASE = nullcontext()


class Trainer(Stepper):
    """Trains a model, and records the run under `/tapewatch/train/`.

    `loss` is a function of labels and outputs, or `cross_entropy`, `mse` or `mae`. By default it is cross-entropy on
    logits or, given a regression's Dataset, `mse`. `metrics` are such functions too, or running metrics. `clipnorm`
    bounds the norm of all gradients together, and the norm that is recorded is the one before clipping.

    A step that fails changes no weight, optimizer slot or layer state. One whose loss or gradient is not finite
    fails with a NumericsError that names the op where it began. `fit` then raises or, with `on_error="skip"`,
    goes on to the next batch. A step that is interrupted is either whole and counted, or undone.

    With an XLA `device`, the model's variables move there and the step is compiled. `precision="bfloat16"` then
    gives mixed precision.

    Under `mpiexec` the ranks train one model, unless `distributed` is False. Each makes the same calls with the
    same data, and takes its shard of every batch. A step that fails on one rank fails on all.

    `stop()` ends it from a signal handler or another thread. Layers that you add, replace, freeze or thaw count
    from the next step, unless they are inside a `tw.function` of your own. `evaluate` records a scalar such as
    `test_loss`. An eager step is divided into `forward`, `backward` and `optimizer`. One that is traced, or
    queued on an async executor, is `step` as a whole. Its FLOPs are counted on one step in a hundred.

    Checkpoints need batches that have a `len()`, and resume exactly only if every epoch gives them in the same
    order.
    """

    _chosen_loss: Loss | None = None
    _on_step_may_lag = False
    """Whether `on_step` only reports, and so may be called when the next step is already under way."""
    _keeps_history = True
    """A caller that never reads it can save its memory, which grows with each epoch."""

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        *,
        loss: Loss | str | None = None,
        metrics: Mapping[str, Any] | Iterable[Any] = (),
        clipnorm: float | None = None,
        traced: bool = False,
        on_error: Literal["stop", "skip"] = "stop",
        executor: Executor | None = None,
        monitor: TrainingMonitor | None = None,
        distributed: bool = True,
        device: str | None = None,
        precision: dt.DTypeLike = None,
    ) -> None:
        if on_error not in ("stop", "skip"):
            raise InvalidArgumentError(f"on_error must be 'stop' or 'skip', got {on_error!r}")
        if clipnorm is not None and not 0 < clipnorm < math.inf:
            raise InvalidArgumentError(f"clipnorm must be a finite number above 0, got {clipnorm!r}")
        self._chosen_loss, self._metrics, self._clipnorm = (
            loss_named(loss),
            metrics_by_name(metrics),
            clipnorm,
        )
        self._loss = self._chosen_loss or cross_entropy
        target = current_scope().device if device is None else context()._find_device(device)
        self._precision = None if precision is None else checked_precision(precision)
        if self._precision is dt.bfloat16 and not target.compiles:
            raise InvalidArgumentError(
                f"bfloat16 needs an XLA device, such as XLA_CPU:0 or GPU:0, but the device is {target.label}"
            )
        if device is not None or target.compiles:
            self._device, traced = target.label, traced or target.compiles
        super().__init__(model, optimizer, traced, executor, monitor, distributed)
        self._skips, self._stopping = on_error == "skip", False

    @property
    def model(self) -> Module:
        return self._inventory.model

    def fit(
        self,
        data: Dataset | Iterable[Any],
        epochs: int = 10,
        batch_size: int = 128,
        seed: int = 0,
        on_step: Callable[[float | None], object] | None = None,
        checkpoints: Checkpoints | None = None,
        *,
        validation: Examples | Iterable[Any] | None = None,
    ) -> dict[str, list[float]]:
        """Trains on a Dataset, or on batches of features and labels. Gives each figure's mean in each epoch.

        `seed` orders a Dataset's batches. `on_step` gets each step's loss, or None if the step was skipped.
        `validation` is evaluated after each epoch, and its figures have names like `validation_loss`.

        With `checkpoints` the run goes on from the newest, and `epochs` includes those that are done. A save that
        fails on the way is logged, and the one at the end raises. Only rank 0 reads and writes them.
        """
        feed = ExampleFeed(data.train, batch_size, seed) if isinstance(data, Dataset) else IterableFeed(data)
        if isinstance(data, Dataset) and (loss := self._loss_for(data.train)) is not self._loss:
            self._loss, self._run, self._run_ahead = loss, None, None
        monitor, peer_saves_every = self.monitor, None
        if checkpoints and self._replicas and not self._replicas.is_first:
            peer_saves_every = None if checkpoints.read_only else checkpoints.every or feed.batch_count
            checkpoints = None
        history: dict[str, list[float]] = {}
        try:
            with closing(checkpoints) if checkpoints else nullcontext(), monitor:
                done = self._begin(checkpoints, feed, data, epochs, batch_size, seed)
                monitor.set_step(done)
                monitor.set_planned_steps(feed.batch_count and max(epochs, 0) * feed.batch_count)
                first, skip = divmod(done, feed.batch_count or 1)
                for epoch in range(first, epochs):
                    if feed.is_spent():
                        break
                    batches = feed.epoch(epoch, skip if epoch == first else 0, self._replicas)
                    tally = Tally(self._metrics)
                    is_whole = self._epoch(batches, tally, on_step, checkpoints, peer_saves_every)
                    if is_whole or tally.examples:
                        self._end_epoch(history, tally, validation if is_whole else None)
                    if not is_whole:
                        break
                if self._replicas and self._inventory.layer_state:  # Each rank has seen other examples.
                    self._replicas.equalize(self._inventory.layer_state)
                if checkpoints:
                    checkpoints.save()
        finally:
            self._stopping = False
        return history

    def stop(self) -> None:
        """Makes `fit` return before its next step, on every rank. For a signal handler, a thread or `on_step`."""
        self._stopping = True

    def step(self, features: TensorLike, labels: TensorLike) -> float:
        """Trains on one batch, and returns its loss."""
        x, y = convert_to_tensor(features), convert_to_tensor(labels)
        return self._step(self._replicas.shard(x, y) if self._replicas else Batch(x, y)).loss

    def evaluate(
        self, examples: Examples | Iterable[Any], batch_size: int = 256, split: str = "test"
    ) -> Evaluation:
        """Takes a Dataset's `train` or `test`, or batches of features and labels."""
        metrics, unit, loss = dict(self._metrics), None, self._loss
        if isinstance(examples, Examples):
            feed: Feed = ExampleFeed(examples, batch_size, None)
            loss = self._loss_for(examples)
            if examples._label_scaling is not None:
                metrics |= {"rmse": squared_error, "mae": absolute_error}
                unit = examples._label_scaling[1]
        else:
            feed = IterableFeed(examples)
        tally = Tally(metrics)
        with self.monitor.phase("evaluation"):
            for x, y, _ in feed.epoch(0, 0, None):
                with self._placed():
                    outputs = self._inventory.logits(x, training=False)
                if self._device is not None:
                    outputs = copy_to(outputs, context().devices[0])
                mean = float(np.mean(loss(y, outputs)._value(), dtype=np.float64))
                tally.add(y, outputs, len(x), loss=mean, accuracy=accuracy_of(y, outputs))
        figures = tally.results()
        if unit is not None:
            figures |= {"rmse": math.sqrt(figures["rmse"]) * unit, "mae": figures["mae"] * unit}
        if (accuracy := figures.pop("accuracy", None)) is not None:
            self.monitor.record_accuracy(accuracy, split)
        for name, value in figures.items():
            self.monitor.record_scalar(f"{split}_{name}", value)
        result = Evaluation(figures.pop("loss"), math.nan if accuracy is None else accuracy)
        result.metrics = figures
        return result

    def _loss_for(self, examples: Examples) -> Loss:
        return self._chosen_loss or (cross_entropy if examples._label_scaling is None else squared_error)

    def _begin(
        self, checkpoints: Checkpoints | None, feed: Feed, data: Any, epochs: int, batch_size: int, seed: int
    ) -> int:
        """Gives the number of batches that are done."""
        if not checkpoints and not self._replicas:
            return 0
        done = None
        with self._together():
            if self._inventory.is_stale(self.optimizer):
                self._build(feed.peek().x)
            if checkpoints:
                checkpoints._saving = partial(self.monitor.phase, "checkpoint")
                with self.monitor.phase("checkpoint"):
                    done = checkpoints.open(self.model, self.optimizer, data, batch_size, seed)
        if self._replicas:
            done = self._replicas.equalize(self._variables(), f"{epochs} epochs of {feed}", done)
        if done is not None:
            self._earlier_steps = done - self.steps - self.failed_steps
        return done or 0

    def _epoch(
        self,
        batches: Iterator[Batch],
        tally: Tally,
        on_step: Callable[[float | None], object] | None,
        checkpoints: Checkpoints | None,
        peer_saves_every: int | None,
    ) -> bool:
        """False if it was stopped."""
        monitor, replicas = self.monitor, self._replicas
        is_whole = False

        def until_stopped() -> Generator[Batch]:
            nonlocal is_whole
            for batch in monitor.batches(batches):
                # This is where the other ranks wait while rank 0 saves, which is no stall of theirs.
                waits_for_save = (
                    peer_saves_every and (done := monitor._progress.step) and done % peer_saves_every == 0
                )
                with monitor.phase("checkpoint") if waits_for_save else _NO_PHASE:
                    if replicas.any_stops(self._stopping) if replicas else self._stopping:
                        return
                yield batch
            is_whole = True

        def finish(batch: Batch, result: StepResult | None) -> None:
            if result is not None and batch.weight != 0:
                size = (batch.x._dims or (1,))[0] or 0
                tally.add(batch.y, result.outputs, size, loss=result.loss, accuracy=result.accuracy)
            loss = None if result is None else result.loss
            del result  # The outputs must not live through the next step.
            if on_step is not None:
                on_step(loss)
            if checkpoints:
                checkpoints.advance()

        step = partial(self._step_or_skip, checkpoints=checkpoints)
        with closing(until_stopped()) as remaining:
            if self._runs_ahead(on_step):
                RunAhead(self, finish, step).run(
                    remaining, lambda n: bool(checkpoints and checkpoints._is_due_in(n))
                )
            else:
                for batch in remaining:
                    finish(batch, step(batch))
        if is_whole:
            monitor.record_epoch()
        return is_whole

    def _runs_ahead(self, on_step: object) -> bool:
        """Not if anything else has to see the state after each step, or the step's ops one by one."""
        scope = current_scope()
        watchers = (
            self._replicas,
            self._executor,
            scope.executor,
            scope.link,
            scope.cancellation,
            context()._faults.active,
        )
        return self._is_compiled and (on_step is None or self._on_step_may_lag) and not any(watchers)

    @property
    def _is_compiled(self) -> bool:
        return self._device is not None and context()._find_device(self._device).compiles

    def _end_epoch(self, history: dict[str, list[float]], tally: Tally, validation: Any) -> None:
        figures = tally.results()
        for name in figures.keys() & self._metrics.keys():
            self.monitor.record_scalar(name, figures[name])
        if validation is not None:
            result = self.evaluate(validation, split="validation")
            accuracy = {} if math.isnan(result.accuracy) else {"accuracy": result.accuracy}
            figures |= {
                f"validation_{k}": v for k, v in {"loss": result.loss, **accuracy, **result.metrics}.items()
            }
        if not self._keeps_history:
            return
        earlier = len(history.get("loss", ()))
        for name in figures | history:  # An epoch whose steps all failed has few figures.
            history.setdefault(name, [math.nan] * earlier).append(figures.get(name, math.nan))

    def _step_or_skip(self, batch: Batch, checkpoints: Checkpoints | None) -> StepResult | None:
        before = StateSnapshot(()) if checkpoints else None
        try:
            return self._step(batch)
        except OpError as error:
            if not self._skips or (self._replicas and self._replicas.are_lost):
                if checkpoints and before:
                    before.restore()  # So that the step draws the same numbers when the run is resumed.
                    checkpoints.try_to_save()
                raise
            if self.failed_steps == 1 and (not self._replicas or self._replicas.is_first):
                _log.warning("Skipping a failed step, and any later ones: %s", error)
            # Its batch is behind the run all the same.
            self.monitor.set_step(self.monitor._progress.step + 1)
            return None
