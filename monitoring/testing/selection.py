"""Finds the series that a test asks for, and refuses a question that a typo would answer with zero."""

import difflib
import functools
import operator
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .. import catalogue
from .._cells import OVERFLOW_LABEL
from ..descriptor import MetricDescriptor
from ..naming import QUANTILE_LABEL
from ..registry import CollectionRegistry
from .otel_source import OtelSource
from .snapshot import Family, Labels, Snapshot, Source
from .sources import RegistrySource

builtin_descriptors = functools.cache(catalogue.descriptors)


class UnknownNameError(AssertionError, LookupError):
    """A test named a metric, a label or a built-in label's value that does not exist."""


@dataclass(frozen=True)
class Selection:
    """The series of `family` that carry all of `labels`."""

    family: Family
    labels: Labels

    def current(self) -> Any:
        return self._sum((labels, reading.value) for labels, reading in self.family.series.items())

    def change_since(self, earlier: Family | None) -> Any:
        if not self.family.summable:
            raise TypeError(f"{self.family.name} is a {self.family.kind}, which has a value but no delta")
        return self._sum(self.family.changes_since(earlier))

    def _sum(self, series: Iterable[tuple[Labels, Any]]) -> Any:
        if self.family.incomplete and self.labels not in self.family.series:
            raise AssertionError(f"A callback of {self.family.name} failed, so its value is not known.")
        values = []
        for labels, value in series:
            if self.labels <= labels:
                values.append(value)
            elif _is_overflow(labels) and self.labels not in self.family.series:
                raise AssertionError(
                    f"{self.family.name} has reached max_cells, so the series asked for may be in its overflow "
                    "cell. Raise max_cells, or leave the labels out."
                )
        return functools.reduce(operator.add, values) if values else self.family.zero


def select(source: Source, snapshot: Snapshot, name: str, labels: Mapping[str, object]) -> Selection:
    __tracebackhide__ = True
    family = find(source, snapshot, name)
    builtin = _exported_builtins(source).get(family.name)
    if family.label_names is None and builtin is not None:
        family = replace(family, label_names=builtin.label_names)
    seen = {pair for series in family.series for pair in series} if labels else set()
    known = {*(family.label_names or ()), *(label for label, _ in seen)}
    wanted = set()
    for label, value in labels.items():
        if family.label_names is None and not family.series:
            raise UnknownNameError(
                f"{family.name} has no series yet, and this source does not declare labels, so {label!r} "
                "cannot be told from a typo. Leave the labels out."
            )
        if label not in known:
            listed = f"Its labels are {', '.join(sorted(known))}." if known else "It has no labels."
            raise UnknownNameError(f"{family.name} has no label {label!r}.{suggest(label, known)} {listed}")
        if label == "function" and hasattr(value, "get_concrete_function"):
            wanted.add((label, value.name))  # type: ignore[attr-defined]
            continue
        if not isinstance(value, str) and not isinstance(source, OtelSource):
            raise TypeError(f"label {label!r} of {family.name} must be a str, not {type(value).__name__}")
        text = str.__str__(value) if isinstance(value, str) else str(value)
        if builtin and text != OVERFLOW_LABEL and (label, text) not in seen:
            _check_users_name(source, snapshot, label, text)
            possible = catalogue.possible_values(builtin.name, label)
            possible = possible or _other_spellings(snapshot, label, text)
            if possible and text not in possible:
                raise UnknownNameError(
                    f"{family.name} can have no {label}={text!r}.{suggest(text, possible)}"
                )
        wanted.add((label, text))
    if not family.summable and (missing := [key for key in family.label_names or () if key not in labels]):
        raise TypeError(
            f"{family.name} is a {family.kind}, which cannot be summed; give {', '.join(missing)}"
        )
    undeclared = next(iter(family.series), ()) if family.label_names is None else ()
    if family.kind == "gauge" and QUANTILE_LABEL in dict(undeclared).keys() - labels.keys():
        raise TypeError(f"{family.name} holds quantiles, which cannot be summed; give quantile")
    return Selection(family, frozenset(wanted))


