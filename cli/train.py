"""`tapewatch train`."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from .interrupts import Interrupts
from .report import Summary, progress_bar
from .terminal import console, describe, fail, say, show_warnings

if TYPE_CHECKING:
    from ..exporters import Pusher

_DEFAULT_EPOCHS, _FEWEST_STEPS = 10, 500


class Model(StrEnum):
    MLP = "mlp"
    CNN = "cnn"


class OnError(StrEnum):
    STOP = "stop"
    SKIP = "skip"


class Protocol(StrEnum):
    HTTP = "http/protobuf"
    GRPC = "grpc"


def _not_negative(value: float) -> float:
    if not value >= 0:
        raise typer.BadParameter(f"must be 0 or more, got {value}")
    return value


def _positive(value: float) -> float:
    if not 0 < value < math.inf:
        raise typer.BadParameter(f"must be a finite number above 0, got {value}")
    return value


# fmt: off
def train(
    data: Annotated[str | None, Option(
        metavar="PATH", help="A folder of IDX files or an .npz. By default, the UCI handwritten digits.")] = None,
    model: Annotated[Model, Option(help="Hidden layers of 256 and 128, or convolutions of 16 and 32.")] = Model.MLP,
    epochs: Annotated[int | None, Option(
        min=1, metavar="N", help="Passes over the data. By default 10, or enough for 500 steps.")] = None,
    batch_size: Annotated[int, Option(min=1, metavar="N", help="Examples in a step.")] = 128,
    learning_rate: Annotated[float, Option(callback=_positive, metavar="X", help="Adam's learning rate.")] = 0.001,
    seed: Annotated[int, Option(metavar="N", help="For the first weights and the order of batches.")] = 0,
    traced: Annotated[bool, Option("--traced", help="Run the step as an optimized graph.")] = False,
    inject: Annotated[list[str] | None, Option(
        metavar="FAULT", help="A fault, such as site=op,match=MatMul,error=INTERNAL,after=2. Repeatable.")] = None,
    on_error: Annotated[OnError, Option(help="What to do when a step fails.")] = OnError.STOP,
    host: Annotated[str, Option(metavar="H", help="The address on which to serve metrics.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Its port. 0 picks a free one.")] = 9464,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key, if in a file of its own.")] = None,
    linger: Annotated[float, Option(
        callback=_not_negative, metavar="SECONDS", help="Keep serving for this long after training.")] = 0,
    otlp_endpoint: Annotated[str | None, Option(metavar="URL", help="Also push to this OTLP receiver.")] = None,
    otlp_protocol: Annotated[Protocol | None, Option(help="How to push to it. By default, HTTP.")] = None,
    pushgateway: Annotated[str | None, Option(metavar="URL", help="Also push to this Pushgateway.")] = None,
    metrics_file: Annotated[Path | None, Option(metavar="FILE", help="Also write the metrics to this file.")] = None,
    run_name: Annotated[str | None, Option(metavar="NAME", help="Exported as a resource attribute.")] = None,
    as_json: Annotated[bool, Option(
        "--json", help="Print the result as one JSON object, and all else on standard error.")] = False,
) -> None:
    # fmt: on
    """Train a classifier, and serve its metrics to Prometheus."""
    from .. import exporters
    from .. import runtime as tw

    show_warnings()
    resource = {} if run_name is None else {"tapewatch.run.name": run_name}
    with ExitStack() as stack:
        try:
            faults = [tw.faults.parse(text) for text in inject or ()]
            sites = {fault.site for fault in faults}
            dataset = tw.training.load_data(data)
            tw.random.set_seed(seed)
            trainer = tw.training.Trainer(
                (tw.training.cnn if model is Model.CNN else tw.training.mlp)(dataset),
                tw.optimizers.Adam(learning_rate),
                # A fault's site must exist for it to fire.
                traced=traced or bool(sites & {"pass", "function"}),
                executor=tw.Executor(enable_async=True) if "executor" in sites else None,
                on_error=on_error.value,
            )
            interrupts = stack.enter_context(Interrupts(trainer.stop))
            server = exporters.serve_prometheus(port, host, resource=resource, certfile=tls_cert, keyfile=tls_key)
            stack.enter_context(server)
            pushers = stack.enter_context(ExitStack())
            for pusher in _pushers(otlp_endpoint, otlp_protocol, pushgateway, metrics_file, resource):
                pushers.enter_context(pusher)
        except (tw.errors.OpError, exporters.ExporterError) as error:
            fail(error)
        say(f"Metrics at {server.url}")

        steps_per_epoch = dataset.train.batch_count(batch_size)
        epochs = epochs or max(_DEFAULT_EPOCHS, -(-_FEWEST_STEPS // steps_per_epoch))
        start, failure = time.perf_counter(), None
        try:
            with ExitStack() as installed, progress_bar(epochs, steps_per_epoch) as on_step:
                for fault in faults:
                    installed.enter_context(tw.faults.installed(fault))
                trainer.fit(dataset, epochs, batch_size, seed, on_step)
        except tw.faults.FaultNeverFiredError as error:
            failure = None if interrupts.received else str(error)
        except tw.errors.OpError as error:
            failure = describe(error)
        if trainer.failed_steps and not trainer.steps:
            failure = failure or "every step failed"
        seconds = time.perf_counter() - start

        try:
            loss, accuracy = trainer.evaluate(dataset.test)
        except tw.errors.OpError as error:
            loss, accuracy, failure = math.nan, math.nan, failure or describe(error)
        stopped = interrupts.received
        summary = Summary(
            trainer.steps, trainer.failed_steps, accuracy, loss, seconds, bool(stopped), failure, server.url,
            tw.training.op_times(),
        )  # fmt: skip
        summary.show(console(stderr=as_json))
        if failure:
            say(f"Error: {failure}")
        pushers.close()  # Before the JSON, which a script may take to mean that all is delivered.
        if as_json:
            print(summary.as_json(), flush=True)
        if linger and not interrupts.received:
            say(f"Serving {server.url} for {linger:g} s more. Press Ctrl-C to stop.")
            interrupts.wait(linger)
    raise typer.Exit(128 + stopped if stopped else 1 if failure else 0)


def _pushers(
    otlp_endpoint: str | None,
    protocol: Protocol | None,
    pushgateway: str | None,
    metrics_file: Path | None,
    resource: dict[str, str],
) -> Iterator["Pusher"]:
    from .. import exporters

    in_environment = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{key}") for key in ("ENDPOINT", "METRICS_ENDPOINT"))
    if otlp_endpoint is not None or in_environment:
        yield exporters.push_otlp(otlp_endpoint, protocol=protocol and protocol.value, resource=resource)
    elif protocol is not None:
        raise typer.BadParameter("--otlp-protocol needs --otlp-endpoint")
    if pushgateway is not None:
        yield exporters.push_gateway(pushgateway, resource=resource)
    if metrics_file is not None:
        yield exporters.write_textfile(metrics_file, resource=resource)
