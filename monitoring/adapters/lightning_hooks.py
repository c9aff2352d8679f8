"""The hooks of the callback for Lightning, which is published as two packages with a base class each."""

import math
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .pytorch.events import as_phase, saving
from .pytorch.patches import Patches
from .pytorch.trainers import TrainerCallback

_patches = Patches()


def loaded_packages() -> list[ModuleType]:
    found = map(sys.modules.get, ("lightning.pytorch", "pytorch_lightning"))
    return [package for package in found if package is not None and hasattr(package, "Trainer")]


def _checkpoint_path(trainer: Any, filepath: object = None, *args: Any, **kwargs: Any) -> object:
    return filepath


class LightningHooks(TrainerCallback):
    _adapter = "lightning"

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._global_step = 0
        self._has_ended_pass: bool | None = None
        """None until an epoch's first batch. A run that resumes may begin with an epoch of none."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        with self._guard:
            for package in loaded_packages():
                # A callback is told neither when a checkpoint has been written, nor when a batch is asked for.
                _patches.wrap(package.Trainer, "save_checkpoint", saving(_checkpoint_path))
                _patches.wrap(package.loops.fetchers._DataFetcher, "__next__", as_phase("data"))
        self._open(pl_module)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not self._run:
            return
        with self._guard:
            self._global_step = trainer.global_step
            self.monitor.set_step(trainer.global_step)
            # Each optimizer's step counts, and with manual optimization only the loop knows how many come.
            planned = (
                trainer.estimated_stepping_batches if pl_module.automatic_optimization else trainer.max_steps
            )
            self.monitor.set_planned_steps(int(planned) if 0 < planned < math.inf else None)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._has_ended_pass = None
        if run := self._run:
            with self._guard:
                run.begin_epoch()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if run := self._run:
            with self._guard:
                run.begin_batch()

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not (run := self._run):
            return
        with self._guard:
            run.add_batches([batch])
            loss = outputs.get("loss") if isinstance(outputs, Mapping) else None
            if loss is not None and pl_module.automatic_optimization:
                run._give_loss(loss, trainer.accumulate_grad_batches)  # Lightning has divided by that.
            self._has_ended_pass = trainer.is_last_batch or batch_idx + 1 >= trainer.num_training_batches
            before, self._global_step = self._global_step, trainer.global_step
            if self._global_step > before or run.has_updated:
                run.end_step(max(self._global_step - before, 1))

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        was_stopped = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        if self._run and self._has_ended_pass is not None and (self._has_ended_pass or not was_stopped):
            self.monitor.record_epoch()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if run := self._run:
            with self._guard:
                run._phase_began("evaluation")

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._record_results(trainer.callback_metrics, "validation", ("val_acc", "val_accuracy"))
        if run := self._run:
            with self._guard:
                run._phase_ended("evaluation")

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        self._record_results(trainer.callback_metrics, "test", ("test_acc", "test_accuracy"))

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self._close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._close(exception)
