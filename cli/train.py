"""`tapewatch train`. The runtime and the exporters are imported late, so that `--help` is quick."""

import inspect
import math
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import typer

from ..jobs.outcome import Outcome, RunMetrics, State, ended_by, stopped_by
from .ending import LAST_SCRAPE_LIMIT, stay_for_scrapers
from .exports import Exports
from .interrupts import Interrupts
from .own_model import ModelError, build_model, explain
from .plot import Plot, PlotError
from .ranks import Rank
from .recording import Recording
from .report import Summary, progress_bar
from .terminal import console, describe, say, show_warnings
from .train_options import Options

if TYPE_CHECKING:
    from ..exporters import Pusher
    from ..runtime import Module
    from ..runtime.optimizers import Optimizer

_DEFAULT_EPOCHS, _FEWEST_STEPS = 10, 500
_DEFAULT_KEEP = 3


def train(**given: Any) -> None:
    """Train a model, and serve its metrics to Prometheus.

    It exits with 0 if the run finished, and 2 for a bad option. It exits with 1 if it could not start, a step
    failed, every step was skipped or a fault never fired. SIGHUP, Ctrl-C and SIGTERM end it after the current
    step, with 129, 130 and 143, and a second Ctrl-C or SIGTERM ends it at once. A run that fails or is
    interrupted still prints its summary and makes its last push.

    A run can be over before Prometheus first scrapes it, so use --linger or push. It pushes by OTLP also if
    OTEL_EXPORTER_OTLP_ENDPOINT is set. Progress that cannot be written is dropped. --save stores nothing if the
    run failed.

    --json gives steps, failed_steps, seconds, interrupted, error, metrics_url, ops, and resumed_at, the steps of
    earlier runs. From the test set it gives loss and test_accuracy or, for a regression, test_rmse and test_mae
    in the label's unit. A number that is not finite is null.
    """
    from .. import exporters
    from .. import runtime as tw

    options = Options(**given)
    show_warnings()
    rank = Rank()
    own_file = options.metrics_file and rank.file(options.metrics_file)
    exports = replace(Exports.of(options), port=rank.port(options.port), metrics_file=own_file)
    pushers: list[Pusher] = []
    state = RunMetrics()
    with ExitStack() as stack:
        try:
            with tw.distribute.together():
                run = _Run(options, rank, stack)
                interrupts = stack.enter_context(Interrupts(run.trainer.stop))
                server = stack.enter_context(exports.serve(rank=rank.label))
                stack.callback(exporters.close_together, pushers)
                pushers.extend(exports.pushers(rank=rank.label))
                rank.announce(server.url, options.file_sd, options.run_name)
        except (tw.errors.OpError, exporters.ExporterError, ModelError, PlotError) as error:
            state.end(ended_by(error))  # An exporter that did start has said that the run is running.
            rank.fail(error)

        recording = Recording(options.record, options.run_name, rank, stack)
        try:
            summary = run.train(interrupts, server.url)
        except (Exception, SystemExit) as error:  # A MemoryError, say, or `sys.exit` in the user's model.
            state.end(outcome := ended_by(error))
            recording.end(outcome, error)
            server._wait_for_scrapers(LAST_SCRAPE_LIMIT, lambda: bool(interrupts.received))
            raise
        summary.error, stopped = rank.settle(summary.error, interrupts.received or 0)
        summary.interrupted = bool(stopped)
        outcome = _outcome(
            stopped, *rank.blame(summary.error, type(run.error).__name__ if run.error else None)
        )
        state.end(outcome)
        if rank.is_first:
            summary.show(console(stderr=options.as_json))
            if run.trainer._is_compiled:
                rank.say("The table leaves out the compiled steps, whose ops are not timed one by one.")
        recording.end(outcome, run.error)
        if summary.error:
            rank.say(f"Error: {summary.error}")
        # Before the JSON, which a script may take to mean that all is delivered.
        exporters.close_together(pushers)
        rank.wait_for_all()
        if stopped:
            interrupts.listen_again()
        if options.as_json and rank.is_first:
            print(summary.as_json(), flush=True)
        linger = 0 if stopped or interrupts.received else options.linger
        stay_for_scrapers(server, linger, interrupts.wait, rank.say)
    raise typer.Exit(outcome.exit_code)


train.__signature__ = inspect.signature(Options)  # type: ignore[attr-defined]  # Typer reads the options here.


class _Run:
    """Making one does all that can be refused before training."""

    def __init__(self, options: Options, rank: Rank, stack: ExitStack) -> None:
        from .. import runtime as tw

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
        self.trainer._on_step_may_lag = True  # Ours only draws the progress.
        self.checkpoints, self.resumed_at = None, 0
        self.error: Exception | None = None
        """The first that this rank met."""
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
        from ..runtime.training.predictor import check_fit, check_storable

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
        from .. import runtime as tw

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
    from ..runtime import optimizers

    if options.optimizer == "sgd":
        return optimizers.SGD(options.learning_rate, momentum=0.9)
    name = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}[options.optimizer]
    return getattr(optimizers, name)(options.learning_rate)  # type: ignore[no-any-return]


def _outcome(stopped: int, cause: str | None, rank: int | None) -> Outcome:
    if stopped:
        return stopped_by(stopped, 128 + stopped)
    return Outcome(State.SUCCEEDED, 0) if cause is None else Outcome(State.FAILED, 1, cause, rank)
