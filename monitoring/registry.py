"""The CollectionRegistry: which metrics exist, and what they hold now."""

import dataclasses
import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import callbacks, naming
from ._cells import CellTable
from .collected import CollectedMetrics, CollectMetricsOptions, Point, PointSet
from .copying import Shared
from .descriptor import MetricDescriptor, MetricKind


class DuplicateMetricError(ValueError):
    """A metric's name, or a name that it is exported under, belongs to a different metric."""


class _Registration(NamedTuple):
    descriptor: MetricDescriptor
    table: CellTable


class CollectionRegistry(Shared):
    """A set of metrics. Most programs use only `CollectionRegistry.default()`.

    The two maps that `collect_metrics` gives are sorted by name, and a metric without cells has an empty point
    set. `collect_metrics(names=[...])` reads only some metrics, and
    `CollectMetricsOptions(collect_metric_descriptors=False)` leaves the descriptors out. Each cell is read
    atomically; different cells may be read at different moments.
    """

    def __init__(self) -> None:
        self._metrics: dict[str, _Registration] = {}
        self._exported_names: dict[str, str] = {}
        self._memory_tallies: dict[int, list[int]] = {}
        """For each open test view, the bytes that tensors made since it began hold now, and have held at most."""
        self._attached: dict[str, Any] = {}
        """What a subsystem keeps for as long as this registry lives, by the subsystem's name."""
        # tapewatch's own quick functions, which bring a running clock's cells up to date for each collection.
        self._refreshers: dict[object, Callable[[], None]] = {}
        # Re-entrant, as a signal handler or finalizer may declare a metric. Only declaring takes it.
        self._lock = threading.RLock()
        self._identity = os.urandom(16).hex()
        _registries[self._identity] = self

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
        called = callbacks.read(entry.table for entry in self._select(wanted) if entry.descriptor.callback)
        collected = CollectedMetrics({}, {})
        for entry in self._select(wanted):
            name = entry.descriptor.name
            rows = called.get(entry.table, []) if entry.descriptor.callback else entry.table.snapshot()
            collected.point_set_map[name] = _point_set(entry.descriptor, rows)
            if options is None or options.collect_metric_descriptors:
                collected.metric_descriptor_map[name] = entry.descriptor
        return collected

    def unregister(self, name: str) -> bool:
        """Takes a metric out, frees its name, and says whether it was there. Its cells still work, unseen."""
        with self._lock:
            entry = self._metrics.pop(name, None)
            for exported in naming.exported_names(entry.descriptor) if entry else ():
                self._exported_names.pop(exported, None)
        return entry is not None

    def __reduce__(self) -> tuple[Any, ...]:
        if self is _default:
            return CollectionRegistry.default, ()
        return _unpickle, (self._identity,), [entry.table.metric for entry in self._select(None)]

    def __setstate__(self, metrics: list[object]) -> None:
        """Each of them registered itself when it was unpickled."""

    def _holds(self, table: CellTable) -> bool:
        entry = self._metrics.get(table.name)
        return entry is not None and entry.table is table

    def _select(self, names: set[str] | None) -> list[_Registration]:
        found = (self._metrics.get(name) for name in sorted(self._metrics if names is None else names))
        return [entry for entry in found if entry is not None]

    def _register(self, descriptor: MetricDescriptor, table: CellTable, replace: bool) -> CellTable:
        """Returns the table to use: an earlier declaration's if there is one, else `table`."""
        name = descriptor.name
        entry = self._metrics.get(name)
        if entry is None or (replace and entry.descriptor != descriptor):
            naming.check_exportable(descriptor)
            if difference := naming.difference_between_routes(descriptor):
                _warn_at_declaration(difference)
            with self._lock:
                entry = self._add(descriptor, table, replace)
        if entry.descriptor != descriptor:
            raise DuplicateMetricError(
                f"{name} is already declared {_difference(entry.descriptor, descriptor)}. "
                "Pass replace=True to change its definition, or choose another name."
            )
        return entry.table

    def _add(self, descriptor: MetricDescriptor, table: CellTable, replace: bool) -> _Registration:
        name, exported_names = descriptor.name, naming.exported_names(descriptor)
        for exported in exported_names:
            owner = self._exported_names.get(exported, name)
            if owner != name:
                raise DuplicateMetricError(
                    f"{name} clashes with {owner}: both would be {exported}. "
                    f"Choose another name, or first call the registry's unregister({owner!r})."
                )
        if replace and (old := self._metrics.get(name)):
            if dataclasses.replace(old.descriptor, description=descriptor.description) == descriptor:
                old.table.metric, table = table.metric, old.table
            self.unregister(name)
        entry = self._metrics.setdefault(name, _Registration(descriptor, table))
        if entry.table is table:
            self._exported_names.update(dict.fromkeys(exported_names, name))
        return entry

    def _restart(self) -> None:
        self._lock = threading.RLock()
        self._refreshers.clear()
        for entry in self._select(None):
            entry.table.restart()


def _point_set(descriptor: MetricDescriptor, rows: callbacks.Rows) -> PointSet:
    names, value_type = descriptor.label_names, descriptor.value_type
    cumulative = descriptor.metric_kind is MetricKind.CUMULATIVE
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


def _warn_at_declaration(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _unpickle(identity: str) -> CollectionRegistry:
    """The registry that was pickled if this process has it, else a new one that stands for it from now on.

    Stored pickles name this function, so it must keep its name and its arguments.
    """
    registry = CollectionRegistry()
    del _registries[registry._identity]
    registry._identity = identity
    return _registries.setdefault(identity, registry)


def _restart_in_child() -> None:
    """The parent goes on reporting what it has counted, so a forked child counts from zero. Gauges stay."""
    for registry in list(_registries.values()):
        registry._restart()


_registries: "weakref.WeakValueDictionary[str, CollectionRegistry]" = weakref.WeakValueDictionary()
_default = CollectionRegistry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
