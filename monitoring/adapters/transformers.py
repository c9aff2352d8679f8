"""Training metrics for Hugging Face's `Trainer`.

A callback is shown no batch, and is told neither when an evaluation or a checkpoint begins nor that training has
raised. So a few methods of `Trainer` are wrapped as well. They do nothing more while no callback is at work.
"""

import os
from collections.abc import Iterator
from typing import Any

from ..registry import CollectionRegistry
from .requirements import importing

with importing("transformers"):
    import transformers

from transformers.trainer import Trainer

from .pytorch.events import as_phase, saving
from .pytorch.patches import Function, Patches
from .pytorch.trainers import TrainerCallback

__all__ = ["Callback"]

_patches = Patches()


class Callback(TrainerCallback, transformers.TrainerCallback):  # type: ignore[misc]
    """Records the trainer's steps, with `name` as the label `model`. Each rank counts its own share.

    Trainer(model, args, train_dataset=dataset, callbacks=[Callback()])

    It records all that the PyTorch adapter's `watch` does.

    - **Steps** are the trainer's `global_step`, also after resuming.
    - **Each rank** has its own examples, tokens and loss. Summed over the ranks, tokens equal Hugging Face's
      `num_input_tokens_seen`, and leave out padding if that does.
    - **An epoch** that was cut short is not counted.
    - **Evaluation results** become scalars under the trainer's names, such as `eval_loss`. `eval_accuracy` and
      `test_accuracy` also set the accuracy.
    """

    _adapter = "transformers"

    def __init__(
        self,
        *,
        name: str = "default",
        sample_every: int = 10,
        layers_every: int | None = None,
        registry: CollectionRegistry | None = None,
    ) -> None:
        super().__init__(name=name, sample_every=sample_every, layers_every=layers_every, registry=registry)

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._tokens_seen = self._step_at_epoch = 0
        with self._guard:
            _wrap_trainer()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        self._open(model)
        with self._guard:
            self._tokens_seen = state.num_input_tokens_seen
            self.monitor.set_step(state.global_step)
            self.monitor.set_planned_steps(state.max_steps)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._step_at_epoch = state.global_step
        if run := self._run:
            with self._guard:
                run.begin_epoch()

    def _took_batches(self, args: Any, batches: list[Any]) -> None:
        if (run := self._run) and batches:
            with self._guard:
                run.add_batches(batches, counts_tokens=not _leaves_out_padding(args))
                run.begin_batch()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if run := self._run:
            with self._guard:
                tokens = 0
                if _leaves_out_padding(args):
                    # The trainer has counted for all ranks together. These shares add up to its count.
                    before, self._tokens_seen = self._tokens_seen, state.num_input_tokens_seen
                    tokens = (self._tokens_seen - before + args.process_index) // args.world_size
                run.end_step(tokens=tokens)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._run and state.global_step > self._step_at_epoch:
            with self._guard:
                was_cut_short = control.should_training_stop or control.should_epoch_stop
                if not was_cut_short or float(state.epoch).is_integer():
                    self.monitor.record_epoch()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        self._record_results(metrics or {}, "validation", ("eval_accuracy",))

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        self._record_results(metrics or {}, "test", ("test_accuracy",))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._close()


def _leaves_out_padding(args: Any) -> bool:
    return bool(args.include_num_input_tokens_seen == "non_padding")


def _callbacks_of(trainer: Any) -> Iterator[Callback]:
    return (each for each in trainer.callback_handler.callbacks if isinstance(each, Callback))


def _wrap_trainer() -> None:
    _patches.wrap(Trainer, "train", _closing)
    _patches.wrap(Trainer, "get_batch_samples", _showing_batches)
    for method in ("_evaluate", "evaluate", "predict"):  # A subclass may have an evaluate of its own.
        _patches.wrap(Trainer, method, as_phase("evaluation"))
    _patches.wrap(Trainer, "_save_checkpoint", saving(_checkpoint_folder))


def _checkpoint_folder(trainer: Any, *args: Any, **kwargs: Any) -> str:
    return os.path.join(trainer.args.output_dir or "", f"checkpoint-{trainer.state.global_step}")


def _closing(original: Function) -> Function:
    def train(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(self, *args, **kwargs)
        except BaseException as error:
            for callback in _callbacks_of(self):
                callback._close(error)
            raise

    return train


def _showing_batches(original: Function) -> Function:
    def get_batch_samples(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        for callback in _callbacks_of(self):
            callback._took_batches(self.args, result[0])
        return result

    return get_batch_samples
