"""What the callbacks of Hugging Face's and Lightning's trainers share."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch

from ...registry import CollectionRegistry
from ...training import TrainingMonitor
from ..faults import Guard
from ..handle import first_length
from ..requirements import check_interval
from .device import DeviceQueue, local_part
from .gradients import OptimizerState
from .passes import count_tokens
from .recorder import Recorder


class TrainerRecorder(Recorder):
    """The trainer says which batches it trains on and when a step ends. The rest is heard from PyTorch."""

    def __init__(
        self, adapter: str, monitor: TrainingMonitor, model: Any, sample_every: int, layers_every: int | None
    ) -> None:
        self.is_in_step = self.has_updated = False
        super().__init__(adapter, monitor, model, sample_every, layers_every=layers_every)
        self._waited = self._clock.time_in_data()

    def begin_epoch(self) -> None:
        self._clock.leave_out_idle_time()

    def begin_batch(self) -> None:
        self.is_in_step = True
        self._loss.batch_began()
        self._clock.enter("forward")

    def add_batches(self, batches: list[Any], counts_tokens: bool = True) -> None:
        """They share the time that has been spent waiting for data since the last ones."""
        before, self._waited = self._waited, self._clock.time_in_data()
        for batch in batches:
            self._record_wait(max(self._waited - before, 0.0) / len(batches))
            with self._examples_guard:
                self._examples += first_length(batch)
                self._tokens += count_tokens(batch) if counts_tokens else 0

    def end_step(self, steps: int = 1, tokens: int = 0) -> None:
        self.is_in_step = self.has_updated = False
        if not (self._script_monitors and self._give_way()):
            self._tokens += tokens
            self._loss.step_ended()
            self._end_step(steps)

    def _updated(self, state: OptimizerState) -> None:
        self.has_updated = True
        super()._updated(state)

    def _pass_opening(self, loader: Any) -> None:
        self._phase_began("data")

    def _pass_opened(self, loader: Any, iterator: Any) -> None:
        self._phase_ended("data")

    def _fetch_began(self, iterator: Any) -> None:
        self._phase_began("data")

    def _fetch_ended(self, iterator: Any, batch: Any) -> None:
        self._phase_ended("data")


class TrainerCallback:
    """It holds a recorder only while the trainer trains, and a copy holds none."""

    _adapter: str
    _monitor_type = TrainingMonitor

    def __init__(
        self,
        *,
        name: str = "default",
        sample_every: int = 10,
        layers_every: int | None = None,
        registry: CollectionRegistry | None = None,
    ) -> None:
        check_interval("sample_every", sample_every)
        if layers_every is not None:
            check_interval("layers_every", layers_every)
        self.monitor = self._monitor_type(name, registry)
        self._sample_every, self._layers_every = sample_every, layers_every
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._recorder: TrainerRecorder | None = None
        self._guard = Guard(self._adapter, "step", self.monitor._registry)
        self._results_guard = Guard(self._adapter, "evaluation", self.monitor._registry)

    def __getstate__(self) -> dict[str, Any]:
        made_afresh = ("_recorder", "_guard", "_results_guard")
        return {name: value for name, value in vars(self).items() if name not in made_afresh}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_afresh()

    @property
    def _run(self) -> TrainerRecorder | None:
        return None if self._recorder is None or self._recorder.closed else self._recorder

    def _open(self, model: Any) -> None:
        self._close()
        with self._guard:
            self._recorder = TrainerRecorder(
                self._adapter, self.monitor, model, self._sample_every, self._layers_every
            )

    def _close(self, error: BaseException | None = None) -> None:
        recorder, self._recorder = self._run, None
        if recorder is not None:
            if isinstance(error, Exception) and recorder.is_in_step:
                self.monitor.record_failed_step()
            recorder.close()

    def _record_results(self, results: Mapping[str, Any], split: str, accuracies: tuple[str, ...]) -> None:
        """Each number becomes a scalar under the trainer's name for it, and one of `accuracies` the accuracy."""
        with self._results_guard:
            values = {
                str(name): local_part(value)
                for name, value in results.items()
                if isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)
            }

            def record(numbers: list[float]) -> None:
                for name, number in zip(values, numbers, strict=True):
                    self.monitor.record_scalar(name, number)
                    if name in accuracies:
                        self.monitor.record_accuracy(number, split)

            queue = self._run._queue if self._run else DeviceQueue(self._results_guard)
            queue.read(list(values.values()), record)
            if self._run is None:
                queue.drain()
