"""The `tapewatch` command."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from .terminal import prepare_streams

if TYPE_CHECKING:
    from .commands import app as app
else:

    def __getattr__(name: str) -> object:
        if name == "app":
            return import_module(".commands", __name__).app
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def main() -> None:
    prepare_streams()
    if sys.argv[1:2] == ["run"]:  # A job should not wait for the imports of the other commands.
        from .run import run

        sys.exit(run(sys.argv[2:]))
    from .commands import app

    app(prog_name="tapewatch")
