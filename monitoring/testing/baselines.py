"""Baseline files: a test's op counts, FLOPs, bytes and peak memory, as JSON that is meant to be committed."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import catalogue as c
from . import report
from .snapshot import Family, Labels

FORMAT_VERSION = 1
_KEPT = {
    c.OP_EXECUTIONS.name: "executions of {op}",
    c.OP_FLOPS.name: "FLOPs of {op}",
    c.OP_BYTES.name: "bytes of {op}",
    c.LAYER_FLOPS.name: "FLOPs in {layer} of {root}, {phase}",
}


def figures(changes: Iterable[tuple[Family, Labels, Any]], peak_memory: int) -> dict[str, int]:
    totals: Counter[str] = Counter({"peak memory": peak_memory})
    for family, labels, change in changes:
        if family.name in _KEPT:
            totals[_KEPT[family.name].format_map(dict(labels))] += round(change)
    return dict(sorted((+totals).items()))


def write(path: Path, found: Mapping[str, int]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"version": FORMAT_VERSION, "figures": found}, indent=2) + "\n")


def read(path: Path) -> dict[str, float]:
    __tracebackhide__ = True
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] == FORMAT_VERSION:
            return {name: float(value) for name, value in stored["figures"].items()}
        problem = f"has format {stored['version']}, which needs a newer tapewatch"
    except FileNotFoundError:
        problem = "does not exist"
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        problem = f"is damaged ({error!r:.100})"
    raise AssertionError(f"The baseline {path} {problem}. To write it, run pytest --update-baselines.")


def differences(
    old: Mapping[str, float], new: Mapping[str, float], tolerance: float
) -> list[tuple[str, str, str]]:
    """The largest relative change comes first."""
    rows = []
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name, 0), new.get(name, 0)
        if not abs(after - before) <= tolerance * before:
            change = f"{after / before - 1:+.1%}" if before else "new"
            size = abs(after - before) / max(before, after, 1)
            rows.append((-size, name, report.show(before), f"{report.show(after)} ({change})"))
    return [row[1:] for row in sorted(rows)]
