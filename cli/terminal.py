"""Writing to a terminal, on which no user's text may act."""

import logging
from typing import NoReturn

import typer
from rich.console import Console


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Control characters, escape among them, are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: object) -> None:
    """One line on standard error, unwrapped, so that a script can read it."""
    console(stderr=True).print(printable(text), soft_wrap=True)


def describe(error: BaseException) -> str:
    code = getattr(error, "error_code", None)
    return f"{error} [{code.name}]" if code else str(error)


def fail(error: BaseException) -> NoReturn:
    say(f"Error: {describe(error)}")
    raise typer.Exit(1)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{record.levelname.capitalize()}: {record.getMessage()}")


def show_warnings() -> None:
    """Prints the package's log above any progress bar."""
    logger = logging.getLogger("tapewatch")
    logger.handlers, logger.propagate = [_Warnings()], False
