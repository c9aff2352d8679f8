"""A CollectionRegistry as prometheus-client's metric families."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from itertools import accumulate
from typing import cast

from prometheus_client import Metric
from prometheus_client.samples import Sample

from ..monitoring import MetricDescriptor, Point, ValueType, callbacks, naming
from ..monitoring.source import Source
from . import series


class Dialect(Enum):
    """Who reads the families. Readers differ on start times, and on a histogram that has no sum."""

    ANY = auto()
    """Valid in either format: neither `_sum` nor `_count`."""
    OPENMETRICS = auto()
    """Neither of them, since OpenMetrics allows `_count` only with `_sum`. It alone has `_created`."""
    TEXT = auto()
    """Keeps `_count`."""
    RELAYED = auto()
    """Keeps `_count`, with NaN for `_sum`. Pushgateway and the node exporter would serve a missing one as 0."""


class PrometheusCollector:
    """Adds tapewatch's metrics to an application's own `prometheus_client.CollectorRegistry`.

    That registry learns the names that exist at registration, and uses them to refuse clashes and to answer
    `name[]` filters. For a filter to find metrics declared later, pass `announce_names=False` and make the
    registry with `support_collectors_without_names=True`.
    """

    def __init__(self, registry: Source | None = None, *, announce_names: bool = True) -> None:
        self._registry = series.source(registry)
        self._announce_names = announce_names

    def describe(self) -> Iterable[Metric]:
        return list(map(_empty_family, self._registry.descriptors().values())) if self._announce_names else []

    def collect(self) -> Iterable[Metric]:
        with callbacks.time_limit():
            return list(families(self._registry, Dialect.ANY))


def families(registry: Source, dialect: Dialect, names: Iterable[str] | None = None) -> Iterator[Metric]:
    """Collects the metrics, or those in `names`."""
    collected = registry.collect_metrics(names=names)
    for name, descriptor in collected.metric_descriptor_map.items():
        family = _empty_family(descriptor)
        points = collected.point_set_map[name].points
        if family.type == "histogram":
            family.samples.extend(_histogram_samples(descriptor, points, dialect))
        elif family.type == "counter":
            family.samples.extend(_counter_samples(family.name, points, dialect))
        else:
            exported = naming.prometheus_name(descriptor)
            family.samples.extend(
                Sample(exported, _rename(labels), value)
                for point in points
                for labels, value in series.gauge_values(point)
            )
        yield family


def _empty_family(descriptor: MetricDescriptor) -> Metric:
    kinds = {ValueType.HISTOGRAM: "histogram", ValueType.STRING: "info"}
    kind = "counter" if descriptor.is_counter else kinds.get(descriptor.value_type, "gauge")
    name, unit = naming.prometheus_family(descriptor), naming.prometheus_unit(descriptor.unit)
    return Metric(name, descriptor.description, kind, unit)


def _counter_samples(name: str, points: list[Point], dialect: Dialect) -> Iterator[Sample]:
    for point in points:
        labels = _rename(point.labels)
        yield Sample(f"{name}_total", labels, cast(float, point.value))
        if dialect is Dialect.OPENMETRICS:
            yield Sample(f"{name}_created", labels, point.start_timestamp_nanos / 1e9)


def _histogram_samples(
    descriptor: MetricDescriptor, points: list[Point], dialect: Dialect
) -> Iterator[Sample]:
    name = naming.prometheus_family(descriptor)
    bucket_name = f"{name}_bucket"
    limits = series.canonical([*descriptor.bucket_limits[:-1], math.inf])
    for point in points:
        labels, histogram = _rename(point.labels), point.histogram_value
        for limit, count in zip(limits, accumulate(histogram.bucket), strict=True):
            yield Sample(bucket_name, {**labels, "le": limit}, count)
        total = series.exported_sum(histogram)
        if total is None and dialect is Dialect.RELAYED:
            total = math.nan
        if total is not None or dialect is Dialect.TEXT:
            yield Sample(f"{name}_count", labels, histogram.num)
        if total is not None:
            yield Sample(f"{name}_sum", labels, total)
        if dialect is Dialect.OPENMETRICS:
            yield Sample(f"{name}_created", labels, point.start_timestamp_nanos / 1e9)


_label_name = functools.lru_cache(maxsize=4096)(naming.sanitize)


def _rename(labels: Mapping[str, str]) -> dict[str, str]:
    return {_label_name(label): value for label, value in labels.items()}
