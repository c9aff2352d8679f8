"""Training on an XLA device with the host one step ahead, so that the device never waits for it.

A step here asserts that it is finite. If it fails, the device undoes it and ignores the one behind it. Both are then
taken again in the ordinary way, which names the cause and counts the failure.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ...monitoring.layers import SAMPLE_EVERY
from ..core._tensor import Tensor
from ..errors import OpError
from ..execution.context import context, sync_devices
from ..execution.copies import copy_to
from .diagnosis import StateSnapshot
from .replicas import Batch
from .step import Stepper, StepResult, Summary, total_flops


class _Started(NamedTuple):
    batch: Batch
    before: StateSnapshot
    updates: int
    """The optimizer's count of steps before this one, if none fails."""
    flops_before: float | None
    summary: list[Summary]
    """Empty until the step has been handed to the device."""


class RunAhead:
    """`finish(batch, result)` is called for each step, in order. `retake(batch)` takes an ordinary step."""

    def __init__(
        self,
        stepper: Stepper,
        finish: Callable[[Batch, StepResult | None], None],
        retake: Callable[[Batch], StepResult | None],
    ) -> None:
        self._stepper, self._finish, self._retake = stepper, finish, retake
        self._started: deque[_Started] = deque()
        self._origin: tuple[int, int, int] | None = None
        """The trainer's, the optimizer's and the monitor's counts of steps, from a time when all three agreed."""

    def run(self, batches: Iterator[Batch], must_wait: Callable[[int], bool]) -> None:
        """`must_wait(n)` says whether the state is needed as it is after the n steps that are under way."""
        stepper = self._stepper
        try:
            for batch in batches:
                is_sampled = (stepper.steps + len(self._started)) % SAMPLE_EVERY == 0
                if is_sampled:  # Its FLOPs are told apart by running it alone.
                    self._retire(0)
                self._start(batch, is_sampled)
                waits = is_sampled or not self._started[-1].summary or must_wait(len(self._started))
                self._retire(0 if waits else 1)
            self._retire(0)
        except BaseException:
            self._settle()
            raise

    def _start(self, batch: Batch, is_sampled: bool) -> None:
        stepper, monitor = self._stepper, self._stepper.monitor
        if self._origin is None:
            sync_devices()
            if stepper._inventory.is_stale(stepper.optimizer):
                stepper._build(batch.x)
            self._rate, self._since = float(stepper.optimizer.learning_rate), time.perf_counter()
            self._origin = stepper.steps, stepper._updates(), monitor._progress.latest[0]
        updates = self._origin[1] + stepper.steps - self._origin[0] + len(self._started)
        flops = total_flops() if is_sampled else None
        before = StateSnapshot(
            stepper._inventory.layer_state
        )  # A step that runs op by op is not undone by the device.
        self._started.append(_Started(batch, before, updates, flops, []))
        phase = monitor._clock.phase
        try:
            monitor._enter_phase("step")
            with suppress(OpError):  # Its own failure or that of the step before, which `_retire` deals with.
                self._started[-1].summary.append(stepper._start(batch))
        finally:
            monitor._timeline.leave(phase)

    def _retire(self, keep: int) -> None:
        while len(self._started) > keep:
            batch = self._started[0].batch
            if (result := self._result(self._started[0])) is None:
                again = [each.batch for each in self._started]
                self._settle()
                for batch in again:
                    self._finish(batch, self._retake(batch))
            else:
                self._started.popleft()
                self._finish(batch, result)

    def _result(self, started: _Started) -> StepResult | None:
        """Waits for a step and records it. None if it failed."""
        stepper, monitor = self._stepper, self._stepper.monitor
        if not started.summary:
            return None
        phase, (figures, outputs) = monitor._clock.phase, started.summary[0]
        try:
            monitor._enter_phase("step")
            loss, norm, *accuracy = figures.numpy().tolist()
        except OpError:
            return None
        finally:
            monitor._timeline.leave(phase)
        schedule = stepper.optimizer._rate
        monitor.record_loss(loss)
        monitor.record_gradient_norm(norm)
        monitor.record_learning_rate(float(schedule(started.updates)) if callable(schedule) else self._rate)
        for each in accuracy:
            monitor.record_accuracy(each)
        if started.flops_before is not None:
            stepper._note_flops(total_flops() - started.flops_before)
        self._count(started.batch)
        stepper.steps += 1
        return StepResult(
            loss, next(iter(accuracy), None), _on_the_cpu(figures if outputs is None else outputs)
        )

    def _count(self, batch: Batch) -> None:
        since, self._since = self._since, time.perf_counter()
        self._stepper.monitor._count_step(self._since - since, (batch.x._dims or (1,))[0] or 0, tokens=0)

    def _settle(self) -> None:
        """Counts the steps that the device has applied, and takes back the random numbers of the others."""
        if self._origin is None:
            return
        stepper, (steps, updates, recorded) = self._stepper, self._origin
        with suppress(OpError):
            sync_devices()
        applied = stepper._updates() - updates
        counted = stepper.monitor._progress.latest[0] - recorded
        for started in self._started:
            if started.updates >= updates + applied:
                started.before.restore()
                break
            if started.updates >= updates + counted:
                self._count(started.batch)
        stepper.steps = steps + applied
        self._origin = None
        self._started.clear()


def _on_the_cpu(tensor: Tensor) -> Tensor:
    return copy_to(tensor, context().devices[0])
