"""`tapewatch run`. Every job waits for this module's imports, so it has few."""

import inspect
import logging
import shutil
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from .ending import stay_for_scrapers
from .export_options import ExportOptions, not_negative
from .terminal import printable

if TYPE_CHECKING:
    from ..exporters import Pusher

# All that follows the command's first word is the command's, with or without `--`.
SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


@dataclass(frozen=True, kw_only=True)
class Options(ExportOptions):
    # fmt: off
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The job, such as: python train.py")]
    stall: Annotated[float | None, Option(
        callback=not_negative, metavar="SECONDS", help="Print every process's stack after this long without a "
        "step. 0 never does. By default 600, and only once training has begun.")] = None
    inject: Annotated[list[str] | None, Option(
        metavar="FAULT", help="A fault of the supervisor's own, such as site=snapshot,after=2,times=1 or site=gpu. "
        "Repeatable.")] = None
    # fmt: on


def run(**given: Any) -> None:
    """Run any training job unedited, serve its metrics, and report how it ended.

    The job keeps its input, its output and its exit status.
    """
    from .. import exporters
    from ..jobs import faults
    from ..jobs.supervisor import Supervisor

    options = Options(**given)
    try:
        injected = faults.parse(options.inject or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--inject") from None
    # Before any exporter starts, so that a typing mistake does not replace the metrics of an earlier run.
    if shutil.which(options.command[0], mode=0) is None:
        _refuse(f"cannot run {options.command[0]}: no such command", 127)
    logger = logging.getLogger("tapewatch")
    logger.handlers, logger.propagate = [_Warnings()], False
    pushers: list[Pusher] = []
    with ExitStack() as stack:
        try:
            supervisor = stack.enter_context(Supervisor(_say, options.stall, injected))
            server = stack.enter_context(options.serve(supervisor.watch))
            stack.callback(exporters.close_together, pushers)
            pushers.extend(options.pushers(supervisor.watch))
        except (exporters.ExporterError, OSError) as error:
            _refuse(str(error), 1)
        _say(f"metrics at {server.url}")
        outcome = supervisor.run(options.command)
        exporters.close_together(pushers)
        stay_for_scrapers(server, options.linger, supervisor.signals.wait, _say)
    raise typer.Exit(outcome.exit_code)


run.__signature__ = inspect.signature(Options)  # type: ignore[attr-defined]  # Typer reads the options here.


def _say(*lines: str) -> None:
    """In one write, so that the job's own output does not come between the lines."""
    if sys.stderr is not None:
        sys.stderr.write("".join(f"tapewatch: {printable(line)}\n" for line in lines))


def _refuse(reason: str, status: int) -> NoReturn:
    _say(reason)
    raise typer.Exit(status)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())
