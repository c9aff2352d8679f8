"""`tapewatch train`. The runtime and the exporters are imported late, so that `--help` is quick."""

import inspect
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import typer

from .interrupts import Interrupts
from .plot import Plot, PlotError
from .ranks import Rank
from .report import Summary, progress_bar
from .terminal import console, describe, say, show_warnings
from .train_options import Model, Options

if TYPE_CHECKING:
    from ..exporters import Pusher

_DEFAULT_EPOCHS, _FEWEST_STEPS = 10, 500
_DEFAULT_KEEP = 3


def train(**given: Any) -> None:
    """Train a classifier, and serve its metrics to Prometheus."""
    from .. import exporters
    from .. import runtime as tw

    options = Options(**given)
    show_warnings()
    rank = Rank()
    resource: dict[str, str | int] = {"rank": rank.number} if rank.size > 1 else {}
    if options.run_name is not None:
        resource["tapewatch.run.name"] = options.run_name
    pushers: list[Pusher] = []
    with ExitStack() as stack:
        try:
            with tw.distribute.together():
                run = _Run(options, rank, stack)
                interrupts = stack.enter_context(Interrupts(run.trainer.stop))
                server = exporters.serve_prometheus(
                    rank.port(options.port),
                    options.host,
                    resource=resource,
                    certfile=options.tls_cert,
                    keyfile=options.tls_key,
                )
                stack.enter_context(server)
                stack.callback(exporters.close_together, pushers)
                pushers.extend(_pushers(options, rank, resource))
                rank.announce(server.url, options.file_sd, options.run_name)
        except (tw.errors.OpError, exporters.ExporterError, PlotError) as error:
            rank.fail(error)

        summary = run.train(interrupts, server.url)
        summary.error, stopped = rank.settle(summary.error, interrupts.received or 0)
        summary.interrupted = bool(stopped)
        if rank.is_first:
            summary.show(console(stderr=options.as_json))
        if summary.error:
            rank.say(f"Error: {summary.error}")
        # Before the JSON, which a script may take to mean that all is delivered.
        exporters.close_together(pushers)
        rank.wait_for_all()
        if options.as_json and rank.is_first:
            print(summary.as_json(), flush=True)
        if options.linger and not (stopped or interrupts.received):
            rank.say(f"Serving {server.url} for {options.linger:g} s more. Press Ctrl-C to stop.")
            interrupts.wait(options.linger)
    raise typer.Exit(128 + stopped if stopped else 1 if summary.error else 0)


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
        self.data = tw.training.load_data(options.data, options.label, options.ignore or ())
        tw.random.set_seed(options.seed)
        self.trainer = tw.training.Trainer(
            (tw.training.cnn if options.model is Model.CNN else tw.training.mlp)(self.data),
            tw.optimizers.Adam(options.learning_rate),
            # A fault's site must exist for it to fire.
            traced=options.traced or bool(sites & {"pass", "function"}),
            executor=tw.Executor(enable_async=True) if "executor" in sites else None,
            on_error=options.on_error.value,
        )
        self.checkpoints, self.resumed_at = None, 0
        if options.checkpoint_dir is not None and rank.is_first:
            self.checkpoints = tw.training.Checkpoints(
                options.checkpoint_dir, options.checkpoint_every, options.checkpoint_keep or _DEFAULT_KEEP
            )
            stack.callback(self.checkpoints.close)
            self.resumed_at = self.checkpoints.open(
                self.trainer.model, self.trainer.optimizer, self.data, options.batch_size, options.seed
            )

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
            unfired = str(error)
        except tw.errors.OpError as error:
            failure = describe(error)
        if not self.rank.any_was_interrupted(interrupts):
            failure = failure or unfired
        if trainer.failed_steps and not trainer.steps:
            failure = failure or "every step failed"
        seconds = time.perf_counter() - start

        try:
            loss, accuracy = trainer.evaluate(self.data.test) if self.rank.is_first else (math.nan, math.nan)
        except tw.errors.OpError as error:
            loss, accuracy, failure = math.nan, math.nan, failure or describe(error)
        if self.plot is not None:
            try:
                self.plot.save(tw.training.op_times(), accuracy, self.resumed_at)
            except PlotError as error:
                failure = failure or str(error)
        return Summary(
            trainer.steps, trainer.failed_steps, accuracy, loss, seconds, bool(interrupts.received), failure,
            metrics_url, tw.training.op_times(), self.resumed_at,
        )  # fmt: skip


def _pushers(options: Options, rank: Rank, resource: dict[str, str | int]) -> Iterator["Pusher"]:
    from .. import exporters

    if options.pushes_otlp:
        protocol = options.otlp_protocol and options.otlp_protocol.value
        yield exporters.push_otlp(options.otlp_endpoint, protocol=protocol, resource=resource)
    if options.pushgateway is not None:
        yield exporters.push_gateway(options.pushgateway, resource=resource)
    if options.metrics_file is not None:
        yield exporters.write_textfile(rank.file(options.metrics_file), resource=resource)
