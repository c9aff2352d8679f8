"""The commands, as Typer knows them."""

from typing import Annotated

import typer

from .dashboards import dashboards
from .drill import drill
from .inspect import inspect
from .metrics import metrics
from .predict import predict
from .records import compare, report
from .top import top
from .train import train

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tapewatch {version('tapewatch')}")
        raise typer.Exit


@app.callback()
def _tapewatch(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """An eager tensor runtime in which every op is always measured."""


@app.command(
    "run",
    add_help_option=False,
    context_settings={
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
    },
)
def _run(context: typer.Context) -> None:
    """Run any training job unedited, and report how it ended."""
    from .run import run

    raise typer.Exit(run(context.args))


for command in (train, predict, inspect, report, compare, top, drill, dashboards, metrics):
    app.command()(command)
