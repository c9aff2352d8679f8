"""What changed between two runs, and whether the second is slower."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from ...monitoring.runs.marks import Mark
from ..record.format import RecordError
from .noise import Change, change, growth
from .tables import layer_name, layer_time
from .training import Training
from .units import duration

FEWEST_STEPS = 10
_SHORT_BLOCKS, _LONG_BLOCKS = 40, 5
_FEWEST_INTERVALS = 4
_ROWS = 8
_SMALLEST_PART = 0.005
"""A change of less than this share of a step is not listed."""

_Reading = tuple[float, dict[str, float]]
"""A count of steps, and the seconds that each part had taken by then."""


class Part(NamedTuple):
    """A phase, a layer or an op, in seconds a step."""

    name: str
    before: float
    after: float
    is_clear: bool | None
    """Whether the change exceeds the noise, or None if the runs are too short to tell."""


class Comparison(NamedTuple):
    result: str
    """`slower`, `faster`, `same` (within the limit), or `unclear` (the noise leaves room for a larger change)."""
    overall: Change
    """Of the time from step to step, with all that lies between."""
    undisturbed: Change
    """The same in the quickest quarter of the run, without evaluations and checkpoints."""
    parts: dict[str, list[Part]]


def compare(before: Training, after: Training, limit: float) -> Comparison:
    """Long blocks hold the waits that recur, such as one in each epoch, but a busy machine spoils most of them.

    Other work only ever adds time, so the quickest short blocks show the steps as they would be without it.
    """
    a, b = _marks(before, "first"), _marks(after, "second")
    long = _blocks(a, _LONG_BLOCKS), _blocks(b, _LONG_BLOCKS)
    overall = change(*long)
    # A median overlooks two slow blocks in five. Only the slowest may be an accident.
    mean_growth = growth(*(fmean(sorted(blocks)[:-1]) for blocks in long))
    a, b = _without_pauses(a), _without_pauses(b)
    quick = change(_blocks(a, _SHORT_BLOCKS), _blocks(b, _SHORT_BLOCKS), quantile=0.25)
    parts = {
        kind: _parts(read(before), read(after), overall.before * _SMALLEST_PART)
        for kind, read in (("phases", _phases), ("layers", _layers), ("ops", _ops))
    }
    return Comparison(_result(overall, quick, mean_growth, limit), overall, quick, parts)


def _result(overall: Change, quick: Change, mean_growth: float, limit: float) -> str:
    # Where a loader sets the pace, the quickest steps can change while the run does not. So the long blocks
    # must at least leave room for the change that the short ones show.
    if _grew(overall, limit) or (_grew(quick, limit) and overall.high > limit / 2):
        return "slower"
    if overall.growth < -limit and (overall.is_clear or _fell(quick, limit)):
        return "faster"
    # One long step widens the first interval, and a loader can hide a change in the second, so either will do.
    is_precise = any(-limit <= timing.low and timing.high <= limit for timing in (overall, quick))
    return "same" if is_precise and max(abs(overall.growth), abs(mean_growth)) <= limit else "unclear"


def _grew(timing: Change, limit: float) -> bool:
    return timing.growth > limit and timing.is_clear


def _fell(timing: Change, limit: float) -> bool:
    return timing.growth < -limit and timing.is_clear


def _marks(training: Training, which: str) -> list[Mark]:
    if len(training.marks) < FEWEST_STEPS:
        raise RecordError(
            f"the {which} record has the times of {len(training.marks)} steps, and a comparison needs {FEWEST_STEPS}"
        )
    return training.warm_marks()


def _without_pauses(marks: Sequence[Mark]) -> list[Mark]:
    return [mark._replace(seconds=mark.seconds - mark.paused) for mark in marks]


def _blocks(marks: Sequence[Mark], most: int) -> list[float]:
    """The mean time from step to step in each of several blocks of consecutive steps."""
    count = min(most, len(marks) - 1)
    edges = [marks[(len(marks) - 1) * index // count] for index in range(count + 1)]
    return [max(end.seconds - start.seconds, 0) / (end.steps - start.steps) for start, end in pairwise(edges)]


def _phases(training: Training) -> list[_Reading]:
    ranks = map(training.of_lead, training.steady or [training.last])
    return [
        (rank.totals.get("steps", 0), {name: time for name, time in rank.phases.items() if name != "startup"})
        for rank in ranks
    ]


def _layers(training: Training) -> list[_Reading]:
    readings: list[_Reading] = []
    for detail in training.steady_details or [training.detail]:
        times = defaultdict[str, float](float)
        for root, path, totals, _ in detail.layers:
            times[layer_name({"root": root, "layer": path})] += layer_time(totals)
        readings.append((detail.steps, times))
    return readings


def _ops(training: Training) -> list[_Reading]:
    return [
        (detail.steps, {op: totals.get("time", 0) for op, totals in detail.ops.items()})
        for detail in training.steady_details or [training.detail]
    ]


def _parts(before: list[_Reading], after: list[_Reading], smallest: float) -> list[Part]:
    """The largest changes first. A run that was too short to be read after its warm-up counts whole."""
    runs = [readings if readings[1:] else [(0, {}), *readings] for readings in (before, after)]
    names = sorted(before[-1][1].keys() | after[-1][1].keys())
    means = {name: [_per_step(run[0], run[-1], name) for run in runs] for name in names}
    parts = []
    for name in sorted(names, key=lambda name: -abs(means[name][1] - means[name][0]))[:_ROWS]:
        old, new = means[name]
        if abs(new - old) > smallest:
            a, b = ([_per_step(first, last, name) for first, last in pairwise(run)] for run in runs)
            is_clear = change(a, b).is_clear if min(len(a), len(b)) >= _FEWEST_INTERVALS else None
            parts.append(Part(name, old, new, is_clear))
    return parts


def _per_step(first: _Reading, last: _Reading, name: str) -> float:
    return max(last[1].get(name, 0) - first[1].get(name, 0), 0) / max(last[0] - first[0], 1)


def as_data(comparison: Comparison) -> dict[str, Any]:
    return {
        "result": comparison.result,
        "step_to_step": comparison.overall._asdict(),
        "undisturbed": comparison.undisturbed._asdict(),
        **{kind: [part._asdict() for part in parts] for kind, parts in comparison.parts.items()},
    }


def as_text(comparison: Comparison, limit: float) -> Iterator[str]:
    allowed = f"{limit * 100:g}%"
    yield {
        "slower": f"slower: the time from step to step grew by more than {allowed}.",
        "faster": f"faster: the time from step to step fell by more than {allowed}.",
        "same": f"same: the time from step to step did not change by more than {allowed}.",
        "unclear": f"unclear: the time from step to step varies too much to tell whether it changed by more than "
        f"{allowed}. Longer runs, or a quieter machine, would tell.",
    }[comparison.result]
    rows: list[tuple[str, ...]] = [("", "", "", "", ""), ("Time a step", "A", "B", "change", "")]
    for name, timing in ("step to step", comparison.overall), ("undisturbed", comparison.undisturbed):
        interval = f"{timing.low:+.1%} to {timing.high:+.1%}"
        rows.append((*_cells(name, timing.before, timing.after), interval))
    notes = {True: "beyond the noise", False: "within the noise", None: ""}
    for kind, parts in comparison.parts.items():
        if parts:
            rows.append((kind.capitalize(), "", "", "", ""))
            rows += [(*_cells(part.name, part.before, part.after), notes[part.is_clear]) for part in parts]
    width = max(len(row[0]) for row in rows)
    for name, old, new, difference, note in rows:
        yield f"{name:<{width}} {old:>9} {new:>9} {difference:>8}  {note}".rstrip()


def _cells(name: str, before: float, after: float) -> tuple[str, ...]:
    return (
        f"  {name}",
        duration(before),
        duration(after),
        f"{growth(before, after):+.1%}" if before else "new",
    )
