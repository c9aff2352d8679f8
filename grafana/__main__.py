"""Writes the dashboards and the rules, and nothing else: for the files that are committed beside this one."""

import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from .folder import files, write
from .thresholds import Thresholds


def generate(
    folder: Annotated[Path, typer.Argument(help="Where dashboards/ and rules/ go.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a threshold. Repeatable.")
    ] = None,
) -> None:
    """Write tapewatch's Grafana dashboards and Prometheus rules."""
    try:
        limits = Thresholds().changed(settings or [])
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--set") from None
    try:
        write(folder, files(limits))
    except ModuleNotFoundError as error:
        _fail(f'{error.name} is missing. In a clone of tapewatch, run: pip install ".[grafana]"')
    except OSError as error:
        _fail(f"cannot write {error.filename!r}: {error.strerror}")


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(generate)
    app(prog_name="python -m tapewatch.grafana")
