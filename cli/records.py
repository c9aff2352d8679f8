"""`tapewatch report` and `tapewatch compare`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from .terminal import printable, say

if TYPE_CHECKING:
    from ..jobs.report.training import Training

_AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def report(
    record: Annotated[
        Path, Argument(metavar="DIR", help="The folder that --record was given, or a record's file.")
    ],
    output: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. By default, beside the record.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a threshold. Repeatable.")
    ] = None,
    as_json: _AsJson = False,
) -> None:
    """Give the verdict on a recorded run, and write its summary.json and report.html."""
    from ..jobs.report import conclusion, summary
    from ..monitoring.thresholds import Thresholds

    try:
        limits = Thresholds().changed(settings or [])
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--set") from None
    training = _read(record)
    facts = summary.summarize(training, limits)
    print(summary.as_json(facts) if as_json else "\n".join(map(printable, summary.in_brief(facts))))
    folder = output or (record if record.is_dir() else record.parent)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        say(f"report: {conclusion.write(folder, training, facts)}")
    except OSError as error:
        _refuse(f"cannot write the report in {folder}: {error.strerror}. --output names another folder")


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The record of the earlier run.")],
    b: Annotated[Path, Argument(metavar="B", help="The record of the run to judge.")],
    max_slowdown: Annotated[float, Option(metavar="SHARE", help="The growth to allow. 0.1 is 10%.")] = 0.1,
    as_json: _AsJson = False,
) -> None:
    """Say what changed between two recorded runs, and exit with 1 if B is slower from step to step.

    Two figures decide, each with a 99% bootstrap interval. "step to step" is the median of five long blocks of
    steps, so it holds waits that recur, such as one in each epoch. "undisturbed" is the lower quartile of up to
    forty short blocks without evaluations and checkpoints, so a burst of other work on the machine hardly moves
    it. B is slower if the first has clearly grown past the limit, or if the second has and the first's interval
    reaches past half the limit. It is the same if the first figure, the mean of all long blocks but the slowest,
    and the whole of either interval lie within the limit. Otherwise it is faster, if that is clear, or unclear.
    --json prints the figures.

    Give each run forty steps or more, on the same kind of machine. A wait that falls into fewer than half of the
    long blocks never makes B slower, but shows among the phases. A phase, layer or op is marked as within or beyond
    the noise if both runs were read five times after their warm-up, which takes about ten seconds. In a run of a
    second or two, those rows include the warm-up.
    """
    from ..jobs.record.format import RecordError
    from ..jobs.report import comparison, summary

    if not 0 <= max_slowdown < math.inf:
        raise typer.BadParameter(f"must be 0 or more, got {max_slowdown}", param_hint="--max-slowdown")
    runs = _read(a), _read(b)
    for path, run in zip((a, b), runs, strict=True):
        if run.record.ending is None or run.record.ending.exit_code:
            say(f"Warning: the run at {path} has not ended well, and counts as far as it got.")
    try:
        found = comparison.compare(*runs, max_slowdown)
    except RecordError as error:
        _refuse(str(error))
    if as_json:
        print(summary.as_json(comparison.as_data(found)))
    else:
        print("\n".join(map(printable, comparison.as_text(found, max_slowdown))))
    raise typer.Exit(1 if found.result == "slower" else 0)


def _read(path: Path) -> "Training":
    from ..jobs.record.folder import read
    from ..jobs.record.format import RecordError
    from ..jobs.report.training import Training

    try:
        record = read(path)
    except RecordError as error:
        _refuse(str(error))
    if record.damaged_lines:
        say(f"Warning: {record.damaged_lines:,} damaged line(s) of the record at {path} are left out.")
    return Training(record)


def _refuse(message: str) -> NoReturn:
    """With status 2, so that CI can tell it from a slowdown."""
    say(f"Error: {message}")
    raise typer.Exit(2)
