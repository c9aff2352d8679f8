"""The picture of `tapewatch train --plot`."""

import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ...runtime.training import OpTime

MAX_SPANS = 1000
_FORMATS = (".png", ".svg", ".pdf")
_OPS = 10
_BLUE, _RED = "#2a6fb0", "#c8372d"


class PlotError(Exception):
    pass


@dataclass
class Span:
    """Consecutive steps. Those without a finite loss count only in `steps`."""

    steps: int = 0
    losses: int = 0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    def __add__(self, other: "Span") -> "Span":
        sums = self.steps + other.steps, self.losses + other.losses, self.total + other.total
        return Span(*sums, min(self.low, other.low), max(self.high, other.high))


class Plot:
    """The constructor checks that the file can be drawn and written, so that no run finds out at its end."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise PlotError(f"--plot needs a file that ends in {', '.join(_FORMATS)}, got {path}")
        if importlib.util.find_spec("matplotlib") is None:
            raise PlotError('--plot needs matplotlib. In a clone of tapewatch, run: pip install ".[plot]"')
        self._path = path
        try:
            existed = os.path.lexists(path)
            path.open("ab").close()
            if not existed:
                path.unlink()
        except OSError as error:
            raise self._unwritable(error) from None
        self.spans: list[Span] = []
        self._stride = 1

    def add(self, loss: float | None) -> None:
        """When the spans are too many, neighbours merge. Each keeps its extremes, so no spike is lost."""
        step = Span(1, 1, loss, loss, loss) if loss is not None and math.isfinite(loss) else Span(1)
        if self.spans and self.spans[-1].steps < self._stride:
            self.spans[-1] += step
            return
        if len(self.spans) == MAX_SPANS:
            self.spans = [a + b for a, b in zip(self.spans[::2], self.spans[1::2], strict=True)]
            self._stride *= 2
        self.spans.append(step)

    def recording(self, on_step: Callable[[float | None], None]) -> Callable[[float | None], None]:
        def both(loss: float | None) -> None:
            self.add(loss)
            on_step(loss)

        return both

    def save(self, ops: Sequence["OpTime"], test_accuracy: float, first_step: int = 0) -> None:
        from matplotlib.figure import Figure  # Without pyplot, which would look for a display.

        figure = Figure(figsize=(10, 3.6), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        self._draw_loss(left, test_accuracy, first_step)
        _draw_ops(right, ops)
        try:
            figure.savefig(self._path, dpi=100)
        except OSError as error:
            raise self._unwritable(error) from None

    def _draw_loss(self, axes: "Axes", accuracy: float, step: int) -> None:
        ends = [step := step + span.steps for span in self.spans]
        drawn = [(end, span) for end, span in zip(ends, self.spans, strict=True) if span.losses]
        steps, lows, highs = [end for end, _ in drawn], [s.low for _, s in drawn], [s.high for _, s in drawn]
        label = "each step" if self._stride == 1 else f"mean and range of {self._stride:,} steps"
        marker = "o" if len(drawn) == 1 else ""
        axes.plot(
            steps, [s.total / s.losses for _, s in drawn], color=_BLUE, lw=1, marker=marker, label=label
        )
        axes.fill_between(steps, lows, highs, color=_BLUE, alpha=0.25, lw=0)
        if failed := [end for end, span in zip(ends, self.spans, strict=True) if span.losses < span.steps]:
            along_the_top = axes.get_xaxis_transform()
            axes.plot(
                failed, [0.98] * len(failed), "|", color=_RED, transform=along_the_top, label="failed step"
            )
        if drawn and 0 < 20 * min(lows) < max(highs):
            axes.set_yscale("log")
        result = f", to a test accuracy of {accuracy:.1%}" if math.isfinite(accuracy) else ""
        axes.set_title(f"Training loss{result}", loc="left")
        axes.set(xlabel="step", ylabel="loss")
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, loc="lower left")
        axes.spines[["top", "right"]].set_visible(False)

    def _unwritable(self, error: OSError) -> PlotError:
        return PlotError(f"cannot write the plot {self._path}: {error.strerror}")


def _draw_ops(axes: "Axes", ops: Sequence["OpTime"]) -> None:
    rows = [(printable(row.op), row.seconds) for row in ops]
    if len(rows) > _OPS:
        rest = rows[_OPS - 1 :]
        rows[_OPS - 1 :] = [(f"{len(rest)} more", sum(seconds for _, seconds in rest))]
    whole = sum(seconds for _, seconds in rows) or 1
    bars = axes.barh(range(len(rows)), [seconds for _, seconds in rows], color=_BLUE)
    axes.bar_label(bars, [f"{seconds / whole:.0%}" for _, seconds in rows], padding=3, fontsize=9)
    names = [op if len(op) <= 24 else f"{op[:11]}…{op[-12:]}" for op, _ in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=9, parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.locator_params(axis="x", nbins=4)
    axes.set_title("Time by op", loc="left")
    axes.set_xlabel("seconds in kernels")
    axes.spines[["top", "right"]].set_visible(False)
