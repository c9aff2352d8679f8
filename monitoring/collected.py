"""The result of a collection."""

from collections.abc import Mapping
from dataclasses import dataclass

from .descriptor import MetricDescriptor, ValueType
from .values import Value


@dataclass(frozen=True)
class CollectMetricsOptions:
    collect_metric_descriptors: bool = True


@dataclass(slots=True)
class Point:
    """One cell's value. A gauge starts and ends at the collection; the others start when last at zero."""

    labels: Mapping[str, str]
    value: Value
    value_type: ValueType
    start_timestamp_nanos: int
    end_timestamp_nanos: int

    @property
    def start_timestamp_millis(self) -> int:
        return self.start_timestamp_nanos // 1_000_000

    @property
    def end_timestamp_millis(self) -> int:
        return self.end_timestamp_nanos // 1_000_000


@dataclass(slots=True)
class PointSet:
    metric_name: str
    points: list[Point]


@dataclass(slots=True)
class CollectedMetrics:
    """Both maps are keyed and sorted by metric name."""

    metric_descriptor_map: dict[str, MetricDescriptor]
    point_set_map: dict[str, PointSet]
