"""Where in the user's program an op comes from."""

import contextlib
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

from ...monitoring.layers import NONE, ROOT
from ._dispatch import Scope
from ._layers import LayerPath

_RUNTIME = os.path.dirname(os.path.dirname(__file__)) + os.sep
# `tapewatch run` wraps layers and tapes in code of its own, and a script may be run by `tapewatch train`.
_JOBS, _COMMAND = (os.path.join(os.path.dirname(_RUNTIME[:-1]), name, "") for name in ("jobs", "cli"))
_NOT_THE_USERS = _RUNTIME, _JOBS, contextlib.__file__


class _Line(NamedTuple):
    filename: str
    line: int
    forward_op: str | None = None


class Site(_Line):
    """A line of the user's source. For an op of a backward pass, the line and type of its forward op.

    `filename` is empty where no code of the user's is running, as with a model that is built in.
    """

    _layer: LayerPath | None = None

    @property
    def phase(self) -> str:
        return "forward" if self.forward_op is None else "backward"

    def _in(self, layer: LayerPath) -> "Site":
        site = Site(*self)
        site._layer = layer
        return site

    def __getstate__(self) -> None:
        """A layer's path belongs to its process."""

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        return (
            f"{self.filename}:{self.line}{text and ': '}{text}" if self.filename else "the built-in trainer"
        )


def current_site(scope: Scope) -> Site:
    """The line of the graph node that is running, of the op whose derivative rule is, or else of the user's call."""
    if scope.cursor is not None and scope.cursor.site is not None:
        return scope.cursor.site._in(scope.position())
    running = scope.cursor and scope.cursor.record
    forward = running and running.output_marks[0].origin
    if forward:
        filename, line = forward.filename, forward.line
    else:
        frame: FrameType = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            frame = frame.f_back
        filename, line = frame.f_code.co_filename, frame.f_lineno
    site = Site("" if filename.startswith(_COMMAND) else filename, line, running.type if running else None)
    site._layer = scope.position()
    return site


def layer_text(layer: LayerPath | None) -> str:
    """Such as `layer blocks/3/attention of gpt`, or nothing outside any layer."""
    if layer is None or layer.table is None or layer.label == NONE:
        return ""
    if layer.root == NONE:
        return f"name scope {layer.label}"
    return f"layer {layer.root}" if layer.label == ROOT else f"layer {layer.label} of {layer.root}"
