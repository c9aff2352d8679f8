"""Finds the cells of a registry that have changed since they were last sent."""

from collections.abc import Iterator

from ..callbacks import time_limit
from ..descriptor import MetricDescriptor, MetricKind
from ..registry import CollectionRegistry
from ..values import Histogram, Value
from .protocol import ROWS_IN_A_LINE, Labels, Row

Batch = tuple[list[MetricDescriptor], dict[str, list[Row]]]
"""The metrics that must be declared first, and the rows of each metric."""

_TIME_FOR_CALLBACKS = 0.5

_Cells = dict[Labels, tuple[Value, int]]


class Changes:
    """With `inherited`, what the registry holds now is a parent's, and is sent only once it has changed."""

    def __init__(self, registry: CollectionRegistry, inherited: bool) -> None:
        self._registry = registry
        self._declared: dict[str, MetricDescriptor] = {}
        self._inherited = {name: cells for name, (_, cells) in self._read(False).items()} if inherited else {}
        self._sent = dict(self._inherited)

    def forget(self) -> None:
        """Has everything sent again."""
        self._declared, self._sent = {}, dict(self._inherited)

    def take(self, callbacks: bool) -> Iterator[Batch]:
        """At least one batch, and none of more than `ROWS_IN_A_LINE` rows."""
        declared: list[MetricDescriptor] = []
        rows: dict[str, list[Row]] = {}
        held = 0
        for descriptor, row in self._changed_rows(callbacks):
            if held == ROWS_IN_A_LINE:
                yield declared, rows
                declared, rows, held = [], {}, 0
            if self._declared.get(descriptor.name) is not descriptor:
                self._declared[descriptor.name] = descriptor
                declared.append(descriptor)
            rows.setdefault(descriptor.name, []).append(row)
            held += 1
        yield declared, rows

    def _changed_rows(self, callbacks: bool) -> Iterator[tuple[MetricDescriptor, Row]]:
        current = self._read(callbacks)
        for name, descriptor in self._declared.items():
            if name not in current and (callbacks or not descriptor.callback):
                current[name] = descriptor, {}  # It was unregistered.
        for name, (descriptor, cells) in current.items():
            sent, self._sent[name] = self._sent.get(name, {}), cells
            if cells == sent:
                continue
            for labels, (value, start) in cells.items():
                # Comparing tuples finds a NaN equal to itself, as long as the gauge has not been set again.
                if (value, start) != sent.get(labels):
                    brief = value._replace(bucket_limit=[]) if isinstance(value, Histogram) else value
                    yield descriptor, (labels, brief, start)
            for labels in sent.keys() - cells.keys():
                if len(labels) == len(descriptor.label_names):
                    yield descriptor, (labels, None, 0)

    def _read(self, callbacks: bool) -> dict[str, tuple[MetricDescriptor, _Cells]]:
        names = None
        if not callbacks:
            names = [name for name, each in self._registry.descriptors().items() if not each.callback]
        with time_limit(_TIME_FOR_CALLBACKS):
            collected = self._registry.collect_metrics(names=names)
        found = {}
        for name, descriptor in collected.metric_descriptor_map.items():
            is_gauge = descriptor.metric_kind is MetricKind.GAUGE
            cells = {
                tuple(point.labels.values()): (point.value, 0 if is_gauge else point.start_timestamp_nanos)
                for point in collected.point_set_map[name].points
            }
            found[name] = descriptor, cells
        return found
