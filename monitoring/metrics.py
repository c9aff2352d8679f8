"""The kinds of metric."""

import logging
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, ClassVar, Generic, TypedDict, TypeVar, Unpack

from ._cells import (
    CallbackGaugeCell,
    CellTable,
    CounterCell,
    DoubleCounterCell,
    GaugeCell,
    PercentileSamplerCell,
    SamplerCell,
)
from .buckets import Buckets
from .copying import Shared
from .descriptor import MetricDescriptor, MetricKind, ValueType
from .incidents import Incident
from .registry import CollectionRegistry

CellT = TypeVar("CellT")

_log = logging.getLogger("tapewatch.monitoring")
_GAUGE_TYPES: dict[type, ValueType] = {
    int: ValueType.INT64,
    float: ValueType.DOUBLE,
    bool: ValueType.BOOL,
    str: ValueType.STRING,
}


class MetricOptions(TypedDict, total=False):
    """The keywords that every kind takes."""

    unit: str
    """A UCUM code such as `s` or `By`; none by default."""
    max_cells: int
    """Label combinations beyond this many (10,000) share one overflow cell."""
    registry: CollectionRegistry | None
    """The default registry unless given."""
    replace: bool
    """Takes the place of an earlier definition of this name. Its cells stay if only the description differs."""


