"""Reads metrics as they have changed since watching began."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeAlias

from ..metrics import Metric
from .children import Children, ChildStarts
from .samples import Samples
from .selection import Selection, UnknownNameError, select
from .snapshot import Family, Labels, Snapshot, size
from .sources import RegistrySource, open_source

Name: TypeAlias = str | Metric[Any]
LabelMap: TypeAlias = Mapping[str, object] | None


class MetricsView:
    """Compares a source with a snapshot of it, so nothing is reset and any number of views can overlap.

    Each reading takes a metric or its name, then labels as a mapping, as keywords, or both. Labels that are
    left out are summed over.
    """

    _starts: ChildStarts | None
    _has_warned: bool
    _final_warning: str

    def __init__(self, source: object = None) -> None:
        self._origin = source
        self._source = open_source(source)
        self._baseline = self._source.read()
        self._final: Snapshot | None = None
        self._latest: tuple[Selection, Any] | None = None
        self._children: Children | None = None
        """Those that this view has taken in itself, and so must let go of."""
        self._note_starts()

    def __enter__(self) -> Self:
        self.reset()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            self._final = self._source.read()
        except ConnectionError:
            if error_type is None:  # Otherwise the block's own error says more.
                raise
        finally:
            self._final_warning = self._why_incomplete()
            self._starts = None
            self._close()

    def include_children(self) -> Self:
        """Adds what is recorded in the processes that start from now on, and in theirs.

        It lasts until the end of the test or, outside the fixture, of this object's `with` block.

        Each reading first asks the children that still run for their latest values. Counters and samplers add up,
        and a gauge has the value that was set last. A forked child reports the registry that is watched. A new
        interpreter reports its default registry, and must inherit `PYTHONPATH`.

        A reading gives a `RuntimeWarning` if it may have missed a child: one that `fork`, `multiprocessing` or
        `subprocess` with a Python command started without being included, or one that was included and never
        reported. `-W error::RuntimeWarning` makes that a failure.
        """
        if not isinstance(self._source, RegistrySource):
            raise TypeError("only a view of a CollectionRegistry can include child processes")
        if self._starts is None:
            raise RuntimeError("this view's `with` block has ended, so it can include nothing more")
        if self._starts.children is None or not self._starts.children.is_open:
            self._origin = self._starts.children = self._children = Children(self._source.registry)
            self._source = open_source(self._children)
            # A merge has start times of its own, which must not pass for a reset of the counters.
            for name, family in self._source.read().items():
                before = self._baseline[name].series if name in self._baseline else {}
                for labels in before.keys() & family.series.keys():
                    before[labels] = before[labels]._replace(start=family.series[labels].start)
        return self

    def reset(self) -> None:
        """Watches from now on, as after a warm-up. The metrics themselves are left alone."""
        self._baseline, self._final = self._source.read(), None
        self._note_starts()

    def delta(self, name: Name, labels: LabelMap = None, /, **more: object) -> Any:
        """How much a counter or numeric gauge has changed, or how many samples a sampler has taken."""
        __tracebackhide__ = True
        selection = self._select(name, labels, more)
        return size(self._note(selection, self._change(selection)))

    def value(self, name: Name, labels: LabelMap = None, /, **more: object) -> Any:
        """A gauge's current value. Counters and samplers count from when watching began, as in `delta`."""
        __tracebackhide__ = True
        selection = self._select(name, labels, more)
        cumulative = selection.family.cumulative
        return size(self._note(selection, self._change(selection) if cumulative else selection.current()))

    def total(self, name: Name, labels: LabelMap = None, /, **more: object) -> Any:
        """Like `value`, but with all that was counted before watching began."""
        __tracebackhide__ = True
        selection = self._select(name, labels, more)
        return size(self._note(selection, selection.current()))

    def samples(self, name: Name, labels: LabelMap = None, /, **more: object) -> Samples:
        """What a sampler has taken."""
        __tracebackhide__ = True
        selection = self._select(name, labels, more)
        if selection.family.kind != "sampler":
            raise TypeError(f"{selection.family.name} is a {selection.family.kind}, not a sampler")
        samples: Samples = self._note(selection, self._change(selection))
        return samples

    def _read(self, name: str | None = None) -> Snapshot:
        snapshot = self._source.read(name) if self._final is None else self._final
        if not self._has_warned and (warning := self._why_incomplete() or self._final_warning):
            self._has_warned = True
            warnings.warn(warning, RuntimeWarning, stacklevel=_frames_of_ours())
        return snapshot

    def _note_starts(self) -> None:
        self._starts, self._has_warned, self._final_warning = None, False, ""
        if isinstance(self._source, RegistrySource):
            self._starts = ChildStarts(self._source.registry)
            if isinstance(self._origin, Children):
                self._starts.children = self._origin

    def _why_incomplete(self) -> str:
        return "" if self._starts is None else self._starts.why_incomplete()

    def _close(self) -> None:
        if self._children is not None:
            self._children.stop()

    def _name(self, metric: Name) -> str:
        __tracebackhide__ = True
        here = self._source.registry if isinstance(self._source, RegistrySource) else None
        if here is not None and isinstance(metric, Metric) and metric.registry is not here:
            raise UnknownNameError(
                f"This {metric.name} is in another registry than the one being watched. "
                "Use metrics.watch(metric.registry)."
            )
        return name_of(metric)

    def _select(self, metric: Name, labels: LabelMap, more: dict[str, object]) -> Selection:
        __tracebackhide__ = True
        name = self._name(metric)
        if labels is not None and not isinstance(labels, Mapping):
            raise TypeError(f"labels of {name} are given by name, as keywords or a mapping; got {labels!r}")
        more = dict(more)
        if labels is None and isinstance(mapping := more.get("labels"), Mapping):
            labels = mapping
            del more["labels"]
        if twice := more.keys() & (labels or {}).keys():
            raise TypeError(f"label {min(twice)!r} of {name} is given twice")
        return select(self._source, self._read(name), name, {**(labels or {}), **more})

    def _change(self, selection: Selection) -> Any:
        return selection.change_since(self._baseline.get(selection.family.name))

    def _note(self, selection: Selection, value: Any) -> Any:
        """Keeps the latest reading for a failure message."""
        self._latest = selection, value
        return value

    def _changes(self, snapshot: Snapshot) -> Iterator[tuple[Family, Labels, Any]]:
        for name, family in snapshot.items():
            for labels, change in family.changes_since(self._baseline.get(name)):
                yield family, labels, change


def _frames_of_ours() -> int:
    """The `stacklevel` that points a warning at the test's own line."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    return level


def name_of(metric: Name) -> str:
    name = metric if isinstance(metric, str) else getattr(metric, "name", None)
    if not isinstance(name, str):
        raise TypeError(f"expected a tapewatch metric or a metric's name, got {type(metric).__name__}")
    return name
