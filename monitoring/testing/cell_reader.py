"""TensorFlow's CellReader."""

from dataclasses import replace
from typing import Any

from ..registry import CollectionRegistry
from .selection import Selection, find, select
from .sources import RegistrySource
from .view import Name, name_of


class CellReader:
    """Reads single cells of one metric, by label values in their declared order. A sampler reads as `Samples`.

    The metric need not be declared until it is first read.
    """

    def __init__(self, name: Name, registry: CollectionRegistry | None = None) -> None:
        self.name = name_of(name)
        self._source = RegistrySource(registry or getattr(name, "registry", CollectionRegistry.default()))
        self._initial = self._source.read(self.name).get(self.name)
        self._previous = self._initial and replace(self._initial, series=dict(self._initial.series))

    def read(self, *labels: str) -> Any:
        """A gauge's current value, or how much a counter or sampler has grown since this reader was made."""
        __tracebackhide__ = True
        cell = self._cell(labels)
        return cell.change_since(self._initial) if cell.family.cumulative else cell.current()

    def delta(self, *labels: str) -> Any:
        """The change since this cell's previous `delta`, or else since this reader was made."""
        __tracebackhide__ = True
        cell = self._cell(labels)
        change = cell.change_since(self._previous)
        if self._previous is None or self._previous.kind != cell.family.kind:
            self._previous = replace(cell.family, series={})
        self._previous.series.pop(cell.labels, None)
        if cell.labels in cell.family.series:
            self._previous.series[cell.labels] = cell.family.series[cell.labels]
        return change

    def _cell(self, labels: tuple[str, ...]) -> Selection:
        __tracebackhide__ = True
        snapshot = self._source.read(self.name)
        names = find(self._source, snapshot, self.name).label_names or ()
        if len(labels) != len(names):
            raise ValueError(
                f"{self.name} takes {len(names)} label(s), {list(names)}, but got {len(labels)}: {list(labels)}"
            )
        return select(self._source, snapshot, self.name, dict(zip(names, labels, strict=True)))
