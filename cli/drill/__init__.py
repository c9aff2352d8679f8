"""`tapewatch drill`."""

import json
import math
import shutil
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table
from rich.text import Text
from typer import Option

from ..interrupts import Interrupts
from ..terminal import console, fail, printable, say

if TYPE_CHECKING:
    from .judge import Verdict

_COLOURS = {"pass": "green", "FAIL": "bold red", "skip": "yellow"}


# fmt: off
def drill(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    as_list: Annotated[bool, Option("--list", help="Name the drills, and run none.")] = False,
    prometheus: Annotated[bool | None, Option(
        "--prometheus/--no-prometheus", help="Check the alerts too. By default, if prometheus is installed.",
        show_default=False)] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long a fault may take to show.")] = 90,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    # fmt: on
    """Train with faults, and check that each moves its metric and fires its alert."""
    from .processes import DrillError
    from .rehearsal import Rehearsal
    from .scenarios import DRILLS

    if unknown := [name for name in names or () if name not in DRILLS]:
        raise typer.BadParameter(f"there is no drill {unknown[0]!r}; choose from {', '.join(DRILLS)}")
    if not 0 < timeout < math.inf:
        raise typer.BadParameter(f"must be a finite number above 0, got {timeout}", param_hint="--timeout")
    chosen = [DRILLS[name] for name in dict.fromkeys(names or DRILLS)]
    if as_list:
        for each in chosen:
            print(f"{each.name:<{max(map(len, DRILLS))}}  {each.fault}")
        return
    program = None if prometheus is False else shutil.which("prometheus")
    if prometheus and not program:
        fail(DrillError("prometheus is not installed"))
    say(f"Running {len(chosen)} drill(s), " + ("against Prometheus." if program else "without Prometheus."))
    rehearsal = Rehearsal(chosen, program, timeout)
    try:
        with Interrupts(rehearsal.cancel) as interrupts, rehearsal:
            verdicts = rehearsal.run()
    except (DrillError, OSError) as error:
        if interrupts.received:
            raise typer.Exit(128 + interrupts.received) from None
        fail(error)
    if as_json:
        print(json.dumps([asdict(verdict) for verdict in verdicts], indent=2))
    else:
        _show(verdicts)
    raise typer.Exit(any(verdict.result == "FAIL" for verdict in verdicts))


def _show(verdicts: "list[Verdict]") -> None:
    """A wide terminal has room for the alert in a column. In a narrow one it goes under the metrics."""
    out = console()
    is_wide = out.width >= 110
    titles = ["metrics that moved", "alert"] if is_wide else ["metrics that moved, and alert"]
    table = Table(
        Column("drill and fault", max_width=26, overflow="fold"),
        *(Column(title, overflow="fold") for title in titles),
        Column("result", no_wrap=True),
        box=None,
        pad_edge=False,
        padding=(0, 1, 1, 1),
    )
    for verdict in verdicts:
        moved = [printable(line.removeprefix("/tapewatch/")) for line in verdict.moved]
        alert = [f"{verdict.alert}: {verdict.alert_state}"] if verdict.alert else []
        table.add_row(
            Text.assemble((verdict.drill, "bold"), "\n", verdict.fault),
            *map("\n".join, [moved, alert] if is_wide else [moved + alert]),
            Text(verdict.result, _COLOURS[verdict.result]),
        )
    out.print(table, "")
    for verdict in verdicts:
        if verdict.problem:
            out.print(printable(f"{verdict.drill}: {verdict.problem}"))
    passed, failed, skipped = (sum(verdict.result == word for verdict in verdicts) for word in _COLOURS)
    out.print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped." if skipped else "."))
