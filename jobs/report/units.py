"""Numbers as people read them. None, for what was not measured, becomes a dash."""

import math
from collections.abc import Sequence

_ABSENT = "\N{EN DASH}"
_PREFIXES = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")]


def _scaled(value: float | None, units: Sequence[tuple[float, str]]) -> str:
    if value is None or not math.isfinite(value):
        return number(value)
    factor, unit = next((each for each in units if abs(value) >= each[0] * 0.9995), units[-1])
    return f"{number(value / factor)} {unit}"


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return _ABSENT if value is None else "NaN"
    return f"{value:,.0f}" if 999 < abs(value) < 1e9 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds == 0:
        return "0 s"
    return _scaled(seconds, [(3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs")])


def size(count: float | None) -> str:
    return _scaled(count, [(factor, f"{prefix}B") for factor, prefix in _PREFIXES])


def flops(count: float | None) -> str:
    return _scaled(count, [(factor, f"{prefix}FLOP") for factor, prefix in _PREFIXES])


def share(value: float | None) -> str:
    return _ABSENT if value is None else f"{value:.1%}" if abs(value) < 0.1 else f"{value:.0%}"


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
