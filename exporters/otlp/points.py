"""A CollectionRegistry as the OpenTelemetry SDK's data points, cumulative or delta."""

import math
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from itertools import groupby
from operator import attrgetter, sub
from typing import Any, NamedTuple, cast

from opentelemetry.sdk.metrics import export as otel
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ...monitoring import Histogram, MetricDescriptor, Point, ValueType, naming
from ...monitoring.source import Source
from .. import series

_SCOPE = InstrumentationScope("tapewatch", version("tapewatch"))

_Key = tuple[str, ...]


class Row(NamedTuple):
    """A data point, and the reading of its cell that the next delta starts from once it is delivered."""

    descriptor: MetricDescriptor
    data: otel.NumberDataPoint | otel.HistogramDataPoint
    reading: tuple[_Key, Point] | None = None


class Stream:
    """The points to send to one receiver. A delta covers all since the last row that was marked as sent."""

    def __init__(self, registry: Source, delta: bool) -> None:
        self._registry, self._delta = registry, delta
        self._sent: dict[_Key, Point] = {}

    def rows(self) -> list[Row]:
        collected = self._registry.collect_metrics()
        rows: list[Row] = []
        still_there: dict[_Key, Point] = {}
        for name, descriptor in collected.metric_descriptor_map.items():
            accumulates = descriptor.is_counter or descriptor.value_type is ValueType.HISTOGRAM
            for point in collected.point_set_map[name].points:
                if not accumulates:
                    rows.extend(_gauge_rows(descriptor, point))
                    continue
                key = (name, *point.labels.values())
                before = self._sent.get(key)
                # Another start time means that the series was removed or declared anew, and began from zero.
                if before is not None and before.start_timestamp_nanos == point.start_timestamp_nanos:
                    still_there[key] = before
                    if before.value == point.value:
                        continue
                rows.append(Row(descriptor, _growth(point, still_there.get(key)), (key, point)))
        self._sent = still_there
        return rows

    def mark_sent(self, rows: Iterable[Row]) -> None:
        """The next deltas start from these rows."""
        if self._delta:
            self._sent.update(row.reading for row in rows if row.reading is not None)

    def scope_metrics(self, rows: Iterable[Row]) -> otel.ScopeMetrics:
        metrics = [
            otel.Metric(
                naming.otlp_name(descriptor),
                descriptor.description,
                descriptor.unit,
                self._data(descriptor, [row.data for row in group]),
            )
            for descriptor, group in groupby(rows, attrgetter("descriptor"))
        ]
        return otel.ScopeMetrics(_SCOPE, metrics, schema_url="")

    def _data(
        self, descriptor: MetricDescriptor, points: list[Any]
    ) -> otel.Sum | otel.Histogram | otel.Gauge:
        kinds = otel.AggregationTemporality
        temporality = kinds.DELTA if self._delta else kinds.CUMULATIVE
        if descriptor.is_counter:
            return otel.Sum(points, temporality, is_monotonic=True)
        if descriptor.value_type is ValueType.HISTOGRAM:
            return otel.Histogram(points, temporality)
        return otel.Gauge(points)


def _gauge_rows(descriptor: MetricDescriptor, point: Point) -> Iterator[Row]:
    now = point.end_timestamp_nanos
    for labels, value in series.gauge_values(point):
        yield Row(descriptor, otel.NumberDataPoint(labels, now, now, value))


def _growth(point: Point, before: Point | None) -> otel.NumberDataPoint | otel.HistogramDataPoint:
    """What a counter or sampler has taken since `before`, or since it began."""
    start = point.start_timestamp_nanos if before is None else before.end_timestamp_nanos
    # The wall clock can step back. The next delta starts at this end, so the correction has to be kept.
    end = point.end_timestamp_nanos = max(point.end_timestamp_nanos, start)
    if not isinstance(point.value, Histogram):
        earlier = 0 if before is None else cast(float, before.value)
        return otel.NumberDataPoint(point.labels, start, end, cast(float, point.value) - earlier)
    grown = point.value if before is None else _difference(point.value, before.histogram_value)
    total = series.exported_sum(point.value._replace(sum=grown.sum))
    return otel.HistogramDataPoint(
        point.labels,
        start,
        end,
        count=grown.num,
        sum=_known(total),  # type: ignore[arg-type]  # The field is optional in OTLP, and the encoder knows.
        bucket_counts=grown.bucket,
        explicit_bounds=grown.bucket_limit[:-1],
        min=_known(grown.min) if grown.num else None,
        max=_known(grown.max) if grown.num else None,
    )


def _difference(now: Histogram, before: Histogram) -> Histogram:
    """A cell keeps only its lifetime's extremes, so an interval's are known only when it set a new one."""
    return now._replace(
        num=now.num - before.num,
        sum=now.sum - before.sum,
        bucket=list(map(sub, now.bucket, before.bucket)),
        min=now.min if now.min < before.min else math.nan,
        max=now.max if now.max > before.max else math.nan,
    )


def _known(number: float | None) -> float | None:
    return None if number is None or math.isnan(number) else number
