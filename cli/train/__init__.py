"""`tapewatch train`. The runtime and the exporters are imported late, so that `--help` is quick."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import typer

from ...jobs.outcome import Outcome, RunMetrics, State, ended_by, stopped_by
from ..exports import Exports
from ..interrupts import Interrupts
from ..linger import LAST_SCRAPE_LIMIT, stay_for_scrapers
from ..terminal import console, show_warnings
from .options import Options
from .own_model import ModelError
from .plot import PlotError
from .ranks import Rank
from .recording import Recording
from .run import Run

if TYPE_CHECKING:
    from ...exporters import Pusher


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
    from ... import exporters
    from ... import runtime as tw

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
                run = Run(options, rank, stack)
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


def _outcome(stopped: int, cause: str | None, rank: int | None) -> Outcome:
    if stopped:
        return stopped_by(stopped, 128 + stopped)
    return Outcome(State.SUCCEEDED, 0) if cause is None else Outcome(State.FAILED, 1, cause, rank)
