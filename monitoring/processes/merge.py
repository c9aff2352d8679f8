"""The metrics of several processes as one set. Ranks stay apart, and within a rank what is counted adds up."""

import dataclasses
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import add, sub
from typing import Any

from .. import naming
from .._cells import OVERFLOW_LABEL
from ..collected import CollectedMetrics, Point, PointSet
from ..descriptor import MetricDescriptor, MetricKind
from ..values import Histogram, Percentiles, Value
from .protocol import Labels

RANK_LABEL = "rank"
MAX_METRICS = 10_000
MAX_SERIES = 1_000_000


class Refused(Exception):
    """A metric or a series cannot be merged. The argument is the reason: `conflict` or `limit`."""


@dataclass(slots=True)
class _Series:
    value: Any
    start: int = 0
    writer: object = None
    """Which process set a gauge last."""


@dataclass(slots=True)
class _Metric:
    declared: MetricDescriptor
    exported: MetricDescriptor
    ranks: dict[int | None, dict[Labels, _Series]] = field(default_factory=dict)


class Merge:
    """Holds totals and is given increases, so a count never falls and a process that has ended costs nothing."""

    def __init__(self, label_ranks: bool) -> None:
        self._label_ranks = label_ranks
        self._metrics: dict[str, _Metric] = {}
        self._exported_names: set[str] = set()
        self._series = 0

    def declare(self, descriptor: MetricDescriptor) -> None:
        if (known := self._metrics.get(descriptor.name)) is not None:
            # Two versions of a program may word a description differently, and still count the same thing.
            if dataclasses.replace(descriptor, description=known.declared.description) != known.declared:
                raise Refused("conflict")
            return
        if len(self._metrics) >= MAX_METRICS:
            raise Refused("limit")
        try:
            exported = _with_rank(descriptor) if self._label_ranks else descriptor
            naming.check_exportable(exported)
        except ValueError:
            raise Refused("conflict") from None
        self.reserve(descriptor)
        self._metrics[descriptor.name] = _Metric(descriptor, exported)

    def reserve(self, descriptor: MetricDescriptor) -> None:
        """Takes the names under which a metric is exported."""
        names = naming.exported_names(descriptor)
        if not self._exported_names.isdisjoint(names):
            raise Refused("conflict")
        self._exported_names.update(names)

    def add(self, name: str, rank: int | None, labels: Labels, now: Any, before: Any = None) -> None:
        """Adds what one process has counted between two readings of its cell."""
        if before is not None and _size(now) < _size(before):
            raise Refused("conflict")
        series = self._find(name, rank, labels)
        series.value = _sum(series.value, now, before)

    def set(self, name: str, rank: int | None, labels: Labels, value: Value, writer: object = None) -> None:
        series = self._find(name, rank, labels)
        series.value, series.writer = value, writer

    def remove(self, name: str, rank: int | None, labels: Labels, writer: object = None) -> None:
        """Drops a gauge's series, unless another process has set it since."""
        if self.writer(name, rank, labels) is writer:
            self._series -= self._metrics[name].ranks.get(rank, {}).pop(labels, None) is not None

    def writer(self, name: str, rank: int | None, labels: Labels) -> object:
        series = self._metrics[name].ranks.get(rank, {}).get(labels)
        return series and series.writer

    def values(self, name: str) -> Iterator[tuple[int | None, Labels, Any]]:
        ranks = self._metrics[name].ranks if name in self._metrics else {}
        return ((rank, labels, each.value) for rank, cells in ranks.items() for labels, each in cells.items())

    def descriptors(self) -> dict[str, MetricDescriptor]:
        return {name: self._metrics[name].exported for name in sorted(self._metrics)}

    def collect(self, names: Iterable[str] | None = None) -> CollectedMetrics:
        collected, now = CollectedMetrics({}, {}), time.time_ns()
        for name in sorted(self._metrics.keys() if names is None else self._metrics.keys() & names):
            metric = self._metrics[name]
            collected.metric_descriptor_map[name] = metric.exported
            collected.point_set_map[name] = PointSet(name, list(self._points(metric, now)))
        return collected

    def _points(self, metric: _Metric, now: int) -> Iterator[Point]:
        descriptor = metric.exported
        for rank, cells in metric.ranks.items():
            # A process without a rank has the series that it would have had on its own.
            suffix = (str(rank),) if self._label_ranks and rank is not None else ()
            for labels, series in cells.items():
                value = series.value
                if isinstance(value, Histogram):
                    value = value._replace(bucket_limit=list(descriptor.bucket_limits))
                start = now if descriptor.metric_kind is MetricKind.GAUGE else series.start
                named = dict(zip(descriptor.label_names, labels + suffix, strict=False))
                yield Point(named, value, descriptor.value_type, start, max(start, now))

    def _find(self, name: str, rank: int | None, labels: Labels) -> _Series:
        metric = self._metrics[name]
        cells = metric.ranks.get(rank, {})
        if labels not in cells and len(cells) >= metric.declared.max_cells:
            labels = (OVERFLOW_LABEL,) * len(labels)
        if labels not in cells:
            if self._series >= MAX_SERIES:
                raise Refused("limit")
            self._series += 1
            metric.ranks[rank] = cells
            cells[labels] = _Series(None, time.time_ns())
        return cells[labels]


def _with_rank(descriptor: MetricDescriptor) -> MetricDescriptor:
    """A label of the same name is renamed, as Prometheus does when it adds a target's labels."""
    names = (
        f"exported_{each}" if naming.sanitize(each) == RANK_LABEL else each for each in descriptor.label_names
    )
    return dataclasses.replace(descriptor, label_names=(*names, RANK_LABEL))


def _size(value: Any) -> Any:
    if isinstance(value, Histogram):
        return value.num
    return value.total_samples if isinstance(value, Percentiles) else value


def _sum(total: Any, now: Any, before: Any) -> Any:
    """`total + now - before`, where None is nothing."""
    if isinstance(now, Histogram):
        if before is not None:
            counts = list(map(sub, now.bucket, before.bucket))
            if min(counts) < 0:
                raise Refused("conflict")
            gained = now.num - before.num, now.sum - before.sum, now.sum_squares - before.sum_squares
            now = Histogram(now.min, now.max, *gained, [], counts)
        if total is None:
            return now
        return Histogram(
            min(total.min, now.min), max(total.max, now.max), total.num + now.num, total.sum + now.sum,
            total.sum_squares + now.sum_squares, [], list(map(add, total.bucket, now.bucket)),
        )  # fmt: skip
    if isinstance(now, Percentiles):
        # Percentiles cannot be added, so the window is that of the process that sampled last.
        parts = [(sign, part) for sign, part in ((1, total), (1, now), (-1, before)) if part is not None]
        return (now if now.num_samples or total is None else total)._replace(
            total_samples=sum(sign * part.total_samples for sign, part in parts),
            accumulator=sum(sign * part.accumulator for sign, part in parts),
        )
    # No exporter could send a larger one.
    return min(
        (total or 0) + (now - (before or 0)), 2**63 - 1 if isinstance(now, int) else sys.float_info.max
    )