def _check_users_name(source: Source, snapshot: Snapshot, label: str, text: str) -> None:
    """A model or function has series from its first use, and a metric from its declaration."""
    if label == "metric" and isinstance(source, RegistrySource):
        names = {*source.registry.descriptors(), *builtin_descriptors()}
    elif label == "torch_op":
        return _check_torch_op(text)
    elif label in ("model", "function", "name", "gpu", "torch_device", "root", "layer"):
        if isinstance(source, RegistrySource):  # Its snapshot may hold one metric alone.
            others = (each.name for each in builtin_descriptors().values() if label in each.label_names)
            snapshot = {name: family for name in others if (family := source.read(name).get(name))}
        pairs = (pair for family in snapshot.values() for series in family.series for pair in series)
        names = {value for key, value in pairs if key == label}
    else:
        return
    if text not in names:
        hint = suggest(text, [name for name in names if name.endswith(f".{text}")] or names, cutoff=0)
        raise UnknownNameError(f"No {label} is named {text!r} so far.{hint}")


def _check_torch_op(text: str) -> None:
    """For an op that has no series. Only PyTorch knows whether it exists."""
    if (torch := sys.modules.get("torch")) is None:
        raise UnknownNameError(
            f"No torch_op {text!r} has been sampled. Import torch here, so that it can be told from a typo."
        )
    names = {overload.partition(".")[0] for overload in torch._C._dispatch_get_all_op_names()}
    if text not in names:
        raise UnknownNameError(f"PyTorch has no op {text!r}.{suggest(text, names)}")


def _other_spellings(snapshot: Snapshot, label: str, text: str) -> set[str]:
    """A process that scrapes the runtime, without importing it, knows of ops and devices only by their series."""
    if label not in catalogue.LABEL_VALUES:
        return set()
    pairs = (pair for family in snapshot.values() for series in family.series for pair in series)
    return {value for key, value in pairs if key == label and value.lower() == text.lower()}


def find(source: Source, snapshot: Snapshot, name: str) -> Family:
    __tracebackhide__ = True
    descriptor = builtin_descriptors().get(name) or CollectionRegistry.default().descriptors().get(name)
    spellings = [name, *([source.exported_name(descriptor)] if descriptor else source.spellings(name))]
    for spelling in spellings:
        if spelling in snapshot:
            return snapshot[spelling]
    families = declared(source, snapshot)
    for spelling in spellings:
        if spelling in families:
            return families[spelling]
    hint = suggest(name, families) or suggest(spellings[-1], families)
    if isinstance(source, OtelSource):
        hint += " OpenTelemetry shows an instrument only once it has a measurement; add(0) gives it one."
    raise UnknownNameError(f"There is no metric {name!r}.{hint}")


def declared(source: Source, snapshot: Snapshot) -> Snapshot:
    """Adds the built-in metrics that nothing has used yet, unless the source shows no sign of tapewatch."""
    builtins = _exported_builtins(source)
    if not isinstance(source, RegistrySource) and builtins.keys().isdisjoint(snapshot):
        return snapshot
    return {name: replace(Family.declared_by(d), name=name) for name, d in builtins.items()} | snapshot


def suggest(word: str, candidates: Iterable[str], cutoff: float = 0.5) -> str:
    by_stem = {_stem(candidate): candidate for candidate in candidates}
    near = difflib.get_close_matches(_stem(word), by_stem, n=1, cutoff=cutoff)
    return f" Did you mean {by_stem[near[0]]!r}?" if near else ""


def _stem(name: str) -> str:
    return name.lower().removesuffix("_total")


def builtin_behind(source: Source, name: str) -> MetricDescriptor | None:
    """The built-in metric that has this name in the source, if any."""
    return _exported_builtins(source).get(name)


def _exported_builtins(source: Source) -> dict[str, MetricDescriptor]:
    return {source.exported_name(descriptor): descriptor for descriptor in builtin_descriptors().values()}


def _is_overflow(labels: Labels) -> bool:
    return bool(labels) and all(value == OVERFLOW_LABEL for _, value in labels)
