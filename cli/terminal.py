"""Writing to a terminal, on which no user's text may act.

rich and Typer are imported late, because `tapewatch run` does without them.
"""

import io
import logging
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from rich.console import Console


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def prepare_streams() -> None:
    """Progress that cannot be written, to a closed pipe or a full disk, is dropped so that the run goes on."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a µ, or a letter of a tensor's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    if isinstance(sys.stderr, io.TextIOWrapper):
        file = io.BufferedWriter(_Lossy(sys.stderr.fileno(), "w", closefd=False))
        sys.stderr = io.TextIOWrapper(file, sys.stderr.encoding, "backslashreplace", line_buffering=True)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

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
    import typer

    say(f"Error: {describe(error)}")
    raise typer.Exit(1)


class _Handler(logging.Handler):
    def __init__(self, show: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record)


def _say_with_level(record: logging.LogRecord) -> None:
    say(f"{record.levelname.capitalize()}: {record.getMessage()}")


def show_warnings(show: Callable[[logging.LogRecord], None] = _say_with_level) -> None:
    """Prints the package's log, by default above any progress bar."""
    logger = logging.getLogger("tapewatch")
    logger.handlers, logger.propagate = [_Handler(show)], False
