"""Writes the dashboards and the rules."""

import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from .alerts import rule_file
from .panels import dashboards
from .thresholds import Thresholds

_HEADER = "# Written by `python -m tapewatch.grafana`. Change the thresholds there, not here.\n"


def files(limits: Thresholds) -> dict[str, str]:
    """The text of each generated file, by its path within the folder."""
    import yaml

    from .render import render

    rules = _HEADER + yaml.safe_dump(rule_file(limits), sort_keys=False, width=110)
    boards = {f"dashboards/{board.name}.json": render(board) for board in dashboards(limits)}
    return {**boards, "rules/tapewatch.yml": rules}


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
        for path, text in files(limits).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    except ModuleNotFoundError as error:
        _fail(f"{error.name} is missing; install it with: pip install 'tapewatch[grafana]'")
    except OSError as error:
        _fail(f"cannot write {error.filename!r}: {error.strerror}")


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(generate)
    app(prog_name="python -m tapewatch.grafana")
