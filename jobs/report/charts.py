"""A report's charts, as SVG. No text of the user's goes into one."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from .training import Training

Points = Sequence[tuple[float, float]]

_RATE_POINTS, _MOST_NAMED_LINES = 60, 8
_LARGEST = 1e100
"""Matplotlib overflows on a range near that of a float."""
_GREY = "#767f8b"
_STYLE = {
    "svg.fonttype": "none", "font.size": 10, "axes.spines.top": False, "axes.spines.right": False,
    "axes.grid": True, "grid.color": _GREY, "grid.alpha": 0.2, "axes.edgecolor": _GREY, "axes.labelcolor": _GREY,
    "xtick.color": _GREY, "ytick.color": _GREY, "text.color": _GREY, "legend.frameon": False,
}  # fmt: skip


def charts(training: Training) -> dict[str, str]:
    """Those for which there are data, by name."""
    marks = training.marks[:: max(len(training.marks) // _RATE_POINTS, 1)]
    progress = [(mark.seconds, float(mark.steps)) for mark in marks]
    if training.restarts or len(progress) < 2:
        progress = [(sample.time, training.steps_at(sample)) for sample in training.samples]
    rates = [
        (end, (last - first) / (end - start))
        for (start, first), (end, last) in pairwise(progress)
        if end > start
    ]
    factor, unit = (3600, "hours") if training.last.time > 7200 else (1, "seconds")

    def by_time(lines: Mapping[str, Points]) -> dict[str, Points]:
        return {rank: [(time / factor, value) for time, value in points] for rank, points in lines.items()}

    drawn = {
        "loss": _chart("loss", {"": training.losses()}, "step"),
        "throughput": _chart("throughput", by_time({"": rates}), unit),
        **{kind: _chart(kind, by_time(training.memory(kind)), unit, "B") for kind in ("tensors", "resident")},
    }
    return {name: svg for name, svg in drawn.items() if svg}


def _chart(name: str, lines: Mapping[str, Points], across: str, unit: str = "") -> str:
    values = [value for points in lines.values() for _, value in points if abs(value) < _LARGEST]
    if len(values) < 2:
        return ""
    # The salt keeps the ids of one chart's clip paths apart from another's.
    with matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": name}]):
        figure = Figure(figsize=(5, 2.5), layout="constrained")
        axes = figure.subplots()
        for rank, points in lines.items():
            shown = [value if abs(value) < _LARGEST else math.nan for _, value in points]
            label = f"rank {rank}" if rank.isdecimal() else None
            axes.plot([x for x, _ in points], shown, linewidth=1.4, label=label)
            if broken := [x for x, value in points if not math.isfinite(value)]:
                axes.axvline(broken[0], color="#d1342f", linestyle="--", label="not finite")
        if name != "loss":
            axes.set_ylim(0, max(values) * 1.1 or 1)
            axes.yaxis.set_major_formatter(EngFormatter(unit) if unit else "{x:,g}")
        elif min(values) > 0 and max(values) > 100 * min(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=across == "step"))
        axes.set_xlabel(across)
        if 0 < len(axes.get_legend_handles_labels()[0]) <= _MOST_NAMED_LINES:
            axes.legend(ncols=2, fontsize=9)
        text = io.StringIO()
        figure.savefig(
            text,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
    return "<svg" + text.getvalue().partition("<svg")[2]
