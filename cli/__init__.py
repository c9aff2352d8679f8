"""The `tapewatch` command."""

import typer

from .dashboards import dashboards
from .drill import drill
from .inspect import inspect
from .metrics import metrics
from .terminal import prepare_streams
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
app.command()(dashboards)
app.command()(metrics)


def main() -> None:
    prepare_streams()
    app(prog_name="tapewatch")
