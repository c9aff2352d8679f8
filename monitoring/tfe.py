"""TensorFlow's `TFE_Monitoring*` C API, under its C names, on the default registry.

Arguments keep their C order, without the two that are C's way to return things: an error is raised instead of
set on a `TF_Status`, and a string or histogram is returned instead of written to a `TF_Buffer`.

Counters, int gauges, bool gauges and samplers take 0 to 2 labels, and string gauges 0 to 4.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ._cells import CounterCell, GaugeCell, SamplerCell
from .buckets import Buckets, ExponentialBuckets
from .metrics import BoolGauge, Counter, IntGauge, Metric, Sampler, StringGauge

_C = TypeVar("_C")
_M = TypeVar("_M")
_V = TypeVar("_V")


def _new(kind: Callable[..., _M], label_count: int) -> Callable[..., _M]:
    before_labels = 3 if kind is Sampler else 2

    def new(*arguments: object) -> _M:
        if len(arguments) != before_labels + label_count:
            raise TypeError(
                f"TFE_MonitoringNew{kind.__name__}{label_count} takes a name, {'buckets, ' * (kind is Sampler)}"
                f"a description and {label_count} label name(s), and no status; got {len(arguments)} arguments"
            )
        return kind(*arguments)

    return new


def _get_cell(metric: Metric[_C], /, *labels: str) -> _C:
    return metric.get_cell(*labels)


def _delete(metric: Metric[Any], /) -> None:
    metric.unregister()


def _set(cell: "GaugeCell[_V]", value: _V, /) -> None:
    cell.set(value)


def _value(cell: "GaugeCell[_V]", /) -> _V:
    return cell.value()


def TFE_MonitoringDeleteBuckets(buckets: Buckets, /) -> None:
    """Python frees buckets by itself, and a sampler keeps a copy of their limits."""


TFE_MonitoringNewExponentialBuckets = ExponentialBuckets

TFE_MonitoringNewCounter0: Callable[[str, str], Counter] = _new(Counter, 0)
TFE_MonitoringNewCounter1: Callable[[str, str, str], Counter] = _new(Counter, 1)
TFE_MonitoringNewCounter2: Callable[[str, str, str, str], Counter] = _new(Counter, 2)
TFE_MonitoringGetCellCounter0 = _get_cell
TFE_MonitoringGetCellCounter1 = _get_cell
TFE_MonitoringGetCellCounter2 = _get_cell
TFE_MonitoringDeleteCounter0 = _delete
TFE_MonitoringDeleteCounter1 = _delete
TFE_MonitoringDeleteCounter2 = _delete
TFE_MonitoringCounterCellIncrementBy = CounterCell.increase_by
TFE_MonitoringCounterCellValue = CounterCell.value

TFE_MonitoringNewIntGauge0: Callable[[str, str], IntGauge] = _new(IntGauge, 0)
TFE_MonitoringNewIntGauge1: Callable[[str, str, str], IntGauge] = _new(IntGauge, 1)
TFE_MonitoringNewIntGauge2: Callable[[str, str, str, str], IntGauge] = _new(IntGauge, 2)
TFE_MonitoringGetCellIntGauge0 = _get_cell
TFE_MonitoringGetCellIntGauge1 = _get_cell
TFE_MonitoringGetCellIntGauge2 = _get_cell
TFE_MonitoringDeleteIntGauge0 = _delete
TFE_MonitoringDeleteIntGauge1 = _delete
TFE_MonitoringDeleteIntGauge2 = _delete
TFE_MonitoringIntGaugeCellSet = _set
TFE_MonitoringIntGaugeCellValue = _value

TFE_MonitoringNewBoolGauge0: Callable[[str, str], BoolGauge] = _new(BoolGauge, 0)
TFE_MonitoringNewBoolGauge1: Callable[[str, str, str], BoolGauge] = _new(BoolGauge, 1)
TFE_MonitoringNewBoolGauge2: Callable[[str, str, str, str], BoolGauge] = _new(BoolGauge, 2)
TFE_MonitoringGetCellBoolGauge0 = _get_cell
TFE_MonitoringGetCellBoolGauge1 = _get_cell
TFE_MonitoringGetCellBoolGauge2 = _get_cell
TFE_MonitoringDeleteBoolGauge0 = _delete
TFE_MonitoringDeleteBoolGauge1 = _delete
TFE_MonitoringDeleteBoolGauge2 = _delete
TFE_MonitoringBoolGaugeCellSet = _set
TFE_MonitoringBoolGaugeCellValue = _value

TFE_MonitoringNewStringGauge0: Callable[[str, str], StringGauge] = _new(StringGauge, 0)
TFE_MonitoringNewStringGauge1: Callable[[str, str, str], StringGauge] = _new(StringGauge, 1)
TFE_MonitoringNewStringGauge2: Callable[[str, str, str, str], StringGauge] = _new(StringGauge, 2)
TFE_MonitoringNewStringGauge3: Callable[[str, str, str, str, str], StringGauge] = _new(StringGauge, 3)
TFE_MonitoringNewStringGauge4: Callable[[str, str, str, str, str, str], StringGauge] = _new(StringGauge, 4)
TFE_MonitoringGetCellStringGauge0 = _get_cell
TFE_MonitoringGetCellStringGauge1 = _get_cell
TFE_MonitoringGetCellStringGauge2 = _get_cell
TFE_MonitoringGetCellStringGauge3 = _get_cell
TFE_MonitoringGetCellStringGauge4 = _get_cell
TFE_MonitoringDeleteStringGauge0 = _delete
TFE_MonitoringDeleteStringGauge1 = _delete
TFE_MonitoringDeleteStringGauge2 = _delete
TFE_MonitoringDeleteStringGauge3 = _delete
TFE_MonitoringDeleteStringGauge4 = _delete
TFE_MonitoringStringGaugeCellSet = _set
TFE_MonitoringStringGaugeCellValue = _value

TFE_MonitoringNewSampler0: Callable[[str, Buckets, str], Sampler] = _new(Sampler, 0)
TFE_MonitoringNewSampler1: Callable[[str, Buckets, str, str], Sampler] = _new(Sampler, 1)
TFE_MonitoringNewSampler2: Callable[[str, Buckets, str, str, str], Sampler] = _new(Sampler, 2)
TFE_MonitoringGetCellSampler0 = _get_cell
TFE_MonitoringGetCellSampler1 = _get_cell
TFE_MonitoringGetCellSampler2 = _get_cell
TFE_MonitoringDeleteSampler0 = _delete
TFE_MonitoringDeleteSampler1 = _delete
TFE_MonitoringDeleteSampler2 = _delete
TFE_MonitoringSamplerCellAdd = SamplerCell.add
TFE_MonitoringSamplerCellValue = SamplerCell.value
