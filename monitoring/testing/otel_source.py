"""Reads an OpenTelemetry InMemoryMetricReader."""

import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from .. import naming
from ..descriptor import MetricDescriptor
from .samples import Samples
from .snapshot import Family, Kind, Labels, Reading, Snapshot

_DELTA = 1  # AggregationTemporality.DELTA

# Collecting consumes deltas and the values of synchronous gauges, so what a reader has given is kept, and is
# shared by all who watch that reader.
_seen: WeakKeyDictionary[Any, Snapshot] = WeakKeyDictionary()


class OtelSource:
    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def read(self, name: str | None = None) -> Snapshot:
        seen = _seen.setdefault(self._reader, {})
        collected = self._reader.get_metrics_data()
        fresh: set[tuple[str, Labels]] = set()
        for resource in collected.resource_metrics if collected else ():
            for scope in resource.scope_metrics:
                for metric in scope.metrics:
                    family = seen.setdefault(metric.name, Family(metric.name, _kind(metric.data)))
                    _absorb(family, metric.data, fresh)
        return {key: replace(family, series=dict(family.series)) for key, family in seen.items()}

    def exported_name(self, descriptor: MetricDescriptor) -> str:
        return naming.otlp_name(descriptor)

    def spellings(self, name: str) -> list[str]:
        return [name.removeprefix("/").replace("/", ".")]


def _kind(data: Any) -> Kind:
    if type(data).__name__.endswith("Histogram"):
        return "sampler"
    return "counter" if getattr(data, "is_monotonic", False) else "gauge"


def _absorb(family: Family, data: Any, fresh: set[tuple[str, Labels]]) -> None:
    """`fresh` holds the series met in this collection: two meters may report the same one, which adds up."""
    delta = getattr(data, "aggregation_temporality", None) == _DELTA
    for point in data.data_points:
        labels = frozenset((key, str(value)) for key, value in (point.attributes or {}).items())
        value = _samples(point) if family.kind == "sampler" else point.value
        if labels in family.series and (delta or (family.name, labels) in fresh):
            value = family.series[labels].value + value
        family.series[labels] = Reading(value)
        fresh.add((family.name, labels))


def _samples(point: Any) -> Samples:
    total = math.nan if point.sum is None else point.sum
    if not hasattr(point, "explicit_bounds"):  # An exponential histogram's buckets shift as it rescales.
        return Samples(point.count, total, math.nan)
    counts = dict(zip([*point.explicit_bounds, math.inf], point.bucket_counts, strict=True))
    samples = Samples._bucketed(counts, total)
    has_range = point.min is not None and point.max is not None and point.min <= point.max
    return replace(samples, _floor=point.min, _ceiling=point.max) if has_range else samples
