"""Where metrics are read from."""

from typing import Any

from ..catalogue import MONITORING_CALLBACK_ERRORS
from ..descriptor import MetricDescriptor
from ..registry import CollectionRegistry
from ..source import Source as Collectable
from ..source import own_registry
from ..values import Histogram, Percentiles
from .otel_source import OtelSource
from .prometheus_source import PrometheusRegistrySource, ScrapeSource
from .samples import Samples
from .snapshot import Family, Reading, Snapshot, Source


def open_source(source: Any) -> Source:
    """Other libraries' objects are known by their methods, which spares importing those libraries."""
    if source is None or isinstance(source, Collectable):
        return RegistrySource(source or CollectionRegistry.default())
    if isinstance(source, str):
        return ScrapeSource(source)
    if hasattr(source, "get_metrics_data"):
        return OtelSource(source)
    if hasattr(source, "get_sample_value"):
        return PrometheusRegistrySource(source)
    raise TypeError(
        "metrics come from a CollectionRegistry, a prometheus_client.CollectorRegistry, "
        f"an OpenTelemetry InMemoryMetricReader or a URL, not from {type(source).__name__}"
    )


class RegistrySource:
    """A registry, or a merge of one with those of other processes."""

    def __init__(self, source: Collectable) -> None:
        self._source, self.registry = source, own_registry(source)

    def read(self, name: str | None = None) -> Snapshot:
        # Reading one metric alone keeps an assertion from running unrelated callbacks.
        names = [name] if name is not None and name in self._source.descriptors() else None
        failures = self._callback_failures()
        collected = self._source.collect_metrics(names=names)
        failed = {
            metric for metric, count in self._callback_failures().items() if count != failures.get(metric)
        }
        snapshot = {}
        for key, descriptor in collected.metric_descriptor_map.items():
            family = snapshot[key] = Family.declared_by(descriptor)
            family.incomplete = key in failed
            for point in collected.point_set_map[key].points:
                value = point.value
                family.series[frozenset(point.labels.items())] = Reading(
                    Samples._of(value) if isinstance(value, Histogram | Percentiles) else value,
                    point.start_timestamp_nanos,
                )
        return snapshot

    def exported_name(self, descriptor: MetricDescriptor) -> str:
        return descriptor.name

    def spellings(self, name: str) -> list[str]:
        return []

    def _callback_failures(self) -> dict[str, object]:
        found = self.registry.collect_metrics(names=[MONITORING_CALLBACK_ERRORS.name]).point_set_map
        return {point.labels["metric"]: point.value for points in found.values() for point in points.points}
