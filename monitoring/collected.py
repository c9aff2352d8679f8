"""The result of a collection."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from .descriptor import MetricDescriptor, ValueType
from .values import Histogram, Percentiles, Value

T = TypeVar("T")


@dataclass(frozen=True)
class CollectMetricsOptions:
    collect_metric_descriptors: bool = True


class _ValueAs(Generic[T]):
    """One of TensorFlow's typed fields. On a point of another type it raises, as a zero would look like a value."""

    def __init__(self, value_type: ValueType) -> None:
        self._value_type = value_type

    def __get__(self, point: "Point | None", owner: type) -> T:
        if point is None:
            return cast(T, self)
        if point.value_type is not self._value_type:
            raise AttributeError(
                f"this point's value is {point.value_type.name}, not {self._value_type.name}"
            )
        return cast(T, point.value)


@dataclass(slots=True)
class Point:
    """One cell's value. A gauge starts and ends at the collection; the others start when they were last zero.

    That is the registration, or else the latest fork or `remove_cell` before the series began. `int64_value`,
    `histogram_value` and the like give `value` too, and raise on another type.
    """

    labels: Mapping[str, str]
    value: Value
    value_type: ValueType
    start_timestamp_nanos: int
    end_timestamp_nanos: int

    int64_value = _ValueAs[int](ValueType.INT64)
    double_value = _ValueAs[float](ValueType.DOUBLE)
    bool_value = _ValueAs[bool](ValueType.BOOL)
    string_value = _ValueAs[str](ValueType.STRING)
    histogram_value = _ValueAs[Histogram](ValueType.HISTOGRAM)
    percentiles_value = _ValueAs[Percentiles](ValueType.PERCENTILES)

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
