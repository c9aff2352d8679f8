"""The `tapewatch` command."""

import io
import sys

import typer

from .drill import drill
from .inspect import inspect
from .metrics import metrics
from .top import top
from .train import train

app = typer.Typer(
    help="An eager tensor runtime in which every op is always measured.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train)
app.command()(inspect)
app.command()(top)
app.command()(drill)
app.command()(metrics)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a µ, or a letter of a tensor's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="tapewatch")
