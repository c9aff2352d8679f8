"""The training loop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from itertools import starmap
from typing import Literal, NamedTuple

import numpy as np

from ...monitoring import TrainingMonitor
from .. import distribute
from ..autodiff import GradientTape
from ..core import scopes
from ..core._dispatch import current_scope
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..data.dataset import Dataset, Examples
from ..errors import InvalidArgumentError, OpError
from ..execution.context import context
from ..execution.executor import Executor
from ..graph import cond, function
from ..nn import Module, sparse_softmax_cross_entropy_with_logits
from ..ops.elementwise.comparison import is_finite
from ..ops.norms import global_norm
from ..ops.reduction import reduce_mean
from ..optimizers import Optimizer
from ..shapes import TensorSpec
from ..variables import Variable
from .diagnosis import StateSnapshot, diagnose
from .inventory import Inventory
from .replicas import Batch, Replicas, weight_of
from .resuming import Checkpoints

_log = logging.getLogger("tapewatch")
_NO_PHASE = nullcontext()


class Evaluation(NamedTuple):
    loss: float
    accuracy: float


class _Outcome(NamedTuple):
    logits: Tensor
    loss: Tensor
    gradient_norm: Tensor
    applied: Tensor


class _Start(NamedTuple):
    """The counts as a step begins."""

    steps: int
    failed_steps: int
    updates: int
    recorded: int
    phase: str | None
    time: float


class Trainer:
    """Trains a model that gives logits, on cross-entropy, and records the run under `/tapewatch/train/`.

    A step that fails changes no weight, optimizer slot or layer state. One whose loss or gradient is not finite
    fails with a NumericsError that names the op where it began. `fit` then raises or, with `on_error="skip"`,
    goes on to the next batch. A step that is interrupted is either whole and counted, or undone.

    Under `mpiexec` the ranks train one model, unless `distributed` is False. Each makes the same calls with the
    same data, and takes its shard of every batch. A step that fails on one rank fails on all.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        *,
        traced: bool = False,
        on_error: Literal["stop", "skip"] = "stop",
        executor: Executor | None = None,
        monitor: TrainingMonitor | None = None,
        distributed: bool = True,
    ) -> None:
        if on_error not in ("stop", "skip"):
            raise InvalidArgumentError(f"on_error must be 'stop' or 'skip', got {on_error!r}")
        self._inventory, self.optimizer = Inventory(model), optimizer
        self.monitor = monitor or TrainingMonitor(registry=context().registry)
        self.steps = self.failed_steps = 0
        self._earlier_steps = 0
        self._traced, self._skips, self._executor = traced, on_error == "skip", executor
        self._run: Callable[..., _Outcome] | None = None
        self._replicas = Replicas() if distributed and distribute.size() > 1 else None
        self._stopping = False

    @property
    def model(self) -> Module:
        return self._inventory.model

    def fit(
        self,
        data: Dataset,
        epochs: int = 10,
        batch_size: int = 128,
        seed: int = 0,
        on_step: Callable[[float | None], object] | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        """`seed` orders the batches. `on_step` gets each step's loss, or None if the step was skipped.

        With `checkpoints` the run goes on from the newest, and `epochs` includes those that are done. A save that
        fails on the way is logged, and the one at the end raises. Only rank 0 reads and writes them.
        """
        monitor, peer_saves_every = self.monitor, None
        if checkpoints and self._replicas and not self._replicas.is_first:
            peer_saves_every = (
                None if checkpoints.read_only else checkpoints._steps_between_saves(data, batch_size)
            )
            checkpoints = None
        try:
            with closing(checkpoints) if checkpoints else nullcontext(), monitor:
                done = self._begin(checkpoints, data, epochs, batch_size, seed)
                monitor.set_step(done)
                monitor.set_planned_steps(max(epochs, 0) * data.train.batch_count(batch_size))
                for batch in self._batches(data.train, epochs, batch_size, seed, done, peer_saves_every):
                    loss = self._step_or_skip(batch, checkpoints)
                    if on_step is not None:
                        on_step(loss)
                    if checkpoints:
                        checkpoints.advance()
                if self._replicas and self._inventory.layer_state:  # Each rank has seen other examples.
                    self._replicas.equalize(self._inventory.layer_state)
                if checkpoints:
                    checkpoints.save()
        finally:
            self._stopping = False

    def stop(self) -> None:
        """Makes `fit` return before its next step, on every rank. For a signal handler, a thread or `on_step`."""
        self._stopping = True

    def step(self, features: TensorLike, labels: TensorLike) -> float:
        """Trains on one batch, and returns its loss."""
        x, y = convert_to_tensor(features), convert_to_tensor(labels)
        if not self._replicas:
            return self._step(Batch(x, y))
        return self._step(self._replicas.shard(x, y))

    def evaluate(self, examples: Examples, batch_size: int = 256, split: str = "test") -> Evaluation:
        loss = correct = 0.0
        with self.monitor.phase("evaluation"):
            for x, y in examples.batches(batch_size):
                logits = self._inventory.logits(x, training=False)
                losses = sparse_softmax_cross_entropy_with_logits(y, logits)
                loss += sum(losses._value().tolist())
                correct += _correct(logits, y)
        self.monitor.record_accuracy(correct / len(examples), split)
        self.monitor.record_scalar(f"{split}_loss", loss / len(examples))
        return Evaluation(loss / len(examples), correct / len(examples))

    def _build(self, x: Tensor) -> None:
        self._run = None
        self._inventory.take(x, self.optimizer)

    def _together(self) -> AbstractContextManager[None]:
        return self._replicas.together() if self._replicas else nullcontext()

    def _begin(
        self, checkpoints: Checkpoints | None, data: Dataset, epochs: int, batch_size: int, seed: int
    ) -> int:
        """Gives the number of batches that are done."""
        if not checkpoints and not self._replicas:
            return 0
        done = None
        with self._together():
            if self._inventory.is_stale(self.optimizer):
                self._build(next(data.train.batches(batch_size))[0])
            if checkpoints:
                checkpoints._saving = partial(self.monitor.phase, "checkpoint")
                with self.monitor.phase("checkpoint"):
                    done = checkpoints.open(self.model, self.optimizer, data, batch_size, seed)
        if self._replicas:
            plan = (
                f"{epochs} epochs of {len(data.train)} examples in batches of {batch_size}, with seed {seed}"
            )
            done = self._replicas.equalize(self._variables(), plan, done)
        if done is not None:
            self._earlier_steps = done - self.steps - self.failed_steps
        return done or 0

    def _batches(
        self,
        examples: Examples,
        epochs: int,
        batch_size: int,
        seed: int,
        done: int,
        peer_saves_every: int | None,
    ) -> Iterator[Batch]:
        replicas = self._replicas
        first, skip = divmod(done, examples.batch_count(batch_size))
        for epoch in range(first, epochs):
            order = batch_size, (seed % 2**64, epoch), skip
            source = (
                replicas.shards(examples, *order) if replicas else starmap(Batch, examples.batches(*order))
            )
            for batch in self.monitor.batches(source):
                # This is where the other ranks wait while rank 0 saves, which is no stall of theirs.
                waits_for_save = peer_saves_every and done and done % peer_saves_every == 0
                with self.monitor.phase("checkpoint") if waits_for_save else _NO_PHASE:
                    if replicas.any_stops(self._stopping) if replicas else self._stopping:
                        return
                yield batch
                done += 1
            self.monitor.record_epoch()
            skip = 0

    def _step_or_skip(self, batch: Batch, checkpoints: Checkpoints | None) -> float | None:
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
            self.monitor.set_step(
                self.monitor._progress.step + 1
            )  # Its batch is behind the run all the same.
            return None

    def _step(self, batch: Batch) -> float:
        if self._inventory.is_stale(self.optimizer):
            with self._together():
                self._build(batch.x)
            if self._replicas:
                self._replicas.are_equal = False
        if self._replicas and not self._replicas.are_equal:
            self._replicas.equalize(self._variables())
        replicas, number = self._replicas, self._earlier_steps + self.steps + self.failed_steps + 1
        examples = len(batch.x) if batch.weight is None else batch.weight
        with replicas.own_numbers(number) if replicas else nullcontext():
            # A peer may fail after this rank has updated its weights, which it must then take back.
            before = StateSnapshot(self._variables() if replicas else self._inventory.layer_state)
            start = _Start(
                self.steps, self.failed_steps, self._updates(), self.monitor._progress.latest[0],
                self.monitor.current_phase, time.perf_counter(),
            )  # fmt: skip
            try:
                try:
                    with scopes.using(current_scope()), self.monitor.step(examples), self._together():
                        loss = self._checked_step(batch, before, number)
                    self.steps += 1
                except OpError:
                    before.restore_variables()
                    self.failed_steps += 1
                    raise
            except OpError:
                raise
            except BaseException as error:
                self._settle(error, before, start, examples)
                raise
        return loss

    def _settle(self, error: BaseException, before: StateSnapshot, start: _Start, examples: int) -> None:
        """Makes a step whole or undoes it, after an exception that can come at any point, as Ctrl-C's does."""
        monitor = self.monitor
        recorded = monitor._progress.latest[0] != start.recorded
        monitor._timeline.leave(start.phase)
        if recorded or (not self._replicas and self._updates() != start.updates):
            self.steps = start.steps + 1
            if not recorded:
                monitor._count_step(time.perf_counter() - start.time, examples, tokens=0)
        elif isinstance(error, Exception):
            before.restore_variables()
            self.failed_steps = start.failed_steps + 1
        else:
            before.restore()

    def _updates(self) -> int:
        """The optimizer's count of steps, once the ops that are queued have run."""
        for executor in (self._executor, current_scope().executor):
            if executor is not None:
                executor._drain()
        iterations = self.optimizer.iterations
        return int(iterations._array if iterations._storage is None else iterations._storage.arrays()[0])

    def _checked_step(self, batch: Batch, before: StateSnapshot, number: int) -> float:
        rate = float(self.optimizer.learning_rate)
        outcome = self._execute(batch)
        loss, norm = float(outcome.loss), float(outcome.gradient_norm)
        self.monitor.record_loss(loss)
        self.monitor.record_gradient_norm(norm)
        if not outcome.applied:
            before.restore_variables()
            symptom = f"the gradient norm is {norm}" if np.isfinite(loss) else f"the loss is {loss}"
            with self._replicas.alone() if self._replicas else nullcontext():
                raise diagnose(lambda: self._execute(batch), before, self._variables(), number, symptom)
        self.monitor.record_learning_rate(rate)
        if batch.weight != 0:
            self.monitor.record_accuracy(_correct(outcome.logits, batch.y) / max(batch.y._value().size, 1))
        return loss

    def _execute(self, batch: Batch) -> _Outcome:
        weight = weight_of(batch)
        if self._run is None and self._traced:
            specs = [TensorSpec((None, *t.shape[1:]), t.dtype) for t in (batch.x, batch.y)]
            self._run = function(self._train_step, [*specs, *map(TensorSpec.from_tensor, weight)])
        try:
            with self._executor or nullcontext():
                return (self._run or self._train_step)(batch.x, batch.y, *weight)
        finally:
            if self._executor is not None:
                self._executor.clear_error()

    def _train_step(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> _Outcome:
        # When traced, this runs only to build the graph. Under an async executor, it only queues the ops.
        executor = current_scope().executor
        is_timed = not self._traced and (executor is None or not executor.is_async())
        enter_phase = self.monitor.enter_phase
        enter_phase("compile" if self._traced else "forward" if is_timed else "step")
        with GradientTape() as tape:
            logits = self._inventory.logits(x, training=True)
            loss = reduce_mean(sparse_softmax_cross_entropy_with_logits(y, logits))
        if is_timed:
            enter_phase("backward")
        gradients = tape.gradient(loss, self._inventory.weights)
        if weight is not None:
            loss, *gradients = distribute.average_gradients([loss, *gradients], weight)
        if is_timed:
            enter_phase("optimizer")
        norm = global_norm(gradients)
        finite = is_finite(loss + norm)
        # The update is the last op, so whatever else fails, the weights have not been touched.
        cond(
            finite,
            lambda: self.optimizer.apply_gradients(zip(gradients, self._inventory.weights, strict=True)),
            lambda: None,
        )
        enter_phase("step")
        return _Outcome(logits, loss, norm, finite)

    def _variables(self) -> list[Variable]:
        """In an order that the model alone decides, as only rank 0 may have restored other slots."""
        optimizer = self.optimizer
        rate = [optimizer._rate] if isinstance(optimizer._rate, Variable) else []
        with_slots = [each for weight in self._inventory.weights for each in optimizer._groups[id(weight)]]
        return [*with_slots, *self._inventory.layer_state, optimizer.iterations, *rate]


def _correct(logits: Tensor, labels: Tensor) -> int:
    """In NumPy, so that no op of ours can fail after the update."""
    return int(np.count_nonzero(logits._value().argmax(-1) == labels._value()))
