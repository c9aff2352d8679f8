"""`tapewatch run`. Every job waits for its imports, and Typer's would double that wait, so it uses argparse."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .. import exporters
from ..jobs import faults
from ..jobs.outcome import ended_by
from ..jobs.supervisor import Supervisor
from ..monitoring.layers import EVERY_VARIABLE
from .exports import Exports, Protocol
from .linger import stay_for_scrapers
from .terminal import printable, show_warnings


def run(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        parser.error("give the job's command, as in: tapewatch run -- python train.py")
    try:
        exports, injected = Exports.of(options), faults.parse(options.inject)
        if "record" in injected and options.record is None:
            raise ValueError("site=record needs --record")
    except ValueError as error:
        parser.error(str(error))
    # Before any exporter starts, so that a typing mistake does not replace the metrics of an earlier run.
    if shutil.which(command[0], mode=0) is None:
        _say(f"cannot run {command[0]}: no such command")
        return 127
    if options.layers_every:
        os.environ[EVERY_VARIABLE] = str(options.layers_every)
    show_warnings(lambda record: _say(record.getMessage()))
    pushers: list[exporters.Pusher] = []
    with ExitStack() as stack:
        supervisor = None
        try:
            supervisor = stack.enter_context(Supervisor(_say, options.stall, injected, options.record))
            server = stack.enter_context(exports.serve(supervisor.watch))
            stack.callback(exporters.close_together, pushers)
            pushers.extend(exports.pushers(supervisor.watch))
        except (exporters.ExporterError, OSError) as error:
            if supervisor is not None:  # An exporter that did start has said that the job is running.
                supervisor.state.end(ended_by(error))
            _say(str(error))
            return 1
        _say(f"metrics at {server.url}")
        supervisor.recorder.start(command, options.run_name)
        outcome = supervisor.run(command)
        exporters.close_together(pushers)
        from ..jobs.report.conclusion import conclude  # Not before, since the job would wait for it.

        conclude(supervisor.recorder, _say)
        stay_for_scrapers(server, options.linger, supervisor.signals.wait, _say)
    return outcome.exit_code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tapewatch run",
        usage="%(prog)s [OPTIONS] -- COMMAND [ARGUMENT]...",
        description="Run any training job unedited, serve its metrics, and report how it ended. "
        "The job keeps its input, its output and its exit status.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    # fmt: off
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="The job, such as: python train.py")
    add("--host", default="127.0.0.1", metavar="H", help="The address on which to serve metrics (%(default)s).")
    add("--port", type=port, default=9464, metavar="N", help="Its port (%(default)s). 0 picks a free one.")
    add("--tls-cert", type=Path, metavar="FILE", help="Serve HTTPS with this certificate.")
    add("--tls-key", type=Path, metavar="FILE", help="Its key, if in a file of its own.")
    add("--linger", type=seconds, default=0, metavar="SECONDS", help="Keep serving for this long after the end.")
    add("--layers-every", type=steps, metavar="N", help="Measure a PyTorch model's modules in one step in this many.")
    add("--otlp-endpoint", metavar="URL", help="Also push to this OTLP receiver.")
    add("--otlp-protocol", choices=[each.value for each in Protocol], help="How to push to it. By default, HTTP.")
    add("--pushgateway", metavar="URL", help="Also push to this Pushgateway.")
    add("--metrics-file", type=Path, metavar="FILE", help="Also write the metrics to this file.")
    add("--run-name", metavar="NAME", help="Exported as a resource attribute.")
    add("--record", type=Path, metavar="DIR", help="Keep a history of the run here, and write a report at the end.")
    add("--stall", type=seconds, metavar="SECONDS", help="Print every process's stack after this long without a "
        "step. 0 never does. By default 600, and only once training has begun.")
    add("--inject", action="append", default=[], help=argparse.SUPPRESS)  # For the drills. See jobs/faults.py.
    # fmt: on
    return parser


# argparse names these in its message for a value that is no number.
def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, got {text}")
    return int(text)


def steps(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, got {text}")
    return int(text)


def seconds(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, got {text}")
    return float(text)


def _say(*lines: str) -> None:
    """In one write, so that the job's own output does not come between the lines."""
    if sys.stderr is not None:
        sys.stderr.write("".join(f"tapewatch: {printable(line)}\n" for line in lines))