class Metric(Shared, Generic[CellT]):
    """A named family of cells, one for each combination of label values.

    It stays registered until `unregister()`, whether or not this object is kept. Declaring it again with the
    same definition gives the same cells, and so does unpickling it.

    Another definition needs `replace=True`, and starts from zero unless only the description differs. In another
    process, unpickled cells start empty. Gauges beyond `max_cells` overwrite each other in the overflow cell.
    """

    get_cell: Callable[..., CellT]
    """`get_cell(*labels)` returns the cell for these label values, and creates it on first use."""

    _cell_type: ClassVar[type]
    _python_type: type = float

    def __init__(self, name: str, description: str, labels: tuple[str, ...], **definition: Any) -> None:
        registry, replace = definition.pop("registry", None), definition.pop("replace", False)
        if not isinstance(registry, CollectionRegistry | None):
            raise TypeError(f"{name}: registry must be a CollectionRegistry, not {type(registry).__name__}")
        self.registry: CollectionRegistry = registry or CollectionRegistry.default()
        self.descriptor = MetricDescriptor(name, description, labels, **definition)
        self._register(replace)

    def _register(self, replace: bool) -> None:
        self._incident_cells: dict[Incident, CounterCell] = {}
        table = CellTable(self, self._cell_type, self._python_type)
        self._table = self.registry._register(self.descriptor, table, replace)
        # The compiled method itself: a Python frame around it would double the cost of a lookup.
        self.get_cell = self._table.get_cell

    @property
    def name(self) -> str:
        return self.descriptor.name

    def remove_cell(self, *labels: str) -> bool:
        """Drops one series and says whether it existed. Updating a cell kept from before starts it anew."""
        return self._table.remove(labels)

    def unregister(self) -> None:
        """Takes the metric out of its registry and frees its name. Its cells still work, unseen."""
        if self.registry._holds(self._table):
            self.registry.unregister(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the definition and no values, which the process that counted them goes on reporting."""
        registry = self.registry if self.registry._holds(self._table) else CollectionRegistry()
        ours = ("registry", "descriptor", "get_cell", "_table", "_incident_cells", "_python_type")
        attributes = {key: value for key, value in vars(self).items() if key not in ours}
        return _unpickle, (type(self), self._python_type, self.descriptor, registry), attributes

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} {list(self.descriptor.label_names)}>"

    def _report(self, incident: Incident, error: BaseException | None = None) -> None:
        """Counts a dropped sample, an overflow or a failed callback."""
        cell = self._incident_cells.get(incident)
        if cell is None:
            if incident.name == self.name:
                return
            counter = Counter(*incident, registry=self.registry)
            cell = self._incident_cells[incident] = counter.get_cell(self.name)
            # Only collections run callbacks. The other incidents can happen in a signal handler.
            if error is not None:
                _log.warning(
                    "A callback of %s failed; further failures are only counted", self.name, exc_info=error
                )
        cell.increase_by(1)


class Counter(Metric[CounterCell]):
    """A whole number that only grows."""

    _cell_type = CounterCell

    def __init__(self, name: str, description: str, *labels: str, **options: Unpack[MetricOptions]) -> None:
        kind = _kind(MetricKind.CUMULATIVE, ValueType.INT64, options)
        super().__init__(name, description, labels, **kind)


class DoubleCounter(Metric[DoubleCounterCell]):
    """A float that only grows, for fractions such as seconds and for totals that pass 64 bits."""

    _cell_type = DoubleCounterCell

    def __init__(self, name: str, description: str, *labels: str, **options: Unpack[MetricOptions]) -> None:
        kind = _kind(MetricKind.CUMULATIVE, ValueType.DOUBLE, options)
        super().__init__(name, description, labels, **kind)


class _Gauge(Metric[CellT]):
    _cell_type: ClassVar[type] = GaugeCell

    def __init__(self, name: str, description: str, *labels: str, **options: Unpack[MetricOptions]) -> None:
        kind = _kind(MetricKind.GAUGE, _GAUGE_TYPES[self._python_type], options)
        super().__init__(name, description, labels, callback=self._cell_type is CallbackGaugeCell, **kind)


class IntGauge(_Gauge["GaugeCell[int]"]):
    """A whole number of 64 bits, 0 at first."""

    _python_type = int


class DoubleGauge(_Gauge["GaugeCell[float]"]):
    """A float, 0.0 at first. NaN and infinities are kept."""

    _python_type = float


class BoolGauge(_Gauge["GaugeCell[bool]"]):
    """True or False, False at first."""

    _python_type = bool


class StringGauge(_Gauge["GaugeCell[str]"]):
    """A text, empty at first."""

    _python_type = str


class CallbackGauge(_Gauge[CallbackGaugeCell]):
    """A gauge whose cells are set to functions, which each collection calls.

    A function that raises, returns something other than a `value_type` or keeps an export waiting is counted,
    and its cell is skipped.
    """

    _cell_type = CallbackGaugeCell

    def __init__(
        self,
        name: str,
        description: str,
        *labels: str,
        value_type: type = float,
        **options: Unpack[MetricOptions],
    ) -> None:
        if value_type not in _GAUGE_TYPES:
            raise TypeError(f"{name}: value_type must be int, float, bool or str, got {value_type!r}")
        self._python_type = value_type
        super().__init__(name, description, *labels, **options)


class Sampler(Metric[SamplerCell]):
    """A histogram of samples."""

    _cell_type = SamplerCell

    def __init__(
        self, name: str, buckets: Buckets, description: str, *labels: str, **options: Unpack[MetricOptions]
    ) -> None:
        if not isinstance(buckets, Buckets):
            raise TypeError(
                f"{name}: a Sampler's second argument is ExponentialBuckets or ExplicitBuckets, "
                f"not {type(buckets).__name__}"
            )
        kind = _kind(MetricKind.CUMULATIVE, ValueType.HISTOGRAM, options)
        super().__init__(name, description, labels, bucket_limits=buckets.limits, **kind)


class PercentileSampler(Metric[PercentileSamplerCell]):
    """Exact percentiles of the latest `max_samples` samples.

    Of `n` sorted samples, percentile `p` is the one at index `min(p * n // 100, n - 1)`. `total_samples` and
    `accumulator` cover the cell's life; the other fields cover the window. Percentiles cannot be combined across
    processes, as buckets can.
    """

    _cell_type = PercentileSamplerCell

    def __init__(
        self,
        name: str,
        description: str,
        *labels: str,
        percentiles: Iterable[float] = (50, 90, 99),
        max_samples: int = 1024,
        **options: Unpack[MetricOptions],
    ) -> None:
        kind = _kind(MetricKind.CUMULATIVE, ValueType.PERCENTILES, options)
        ranks = tuple(map(float, percentiles))
        super().__init__(name, description, labels, percentiles=ranks, max_samples=max_samples, **kind)


def _unpickle(
    kind: type[Metric[Any]], python_type: type, saved: MetricDescriptor, registry: CollectionRegistry
) -> Metric[Any]:
    """Stored pickles name this function, so it must keep its name and its arguments."""
    metric = kind.__new__(kind)
    # A model saved earlier must still load after its metric's description or buckets were edited.
    current = registry.descriptors().get(saved.name, saved)
    usage = attrgetter("metric_kind", "value_type", "label_names", "callback", "unit")
    metric.descriptor = current if usage(current) == usage(saved) else saved
    metric.registry, metric._python_type = registry, python_type
    metric._register(replace=False)
    return metric


def _kind(metric_kind: MetricKind, value_type: ValueType, options: MetricOptions) -> dict[str, Any]:
    for keyword in options.keys() - MetricOptions.__optional_keys__:
        raise TypeError(
            f"unexpected keyword {keyword!r}: every metric takes unit, max_cells, registry and replace, "
            "and its label names are positional"
        )
    return {"metric_kind": metric_kind, "value_type": value_type, **options}
