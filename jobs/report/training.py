"""The part of a record in which the run trained."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from ...monitoring.runs.marks import Mark
from ..record.format import Detail, RankSample, Record, Sample
from ..record.readings import lead

WARM_UP = 0.2
"""The share of a run's steps in which caches, allocators and compilers are taken to be settling."""

T = TypeVar("T")
_NOTHING = RankSample(None, {}, {}, {})


class Span(NamedTuple):
    """What one rank counted between two samples."""

    totals: defaultdict[str, float]
    phases: defaultdict[str, float]

    @classmethod
    def between(cls, first: RankSample, last: RankSample) -> "Span":
        return cls(_growth(first.totals, last.totals), _growth(first.phases, last.phases))

    @property
    def seconds(self) -> float:
        return sum(seconds for phase, seconds in self.phases.items() if phase != "startup")


class Training:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.last = record.samples[-1] if record.samples else Sample(0, {})
        self.lead = lead(self.last)
        self.final = _NOTHING if self.lead is None else self.last.ranks[self.lead]
        self.steps = int(self.final.totals.get("steps", 0))
        self.ranks = sorted(
            (rank for rank, each in self.last.ranks.items() if each.totals.get("steps")),
            key=lambda rank: (len(rank), rank),
        )
        self.samples = [sample for sample in record.samples if self.steps_at(sample)]
        """From the first step on."""
        self.marks = [Mark(*mark) for mark in record.steps.marks]
        self.steady = after_warm_up(self.samples, [self.steps_at(sample) for sample in self.samples])
        details = list(_with_estimates(record.details))
        self.steady_details = after_warm_up(details, [detail.steps for detail in details])
        self.detail = details[-1] if details else Detail(0, 0, [], {}, {}, [])

    def of_lead(self, sample: Sample) -> RankSample:
        rank = _NOTHING if self.lead is None else sample.ranks.get(self.lead, _NOTHING)
        return rank if rank.model == self.final.model else _NOTHING

    def steps_at(self, sample: Sample) -> float:
        return self.of_lead(sample).totals.get("steps", 0)

    def whole(self, rank: str) -> Span:
        return Span.between(_NOTHING, self.last.ranks[rank])

    def warm(self, rank: str) -> Span:
        """After the warm-up, or the whole run if it was too short to be sampled in between."""
        first = self.steady[0].ranks.get(rank, _NOTHING) if self.steady else _NOTHING
        return Span.between(first, self.last.ranks[rank])

    def warm_marks(self) -> list[Mark]:
        return self.marks[int(len(self.marks) * WARM_UP) :]

    def step_to_step(self) -> float | None:
        """The mean time from one step to the next after the warm-up, with all that lies between."""
        marks = self.warm_marks()
        if len(marks) < 2:
            return None
        return (marks[-1].seconds - marks[0].seconds) / (marks[-1].steps - marks[0].steps)

    def losses(self) -> list[tuple[float, float]]:
        """By step. The marks are finer than the samples, but begin again when a rank is restarted."""
        sampled = {
            self.steps_at(sample): loss
            for sample in self.samples
            if (loss := self.of_lead(sample).gauges.get("loss")) is not None
        }
        marked = {float(mark.steps): mark.loss for mark in self.marks if mark.loss is not None}
        if len(self.marks) > 1 and not self.restarts:
            sampled = {steps: loss for steps, loss in sampled.items() if steps >= self.marks[-1].steps}
            return sorted((marked | sampled).items())
        return sorted(sampled.items())

    @property
    def restarts(self) -> int:
        return int(self.last.ranks.get("", _NOTHING).totals.get("restarts", 0))

    def memory(self, kind: str) -> dict[str, list[tuple[float, float]]]:
        """Each rank's `tensors` or `resident` bytes, by time."""
        series: dict[str, list[tuple[float, float]]] = {}
        for sample in self.record.samples:
            for rank in self.ranks or sample.ranks:
                if 0 < (size := sample.ranks.get(rank, _NOTHING).gauges.get(kind, 0)) < 2**64:
                    series.setdefault(rank, []).append((sample.time, size))
        return series


def _with_estimates(details: Sequence[Detail]) -> Iterator[Detail]:
    """Layers in PyTorch, and in functions that XLA compiled, are measured in some steps only.

    Each such step stands for those since the one before, and adds to what was counted outside those functions.
    """
    known: dict[tuple[str, str], tuple[float, dict[str, float]]] = {}
    for detail in details:
        layers = []
        for root, path, totals, gauges in detail.layers:
            steps, earlier = known.get((root, path), (0, {}))
            estimates = defaultdict(float, earlier)
            for key, value in gauges.items():
                kind, _, phase = key.partition("/")
                if phase and 0 <= value < 2**64:
                    estimates[phase if kind == "sampled_time" else "flops"] += value * max(
                        detail.steps - steps, 0
                    )
            if estimates:
                known[root, path] = detail.steps, estimates
            both = {key: totals.get(key, 0) + estimates.get(key, 0) for key in (*totals, *estimates)}
            layers.append((root, path, both, gauges))
        yield detail._replace(layers=layers)


def after_warm_up(entries: Sequence[T], steps: Sequence[float]) -> list[T]:
    """One entry for each count of steps. There are none unless they cover a third of the run's steps."""
    total = max(steps, default=0)
    warm: dict[float, T] = {}
    for entry, count in zip(entries, steps, strict=True):
        if count and count >= total * WARM_UP:
            warm.setdefault(count, entry)
    return list(warm.values()) if warm and min(warm) <= total * 2 / 3 else []


def split(items: Sequence[T], parts: int) -> list[Sequence[T]]:
    """Into parts whose lengths differ by one at most."""
    return [items[len(items) * index // parts : len(items) * (index + 1) // parts] for index in range(parts)]


def _growth(first: dict[str, float], last: dict[str, float]) -> defaultdict[str, float]:
    return defaultdict(float, {key: max(value - first.get(key, 0), 0) for key, value in last.items()})
