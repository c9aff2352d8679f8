"""The latest scrapes of an endpoint, and the rates between them."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ...grafana.promql import Metric
from ...monitoring import catalogue as c
from ..scrape import Endpoint, Page, ScrapeError

WINDOW = 5
"""Ops are measured over this many intervals."""
_LONGEST_LINE = 400
_TIMEOUT = 5


@dataclass
class Model:
    losses: deque[float] = field(default_factory=lambda: deque(maxlen=_LONGEST_LINE))
    throughputs: deque[float] = field(default_factory=lambda: deque(maxlen=_LONGEST_LINE))
    step_rates: deque[float] = field(default_factory=lambda: deque(maxlen=_LONGEST_LINE))


class Op(NamedTuple):
    name: str
    per_second: float
    share: float
    median: float
    p99: float


class History:
    """Keeps the last good page while the target is away, and starts afresh when it is another process."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.problem: str | None = None
        self.restarts = 0
        self.pages: deque[Page] = deque(maxlen=WINDOW + 1)
        self.models: dict[str, Model] = {}

    def update(self) -> None:
        try:
            self.add(self.endpoint.read(_TIMEOUT))
        except ScrapeError as error:
            self.problem = str(error)

    def add(self, page: Page) -> None:
        if not any(name.startswith("tapewatch_") for name in page.samples):
            raise ScrapeError("the page has no tapewatch metrics")
        if self.pages and _restarted(self.pages[-1], page):
            self.restarts += 1
            self.pages.clear()
            self.models.clear()
        self.problem = None
        losses, examples = _mean_losses(page), by(page, c.TRAIN_EXAMPLES, "model")
        earlier = by(self.pages[-1], c.TRAIN_EXAMPLES, "model") if self.pages else {}
        self.models = {name: self.models.get(name) or Model() for name in sorted({*losses, *examples})}
        for name, model in self.models.items():
            if name in losses:
                model.losses.append(losses[name])
            if name in earlier and (elapsed := page.taken - self.pages[-1].taken) > 0:
                model.throughputs.append((examples.get(name, 0) - earlier[name]) / elapsed)
                model.step_rates.append((steps(page, name) - steps(self.pages[-1], name)) / elapsed)
        self.pages.append(page)

    def ops(self) -> tuple[list[Op], bool]:
        """The ops, the costliest first, and whether they are the window's. If none ran in it, they are the run's."""
        old, new = self.pages[0], self.pages[-1]
        recent = _ops(old, new)
        return recent or _ops(None, new), bool(recent)


def by(page: Page, metric: Metric, label: str, suffix: str = "", **labels: str) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for sample in page.of(metric, suffix, **labels):
        sums[sample.labels.get(label, "")] += sample.value
    return dict(sums)


def steps(page: Page, model: str) -> float:
    """Ranks take their steps together, so their counts do not add."""
    return max((each.value for each in page.of(c.TRAIN_STEPS, model=model)), default=0)


def quantile(rank: float, cumulative: Mapping[float, float]) -> float:
    """From counts by upper limit, interpolated within a bucket as by PromQL's `histogram_quantile`."""
    wanted, low, below = rank * cumulative.get(math.inf, 0), 0.0, 0.0
    for limit, count in sorted(cumulative.items()):
        if count >= wanted > below:
            return low if limit == math.inf else low + (limit - low) * (wanted - below) / (count - below)
        low, below = limit, count
    return math.nan


def _mean_losses(page: Page) -> dict[str, float]:
    ranks = Counter(sample.labels.get("model", "") for sample in page.of(c.TRAIN_LOSS))
    return {model: total / ranks[model] for model, total in by(page, c.TRAIN_LOSS, "model").items()}


def _restarted(old: Page, new: Page) -> bool:
    """A new process may already have counted further than the old one, so its identity is compared too."""
    identities = [
        [(sample.labels, sample.value) for name in ("target_info", "process_start_time_seconds")
         for sample in page.samples.get(name, ())]
        for page in (old, new)
    ]  # fmt: skip
    counters = c.TRAIN_STEPS, c.OP_EXECUTIONS, c.EXPORT_ATTEMPTS
    return identities[0] != identities[1] or any(new.total(each) < old.total(each) for each in counters)


def _ops(old: Page | None, new: Page) -> list[Op]:
    seconds: dict[str, float] = defaultdict(float)
    buckets: dict[str, Counter[float]] = defaultdict(Counter)
    for page, sign in [(new, 1)] if old is None else [(new, 1), (old, -1)]:
        for op, spent in by(page, c.OP_DURATION, "op", "_sum").items():
            seconds[op] += sign * spent
        for sample in page.of(c.OP_DURATION, "_bucket"):
            with suppress(KeyError, ValueError, OverflowError):  # Any page at all may be at the address.
                buckets[sample.labels["op"]][float(sample.labels["le"])] += sign * int(sample.value)
    elapsed, whole = new.taken - old.taken if old else math.inf, sum(seconds.values()) or 1
    ops = [
        Op(op, counts[math.inf] / elapsed, seconds[op] / whole, quantile(0.5, counts), quantile(0.99, counts))
        for op, counts in buckets.items()
        if counts[math.inf] > 0 and elapsed > 0
    ]
    return sorted(ops, key=lambda op: -op.share)
