"""One training step, which is whole or undone."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...monitoring import TrainingMonitor, catalogue
from ...monitoring.layers import SAMPLE_EVERY
from .. import distribute
from .. import dtypes as dt
from ..autodiff import GradientTape
from ..core import scopes
from ..core._dispatch import current_scope
from ..core._tensor import Tensor
from ..errors import OpError
from ..execution.context import context, device
from ..execution.executor import Executor
from ..execution.precision import precision
from ..graph import cond, function
from ..nn import Module
from ..ops.assertions import Assert
from ..ops.elementwise.arithmetic import cast
from ..ops.elementwise.comparison import is_finite
from ..ops.extremes import argmax
from ..ops.joining import stack
from ..ops.norms import clip_by_global_norm, global_norm
from ..ops.reduction import reduce_mean
from ..optimizers import Optimizer
from ..shapes import TensorSpec
from ..variables import Variable
from .diagnosis import StateSnapshot, diagnose
from .inventory import Inventory
from .objective import Loss, accuracy_of, cross_entropy
from .replicas import Batch, Replicas, weight_of


class _Outcome(NamedTuple):
    logits: Tensor
    loss: Tensor
    gradient_norm: Tensor
    applied: Tensor


_Start: TypeAlias = tuple[int, int, int, int, str | None, float]
"""As a step begins: the steps, the failed ones, the optimizer's and the monitor's counts, the phase and the time."""


class StepResult(NamedTuple):
    loss: float
    accuracy: float | None
    outputs: Tensor


class Summary(NamedTuple):
    """What comes back from a device for a step that the host did not wait for."""

    figures: Tensor
    """The loss, the norm of the gradients and, where the labels are classes, the accuracy."""
    outputs: Tensor | None


class Stepper:
    """The part of a Trainer that takes one step."""

    # Defaults for trainers that were pickled before these existed.
    _loss: Loss = staticmethod(cross_entropy)
    _clipnorm: float | None = None
    _traced_for: Hashable = None
    _counted_flops: float | None = None
    _device: str | None = None
    _precision: dt.DType | None = None
    _run_ahead: Callable[..., Summary] | None = None
    _metrics: Mapping[str, Any] = {}

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        traced: bool,
        executor: Executor | None,
        monitor: TrainingMonitor | None,
        distributed: bool,
    ) -> None:
        self._inventory, self.optimizer = Inventory(model), optimizer
        self.monitor = monitor or TrainingMonitor(registry=context().registry)
        self.steps = self.failed_steps = 0
        self._earlier_steps = 0
        self._traced, self._executor = traced, executor
        self._run: Callable[..., _Outcome] | None = None
        self._replicas = Replicas() if distributed and distribute.size() > 1 else None

    def _build(self, x: Tensor) -> None:
        self._run = self._run_ahead = None
        self._inventory.take(x, self.optimizer)
        if self._device is not None and (target := context()._find_device(self._device)).compiles:
            for variable in self._variables():
                variable._move_to(target)

    def _placed(self) -> AbstractContextManager[None]:
        """For the model's own work. The data stays where it is made."""
        return nullcontext() if self._device is None else _on(self._device, self._precision)

    def _together(self) -> AbstractContextManager[None]:
        return self._replicas.together() if self._replicas else nullcontext()

    def _step(self, batch: Batch) -> StepResult:
        if self._inventory.is_stale(self.optimizer):
            with self._together():
                self._build(batch.x)
            if self._replicas:
                self._replicas.are_equal = False
        replicas, number = self._replicas, self._earlier_steps + self.steps + self.failed_steps + 1
        if replicas is None:
            return self._whole_step(batch, StateSnapshot(self._inventory.layer_state), number)
        if not replicas.are_equal:
            replicas.equalize(self._variables())
        with replicas.own_numbers(number):
            # A peer may fail after this rank has updated its weights, which it must then take back.
            return self._whole_step(batch, StateSnapshot(self._variables()), number)

    def _whole_step(self, batch: Batch, before: StateSnapshot, number: int) -> StepResult:
        examples = (batch.x._dims or (1,))[0] or 0 if batch.weight is None else batch.weight
        monitor, replicas = self.monitor, self._replicas
        updates, recorded = self._updates(), monitor._progress.latest[0]
        start = self.steps, self.failed_steps, updates, recorded, monitor._clock.phase, time.perf_counter()
        try:
            try:
                with scopes.using(current_scope()), monitor.step(examples):
                    if replicas is None:  # Even a context manager that does nothing shows in a small step.
                        result = self._checked_step(batch, before, number)
                    else:
                        with replicas.together():
                            result = self._checked_step(batch, before, number)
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
        return result

    def _settle(self, error: BaseException, before: StateSnapshot, start: _Start, examples: int) -> None:
        """Makes a step whole or undoes it, after an exception that can come at any point, as Ctrl-C's does."""
        steps, failed_steps, updates, recorded, phase, began = start
        monitor = self.monitor
        is_recorded = monitor._progress.latest[0] != recorded
        monitor._timeline.leave(phase)
        if is_recorded or (not self._replicas and self._updates() != updates):
            self.steps = steps + 1
            if not is_recorded:
                monitor._count_step(time.perf_counter() - began, examples, tokens=0)
        elif isinstance(error, Exception):
            before.restore_variables()
            self.failed_steps = failed_steps + 1
        else:
            before.restore()

    def _updates(self) -> int:
        """The optimizer's count of steps, once the ops that are queued have run."""
        for executor in (self._executor, current_scope().executor):
            if executor is not None:
                executor._drain()
        iterations = self.optimizer.iterations
        return int(iterations._array if iterations._storage is None else iterations._storage.arrays()[0])

    def _checked_step(self, batch: Batch, before: StateSnapshot, number: int) -> StepResult:
        rate = float(self.optimizer.learning_rate)
        flops_before = total_flops() if self.steps % SAMPLE_EVERY == 0 else None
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
        if flops_before is not None:
            self._note_flops(total_flops() - flops_before)
        accuracy = accuracy_of(batch.y, outcome.logits) if batch.weight != 0 else None
        if accuracy is not None:
            self.monitor.record_accuracy(accuracy)
        return StepResult(loss, accuracy, outcome.logits)

    def _note_flops(self, flops: float) -> None:
        """What the user has told the monitor stands."""
        progress, name = self.monitor._progress, catalogue.DEVICE_PEAK_FLOPS.name
        if flops > 0 and progress.step_flops == self._counted_flops:
            self._counted_flops = flops
            self.monitor.set_step_flops(flops)
        peaks = context().registry.collect_metrics(names=[name]).point_set_map.get(name)
        for point in peaks.points if peaks and progress.peak_flops is None else ():
            if point.labels["device"] == (self._device or current_scope().device.label):
                self.monitor.set_peak_flops(point.double_value)

    def _execute(self, batch: Batch) -> _Outcome:
        weight = weight_of(batch)
        if self._traced:
            x, y = batch.x, batch.y
            kind = (x._dims or ())[1:], x.dtype, (y._dims or ())[1:], y.dtype
            if self._run is None or (kind != self._traced_for and self._traced_for != "any"):
                # Once sizes other than the batch's have varied, as texts' lengths do, each kind gets its own trace.
                is_first = self._run is None
                specs = [TensorSpec((None, *t.shape[1:]), t.dtype) for t in (x, y)]
                signature = [*specs, *map(TensorSpec.from_tensor, weight)] if is_first else None
                self._run, self._traced_for = (
                    function(self._train_step, signature),
                    kind if is_first else "any",
                )
        run = self._run or self._train_step
        if self._executor is None and self._device is None:
            return run(batch.x, batch.y, *weight)
        try:
            with self._executor or nullcontext(), self._placed():
                return run(batch.x, batch.y, *weight)
        finally:
            if self._executor is not None:
                self._executor.clear_error()

    def _start(self, batch: Batch) -> Summary:
        self._run_ahead = self._run_ahead or function(self._summarized_step)
        with self._placed():
            return self._run_ahead(batch.x, batch.y)

    def _summarized_step(self, x: Tensor, y: Tensor) -> Summary:
        logits, *figures, _ = self._train_step(x, y, asserts=True)
        shape = tuple(logits.shape)
        if y.dtype.is_integer and shape[:-1] == y._dims and shape[-1:] > (1,):
            figures.append(reduce_mean(cast(argmax(logits, -1) == cast(y, dt.int64), dt.float64)))
        return Summary(stack([cast(each, dt.float64) for each in figures]), logits if self._metrics else None)

    def _train_step(
        self, x: Tensor, y: Tensor, weight: Tensor | None = None, *, asserts: bool = False
    ) -> _Outcome:
        # When traced, this runs only to build the graph. Under an async executor, it only queues the ops.
        executor = current_scope().executor
        is_timed = not self._traced and (executor is None or not executor.is_async())
        enter_phase = self.monitor._enter_phase
        enter_phase("compile" if self._traced else "forward" if is_timed else "step")
        with GradientTape() as tape:
            logits = self._inventory.logits(x, training=True)
            loss = reduce_mean(self._loss(y, logits))
        if is_timed:
            enter_phase("backward")
        gradients = tape.gradient(loss, self._inventory.weights)
        if weight is not None:
            loss, *gradients = distribute.average_gradients([loss, *gradients], weight)
        if is_timed:
            enter_phase("optimizer")
        norm = global_norm(gradients)
        finite = is_finite(loss + norm)
        if self._clipnorm is not None:
            gradients, _ = clip_by_global_norm(gradients, self._clipnorm, norm)
        # The update is the last op, so whatever else fails, the weights have not been touched.
        if asserts:
            Assert(finite, ["the loss or the gradient is not finite"])
        cond(
            True if asserts else finite,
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


@contextmanager
def _on(name: str, dtype: dt.DType | None) -> Iterator[None]:
    with device(name), nullcontext() if dtype is None else precision(dtype):
        yield


def total_flops() -> float:
    name = catalogue.OP_FLOPS.name
    return sum(
        p.double_value for p in context().registry.collect_metrics(names=[name]).point_set_map[name].points
    )
