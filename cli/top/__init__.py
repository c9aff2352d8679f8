"""`tapewatch top`."""

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..interrupts import Interrupts
from ..terminal import console, fail


# fmt: off
def top(
    url: Annotated[str, typer.Argument(metavar="[URL]", help="A tapewatch endpoint.")] = "127.0.0.1:9464",
    once: Annotated[bool, Option("--once", help="Print one view, from two scrapes, and exit.")] = False,
    interval: Annotated[float, Option(metavar="SECONDS", help="The time between scrapes.")] = 1,
    ca_cert: Annotated[Path | None, Option(metavar="FILE", help="Trust this certificate for HTTPS.")] = None,
) -> None:
    # fmt: on
    """Watch a run live: state, ranks, loss, throughput, ops, memory and errors.

    If the endpoint needs a token, put it in TAPEWATCH_METRICS_TOKEN. Ctrl-C quits.

    It shows up to three models, with a character for each scrape and ! for a value that is not finite. Up to
    eight ranks follow, with those in trouble first. A rank shows as stalled after the run's --stall seconds
    without a step, or 15 without a heartbeat. The ops are the costliest of the last five intervals, and quantiles
    are estimated from the buckets. While the target is away, it keeps the last view and retries. With --once it
    then exits with 1.
    """
    from rich.live import Live

    from ..scrape import Endpoint, ScrapeError
    from .history import History
    from .screen import Screen

    if not 0.05 <= interval <= 3600:
        raise typer.BadParameter(f"must be from 0.05 to 3600, got {interval}", param_hint="--interval")
    try:
        history = History(Endpoint(url, os.environ.get("TAPEWATCH_METRICS_TOKEN"), ca_cert))
    except ScrapeError as error:
        fail(error)
    out = console()
    if once:
        for pause in (0, interval):
            time.sleep(pause)
            history.update()
            if history.problem:
                fail(ScrapeError(f"cannot read {history.endpoint.name}: {history.problem}"))
        out.print(Screen(history))
        return
    # Either signal has to unwind at once, even from a scrape, so that the terminal is put back as it was.
    with suppress(KeyboardInterrupt), Interrupts(_unwind), ExitStack() as stack:
        live = None
        if out.is_terminal and not out.is_dumb_terminal:
            live = Live(Screen(history, fit_height=True), console=out, screen=True, auto_refresh=False)
            stack.enter_context(live)
        while True:
            history.update()
            if live is None:
                out.print(Screen(history), "")
            else:
                live.refresh()
            time.sleep(interval)


def _unwind() -> None:
    raise KeyboardInterrupt
