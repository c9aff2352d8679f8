"""What must be closed at the interpreter's exit before the exporters' last push, whichever was imported first."""

import atexit
import weakref
from typing import Any

OPEN_RUNS: weakref.WeakSet[Any] = weakref.WeakSet()
"""Weak, so that being watched keeps no model alive."""


@atexit.register
def close_runs() -> None:
    for run in list(OPEN_RUNS):
        run.close()
