"""Counters, gauges and samplers, collected through a CollectionRegistry. Needs no NumPy and no runtime."""

from . import catalogue
from ._cells import (
    OVERFLOW_LABEL,
    CallbackGaugeCell,
    CounterCell,
    DoubleCounterCell,
    GaugeCell,
    PercentileSamplerCell,
    SamplerCell,
)
from .buckets import Buckets, ExplicitBuckets, ExponentialBuckets
from .collected import CollectedMetrics, CollectMetricsOptions, Point, PointSet
from .descriptor import MetricDescriptor, MetricKind, ValueType
from .metrics import (
    BoolGauge,
    CallbackGauge,
    Counter,
    DoubleCounter,
    DoubleGauge,
    IntGauge,
    Metric,
    PercentileSampler,
    Sampler,
    StringGauge,
)
from .registry import CollectionRegistry, DuplicateMetricError
from .timer import MonitoredTimer, MonitoredTimerSections, monitored_timer
from .training import TrainingMonitor
from .values import Histogram, PercentilePoint, Percentiles

# TensorFlow has a cell class for each type of gauge.
IntGaugeCell = BoolGaugeCell = StringGaugeCell = GaugeCell

__all__ = [
    "OVERFLOW_LABEL", "BoolGauge", "BoolGaugeCell", "Buckets", "CallbackGauge", "CallbackGaugeCell",
    "CollectMetricsOptions", "CollectedMetrics", "CollectionRegistry", "Counter", "CounterCell",
    "DoubleCounter", "DoubleCounterCell", "DoubleGauge", "DuplicateMetricError", "ExplicitBuckets",
    "ExponentialBuckets", "GaugeCell", "Histogram", "IntGauge", "IntGaugeCell", "Metric", "MetricDescriptor",
    "MetricKind", "MonitoredTimer", "MonitoredTimerSections", "PercentilePoint", "PercentileSampler",
    "PercentileSamplerCell", "Percentiles", "Point", "PointSet", "Sampler", "SamplerCell", "StringGauge",
    "StringGaugeCell", "TrainingMonitor", "ValueType", "catalogue", "monitored_timer",
]  # fmt: skip
