"""The CollectionRegistry: which metrics exist, and what they hold now."""

import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import naming
from ._cells import CellTable
from .collected import CollectedMetrics, CollectMetricsOptions, Point, PointSet
from .descriptor import MetricDescriptor, MetricKind


class DuplicateMetricError(ValueError):
    """A metric's name, or a name that it is exported under, belongs to a different metric."""


class _Registration(NamedTuple):
    descriptor: MetricDescriptor
    table: CellTable


class CollectionRegistry:
    """A set of metrics. Most programs use only `CollectionRegistry.default()`."""

    def __init__(self) -> None:
        self._metrics: dict[str, _Registration] = {}
        self._exported_names: dict[str, str] = {}
        # tapewatch's own quick functions, which bring a running clock's cells up to date for each collection.
        self._refreshers: dict[object, Callable[[], None]] = {}
        # Re-entrant, as a signal handler or finalizer may declare a metric. Only declaring takes it.
        self._lock = threading.RLock()
        _registries.add(self)

    @staticmethod
    def default() -> "CollectionRegistry":
        """The registry of every metric that was declared without one."""
        return _default

    def descriptors(self) -> dict[str, MetricDescriptor]:
        """The metrics' definitions by name, without reading a cell."""
        return {entry.descriptor.name: entry.descriptor for entry in self._select(None)}

    def collect_metrics(
        self, options: CollectMetricsOptions | None = None, *, names: Iterable[str] | None = None
    ) -> CollectedMetrics:
        """Reads every cell, or those of the metrics in `names`. Each cell is read atomically."""
        if isinstance(names, str):
            raise TypeError(f"names must be a collection of metric names, such as [{names!r}]")
        wanted = None if names is None else set(names)
        for refresh in list(self._refreshers.values()):
            refresh()
        # Callbacks go first, so that a failure of one shows in the very collection that met it.
        callbacks = {e.table: _read(e) for e in self._select(wanted) if e.descriptor.callback}
        collected = CollectedMetrics({}, {})
        for entry in self._select(wanted):
            name = entry.descriptor.name
            collected.point_set_map[name] = callbacks.get(entry.table) or _read(entry)
            if options is None or options.collect_metric_descriptors:
                collected.metric_descriptor_map[name] = entry.descriptor
        return collected

    def _select(self, names: set[str] | None) -> list[_Registration]:
        found = (self._metrics.get(name) for name in sorted(self._metrics if names is None else names))
        return [entry for entry in found if entry is not None]

    def _register(self, descriptor: MetricDescriptor, table: CellTable) -> CellTable:
        """Returns the table to use: an earlier declaration's if there is one, else `table`."""
        name = descriptor.name
        entry = self._metrics.get(name)
        if entry is None:
            naming.check_exportable(descriptor)
            exported_names = naming.exported_names(descriptor)
            with self._lock:
                for exported in exported_names:
                    owner = self._exported_names.get(exported, name)
                    if owner != name:
                        raise DuplicateMetricError(f"{name} clashes with {owner}: both would be {exported}")
                entry = self._metrics.setdefault(name, _Registration(descriptor, table))
                if entry.table is table:
                    self._exported_names.update(dict.fromkeys(exported_names, name))
        if entry.descriptor != descriptor:
            raise DuplicateMetricError(
                f"{name} is already declared {_difference(entry.descriptor, descriptor)}. "
                "Choose another name, or unregister() the first."
            )
        return entry.table

    def _unregister(self, name: str, table: CellTable) -> None:
        with self._lock:
            entry = self._metrics.get(name)
            if entry is not None and entry.table is table:
                del self._metrics[name]
                for exported in naming.exported_names(entry.descriptor):
                    self._exported_names.pop(exported, None)

    def _restart(self) -> None:
        self._lock = threading.RLock()
        self._refreshers.clear()
        for entry in self._select(None):
            entry.table.restart()


def _read(entry: _Registration) -> PointSet:
    descriptor = entry.descriptor
    names, value_type = descriptor.label_names, descriptor.value_type
    cumulative = descriptor.metric_kind is MetricKind.CUMULATIVE
    rows = entry.table.snapshot()
    now = time.time_ns()
    points = [
        Point(
            dict(zip(names, labels, strict=True)),
            value,
            value_type,
            start if cumulative else now,
            start if cumulative and start > now else now,  # The wall clock can step back.
        )
        for labels, value, start in rows
    ]
    return PointSet(descriptor.name, points)


def _difference(old: MetricDescriptor, new: MetricDescriptor) -> str:
    if old.kind_name != new.kind_name:
        return f"as kind {old.kind_name!r}, not {new.kind_name!r}"
    before, after = dataclasses.asdict(old), dataclasses.asdict(new)
    return "with " + "; ".join(
        f"{key}={value!r}, not {after[key]!r}" for key, value in before.items() if value != after[key]
    )


def _restart_in_child() -> None:
    """The parent goes on reporting what it has counted, so a forked child counts from zero. Gauges stay."""
    for registry in list(_registries):
        registry._restart()


_registries: "weakref.WeakSet[CollectionRegistry]" = weakref.WeakSet()
_default = CollectionRegistry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
