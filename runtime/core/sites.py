"""Where in the user's program an op comes from."""

import linecache
import os
import sys
from types import CodeType, FrameType
from typing import NamedTuple

from ._dispatch import Scope

_RUNTIME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_JOBS = os.path.join(os.path.dirname(_RUNTIME[:-1]), "jobs", "")  # `tapewatch run` wraps layers and tapes.
_TRAINING = f"{_RUNTIME}training{os.sep}"  # The trainer is a user of the runtime like any other.


class Site(NamedTuple):
    """A line of source. For an op of a backward pass, the line and type of its forward op."""

    filename: str
    line: int
    forward_op: str | None = None

    @property
    def phase(self) -> str:
        return "forward" if self.forward_op is None else "backward"

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        return f"{self.filename}:{self.line}{text and ': '}{text}"


def current_site(scope: Scope) -> Site:
    """The line of the graph node that is running, of the op whose derivative rule is, or else of the user's call."""
    if scope.cursor is not None and scope.cursor.site is not None:
        return scope.cursor.site
    running = scope.cursor and scope.cursor.record
    forward = running and running.output_marks[0].origin
    if not forward:
        frame: FrameType = sys._getframe(1)
        while frame.f_back is not None and _is_ours(frame.f_code):
            frame = frame.f_back
        forward = Site(frame.f_code.co_filename, frame.f_lineno)
    return Site(forward.filename, forward.line, running.type) if running else forward


def _is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith((_RUNTIME, _JOBS)) and not code.co_filename.startswith(_TRAINING)
