"""One training, from its options to its summary."""

import math
import time
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING

from ..interrupts import Interrupts
from ..terminal import describe, say
from .options import Options
from .own_model import ModelError, build_model, explain
from .plot import Plot, PlotError
from .progress import progress_bar
from .ranks import Rank
from .summary import Summary

if TYPE_CHECKING:
    from ...runtime import Module
    from ...runtime.optimizers import Optimizer

_DEFAULT_EPOCHS, _FEWEST_STEPS = 10, 500
_DEFAULT_KEEP = 3


class Run:
    """The constructor loads the data and builds the model, so that bad input is refused before training."""

    def __init__(self, options: Options, rank: Rank, stack: ExitStack) -> None:
        from ... import runtime as tw

        self.options, self.rank = options, rank
        self.plot = None if options.plot is None or not rank.is_first else Plot(options.plot)
        faults = [rank.fault(text) for text in options.inject or ()]
        self.faults = [fault for fault, is_ours in faults if is_ours]
        sites = {fault.site for fault, _ in faults}
        self.data = tw.training.load_data(
            options.data,
            options.label,
            options.ignore or (),
            drop_missing_labels=options.drop_missing_labels,
            task=options.task.value,
            scale=options.scale,
        )
        tw.random.set_seed(options.seed)
        self.trainer = tw.training.Trainer(
            self._model(),
            _optimizer(options),
            # A fault's site must exist for it to fire.
            traced=options.traced or bool(sites & {"pass", "function"}),
            executor=tw.Executor(enable_async=True) if "executor" in sites else None,
            on_error=options.on_error.value,
            device=options.device,
            precision=options.precision,
        )
        self.trainer._on_step_may_lag = True  # Our callback only draws the progress.
        self.trainer._keeps_history = False
        self.checkpoints, self.resumed_at = None, 0
        self.error: Exception | None = None
        """The first error that this rank met."""
        if options.checkpoint_dir is not None and rank.is_first:
            self.checkpoints = tw.training.Checkpoints(
                options.checkpoint_dir, options.checkpoint_every, options.checkpoint_keep or _DEFAULT_KEEP
            )
            stack.callback(self.checkpoints.close)
            self.resumed_at = self.checkpoints.open(
                self.trainer.model, self.trainer.optimizer, self.data, options.batch_size, options.seed
            )

    def _model(self) -> "Module":
        """Built, and known to fit the data and to be storable before hours are spent on it."""
        from ...runtime.training.predictor import check_fit, check_storable

        options = self.options
        model = build_model(options.model, self.data)
        try:
            if ":" in options.model:
                check_fit(model, self.data)
        except Exception as error:
            raise ModelError(f"--model {options.model}: {explain(error)}") from error
        if options.save is not None and self.rank.is_first:
            check_storable(options.save, model, self.data)
        return model

    def train(self, interrupts: Interrupts, metrics_url: str) -> Summary:
        from ... import runtime as tw

        options, trainer = self.options, self.trainer
        steps_per_epoch = self.data.train.batch_count(options.batch_size)
        epochs = options.epochs or max(_DEFAULT_EPOCHS, -(-_FEWEST_STEPS // steps_per_epoch))
        if self.checkpoints is not None and self.checkpoints.restored is not None:
            say(f"Resuming after step {self.resumed_at:,}, from {self.checkpoints.restored}")
            if self.resumed_at >= epochs * steps_per_epoch:
                say(
                    f"The run is finished. To go on, give --epochs above {self.resumed_at // steps_per_epoch}."
                )
        start, failure, unfired = time.perf_counter(), None, None
        progress = progress_bar(epochs, steps_per_epoch, self.resumed_at)
        quiet = nullcontext(lambda loss: None)
        try:
            with ExitStack() as installed, progress if self.rank.is_first else quiet as on_step:
                for fault in self.faults:
                    installed.enter_context(tw.faults.installed(fault))
                report = on_step if self.plot is None else self.plot.recording(on_step)
                trainer.fit(self.data, epochs, options.batch_size, options.seed, report, self.checkpoints)
        except tw.faults.FaultNeverFiredError as error:
            unfired = self._note(error)
        except tw.errors.OpError as error:
            failure = self._note(error)
        if not self.rank.any_was_interrupted(interrupts):
            failure = failure or unfired
        if trainer.failed_steps and not trainer.steps:
            failure = failure or "every step failed"
        seconds = time.perf_counter() - start

        result = tw.training.Evaluation(math.nan, math.nan)
        try:
            if self.rank.is_first:
                if options.save is not None and not failure:
                    tw.training.save_predictor(options.save, trainer.model, self.data)
                result = trainer.evaluate(self.data.test)
        except tw.errors.OpError as error:
            failure = failure or self._note(error)
        loss, accuracy = result
        if self.plot is not None:
            try:
                self.plot.save(tw.training.op_times(), accuracy, self.resumed_at)
            except PlotError as error:
                failure = failure or self._note(error)
        return Summary(
            trainer.steps, trainer.failed_steps, accuracy, loss, seconds, bool(interrupts.received), failure,
            metrics_url, tw.training.op_times(), self.resumed_at,
            {name: result.metrics.get(name, math.nan) for name in ("rmse", "mae") if self.data.task == "regression"},
        )  # fmt: skip

    def _note(self, error: Exception) -> str:
        self.error = self.error or error
        return describe(error)


def _optimizer(options: Options) -> "Optimizer":
    from ...runtime import optimizers

    if options.optimizer == "sgd":
        return optimizers.SGD(options.learning_rate, momentum=0.9)
    name = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}[options.optimizer]
    return getattr(optimizers, name)(options.learning_rate)  # type: ignore[no-any-return]
