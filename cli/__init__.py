"""The `tapewatch` command."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import prepare_streams

_COMMANDS = ("run", "train", "inspect", "top", "drill", "dashboards", "metrics")
"""Each is a function in the module of its name."""


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tapewatch {version('tapewatch')}")
        raise typer.Exit


def _tapewatch(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """An eager tensor runtime in which every op is always measured."""


def _application(commands: Iterable[str]) -> typer.Typer:
    application = typer.Typer(
        callback=_tapewatch,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in commands:
        module = import_module(f"{__name__}.{name}")
        application.command(**getattr(module, "SETTINGS", {}))(getattr(module, name))
    return application


if TYPE_CHECKING:
    app: typer.Typer
else:

    def __getattr__(name: str) -> object:
        if name == "app":
            return _application(_COMMANDS)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def main() -> None:
    """Imports only the command that is asked for, since a job under `run` waits for every import."""
    prepare_streams()
    _application([name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS)(prog_name="tapewatch")
