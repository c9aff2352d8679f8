"""The options of `tapewatch train`."""

import math
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..exports import Exports, Protocol


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class Optimizer(StrEnum):
    ADAM = "adam"
    ADAMW = "adamw"
    SGD = "sgd"
    RMSPROP = "rmsprop"


class OnError(StrEnum):
    STOP = "stop"
    SKIP = "skip"


def _not_negative(value: float) -> float:
    if not value >= 0:
        raise typer.BadParameter(f"must be 0 or more, got {value}")
    return value


def _model(value: str) -> str:
    place, _, name = value.rpartition(":")
    if value not in ("mlp", "cnn") and not (place and name):
        raise typer.BadParameter(f"{value!r} is not one of 'mlp', 'cnn', FILE.py:NAME or MODULE:NAME")
    return value


def _positive(value: float) -> float:
    if not 0 < value < math.inf:
        raise typer.BadParameter(f"must be a finite number above 0, got {value}")
    return value


@dataclass(frozen=True)
class Options:
    # fmt: off
    data: Annotated[str | None, Option(
        metavar="PATH", help="A CSV or TSV table, an .npz or a folder of IDX files, by path or URI. "
        "By default, the UCI handwritten digits.")] = None
    label: Annotated[str | None, Option(metavar="COLUMN", help="The table's column that holds the labels.")] = None
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeatable.")] = None
    drop_missing_labels: Annotated[bool, Option(
        "--drop-missing-labels", help="Leave out a table's rows that have no label.")] = False
    task: Annotated[Task, Option(help="Whether the label is a class or a quantity.")] = Task.CLASSIFICATION
    scale: Annotated[bool, Option(help="--no-scale leaves the values of arrays as they are, as token ids need.")] = True
    model: Annotated[str, Option(
        callback=_model, metavar="MODEL", help="mlp, cnn, or your function of the data set that gives a layer, "
        "as FILE.py:NAME or MODULE:NAME.")] = "mlp"
    optimizer: Annotated[Optimizer, Option(help="sgd has a momentum of 0.9.")] = Optimizer.ADAM
    save: Annotated[str | None, Option(
        metavar="DIR", help="Store the trained model here, for `tapewatch predict`.")] = None
    epochs: Annotated[int | None, Option(
        min=1, metavar="N", help="Passes over the data. By default 10, or enough for 500 steps.")] = None
    batch_size: Annotated[int, Option(min=1, metavar="N", help="Examples in a step, over all ranks.")] = 128
    learning_rate: Annotated[float, Option(callback=_positive, metavar="X", help="The learning rate.")] = 0.001
    seed: Annotated[int, Option(metavar="N", help="For the first weights and the order of batches.")] = 0
    traced: Annotated[bool, Option("--traced", help="Run the step as an optimized graph.")] = False
    device: Annotated[str | None, Option(
        metavar="NAME", help="Compile the step for an XLA device, such as XLA_CPU:0 or GPU:0.")] = None
    precision: Annotated[str | None, Option(
        metavar="DTYPE", help="bfloat16 gives mixed precision with float32 weights, on an XLA device.")] = None
    checkpoint_dir: Annotated[str | None, Option(
        metavar="DIR", help="Save checkpoints in this folder or URI, and resume from its newest.")] = None
    checkpoint_every: Annotated[int | None, Option(
        min=1, metavar="STEPS", help="How often to save. By default, after each epoch.")] = None
    checkpoint_keep: Annotated[int | None, Option(
        min=1, metavar="N", help="How many checkpoints to keep. By default 3.")] = None
    inject: Annotated[list[str] | None, Option(
        metavar="FAULT", help="A fault, such as site=op,match=MatMul,error=INTERNAL,after=2. Repeatable. "
        "Adding rank=N keeps it to one rank.")] = None
    on_error: Annotated[OnError, Option(help="What to do when a step fails.")] = OnError.STOP
    host: Annotated[str, Option(metavar="H", help="The address on which to serve metrics.")] = "127.0.0.1"
    port: Annotated[int, Option(
        min=0, max=65535, metavar="N", help="Its port, plus the local rank. 0 picks a free one.")] = 9464
    file_sd: Annotated[Path | None, Option(
        metavar="FILE.json", help="List every rank's address here, for Prometheus's file_sd_configs.")] = None
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate.")] = None
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key, if in a file of its own.")] = None
    linger: Annotated[float, Option(
        callback=_not_negative, metavar="SECONDS", help="Keep serving for this long after training.")] = 0
    otlp_endpoint: Annotated[str | None, Option(metavar="URL", help="Also push to this OTLP receiver.")] = None
    otlp_protocol: Annotated[Protocol | None, Option(help="How to push to it. By default, HTTP.")] = None
    pushgateway: Annotated[str | None, Option(metavar="URL", help="Also push to this Pushgateway.")] = None
    metrics_file: Annotated[Path | None, Option(metavar="FILE", help="Also write the metrics to this file.")] = None
    run_name: Annotated[str | None, Option(metavar="NAME", help="Exported as a resource attribute.")] = None
    record: Annotated[Path | None, Option(
        metavar="DIR", help="Keep a history of the run here, and write a report at the end.")] = None
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the loss and the time by op.")] = None
    as_json: Annotated[bool, Option(
        "--json", help="Print the result as one JSON object, and all else on standard error.")] = False
    # fmt: on

    def __post_init__(self) -> None:
        for option, value in ("every", self.checkpoint_every), ("keep", self.checkpoint_keep):
            if value is not None and self.checkpoint_dir is None:
                raise typer.BadParameter(f"--checkpoint-{option} needs --checkpoint-dir")
        try:
            Exports.of(self)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
