"""The tables in a failure message."""

from collections.abc import Iterable, Sequence
from typing import Any

from .samples import Samples
from .snapshot import Family, Labels

MAX_ROWS = 12

Change = tuple[Family, Labels, Any]


def series_name(family: Family, labels: Labels) -> str:
    pairs = ", ".join(f"{label}={value!r}" for label, value in sorted(labels))
    return f"{family.name}{{{pairs}}}" if pairs else family.name


def show(value: object) -> str:
    if isinstance(value, Samples):
        return f"{value.num} sample{'s' * (value.num != 1)}, sum {show(value.sum)}"
    return f"{value:.12g}" if isinstance(value, float) else repr(value)


def show_change(family: Family, change: Any) -> str:
    if not family.summable:
        return f"now {change!r}"
    return ("+" if isinstance(change, Samples) or change > 0 else "") + show(change)


def comparison(rows: Sequence[tuple[str, str, str]]) -> str:
    return _table(("series", "expected", "actual"), rows)


def movements(changes: Iterable[Change], first: str = "") -> str:
    """The series that moved, those of the metric named `first` on top."""
    ranked = sorted(
        (f.name != first, series_name(f, labels), show_change(f, by)) for f, labels, by in changes
    )
    return _table(("moved", "by"), [row[1:] for row in ranked]) if ranked else "  No series moved."


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = [header, *rows[:MAX_ROWS]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    if len(rows) > MAX_ROWS:
        lines.append(f"  ... and {len(rows) - MAX_ROWS:,} more")
    return "\n".join(lines)
