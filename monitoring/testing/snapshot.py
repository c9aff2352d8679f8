"""Metrics at one moment, in the one form to which every source is brought."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from ..descriptor import MetricDescriptor, ValueType
from .samples import Samples

Kind: TypeAlias = Literal["counter", "gauge", "sampler", "string gauge", "bool gauge"]
Labels: TypeAlias = frozenset[tuple[str, str]]

_ZEROS: dict[Kind, object] = {"sampler": Samples(), "string gauge": "", "bool gauge": False}
_KINDS: dict[ValueType, Kind] = {
    ValueType.HISTOGRAM: "sampler",
    ValueType.PERCENTILES: "sampler",
    ValueType.STRING: "string gauge",
    ValueType.BOOL: "bool gauge",
}


class Reading(NamedTuple):
    value: Any
    start: float | None = None
    """When a counter or sampler was last at zero, if the source says."""


@dataclass
class Family:
    """One metric and its series."""

    name: str
    kind: Kind
    label_names: tuple[str, ...] | None = None
    """None where the source declares none, so that only the series can show them."""
    series: dict[Labels, Reading] = field(default_factory=dict)
    incomplete: bool = False
    """A callback failed, so a series that is missing may not be at zero."""

    @classmethod
    def declared_by(cls, descriptor: MetricDescriptor) -> "Family":
        kind = "counter" if descriptor.is_counter else _KINDS.get(descriptor.value_type, "gauge")
        return cls(descriptor.name, kind, descriptor.label_names)

    @property
    def zero(self) -> Any:
        """What a series that nothing has touched reads."""
        return _ZEROS.get(self.kind, 0)

    @property
    def cumulative(self) -> bool:
        return self.kind in ("counter", "sampler")

    @property
    def summable(self) -> bool:
        return self.kind not in ("string gauge", "bool gauge")

    def changes_since(self, earlier: "Family | None") -> Iterator[tuple[Labels, Any]]:
        """Each series that moved, and by how much. A string or bool gauge gives its new value."""
        old = earlier.series if earlier is not None and earlier.kind == self.kind else {}
        untouched = Reading(self.zero)
        # A gauge's series that is gone has fallen to zero. A count is never taken back.
        for labels in self.series if self.cumulative else {**old, **self.series}:
            now, before = self.series.get(labels, untouched), old.get(labels, untouched)
            if self.cumulative and (now.start != before.start or size(now.value) < size(before.value)):
                before = untouched
            if not same(size(now.value), size(before.value)):
                yield labels, now.value - before.value if self.summable else now.value


Snapshot: TypeAlias = dict[str, Family]


class Source(Protocol):
    def read(self, name: str | None = None) -> Snapshot:
        """Every metric. Given the `name` of one that exists, a source may leave out the others."""

    def exported_name(self, descriptor: MetricDescriptor) -> str:
        """The name that a tapewatch metric has here."""

    def spellings(self, name: str) -> list[str]:
        """What else `name` may be called here, when its definition is not at hand."""


def size(value: Any) -> Any:
    """A sampler's count, or any other value as it is."""
    return value.num if isinstance(value, Samples) else value


def same(one: Any, other: Any) -> bool:
    """Equality under which a gauge that stays at NaN has not moved."""
    return bool(one == other or (one != one and other != other))
