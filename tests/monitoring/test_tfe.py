import re
from pathlib import Path

import pytest

from tapewatch.monitoring import CollectionRegistry, tfe


def collect():
    return CollectionRegistry.default().collect_metrics().point_set_map


def test_the_names_are_those_of_tensorflows_header():
    tensorflow = pytest.importorskip("tensorflow")
    header = Path(tensorflow.__file__).parent / "include/tensorflow/c/eager/c_api_experimental.h"
    declared = set(re.findall(r"(TFE_Monitoring\w+)\(", header.read_text()))
    assert {name for name in vars(tfe) if name.startswith("TFE_")} == declared


def test_a_counter_is_collected_until_it_is_deleted():
    counter = tfe.TFE_MonitoringNewCounter0("test/counter", "description")
    cell = tfe.TFE_MonitoringGetCellCounter0(counter)
    tfe.TFE_MonitoringCounterCellIncrementBy(cell, 1)
    assert collect()["test/counter"].points[0].int64_value == 1
    tfe.TFE_MonitoringCounterCellIncrementBy(cell, 5)
    assert tfe.TFE_MonitoringCounterCellValue(cell) == 6
    tfe.TFE_MonitoringDeleteCounter0(counter)
    assert "test/counter" not in collect()


KINDS = [
    ("Counter", "IncrementBy", 2),
    ("IntGauge", "Set", 5),
    ("BoolGauge", "Set", True),
    ("Sampler", "Add", 3),
]


@pytest.mark.parametrize(
    ("kind", "update", "value", "count"),
    [(*kind, count) for kind in KINDS for count in range(3)]
    + [("StringGauge", "Set", "str", n) for n in range(5)],
)
def test_every_kind_and_label_count(kind, update, value, count):
    def call(function, *arguments):
        return getattr(tfe, "TFE_Monitoring" + function)(*arguments)

    labels = dict(zip("abcd"[:count], "wxyz", strict=False))
    buckets = [call("NewExponentialBuckets", 1.0, 2.0, 2)] if kind == "Sampler" else []
    metric = call(f"New{kind}{count}", "test/any", *buckets, "description", *labels)
    for made in buckets:
        call("DeleteBuckets", made)
    cell = call(f"GetCell{kind}{count}", metric, *labels.values())
    call(f"{kind}Cell{update}", cell, value)
    (point,) = collect()["test/any"].points
    call(f"Delete{kind}{count}", metric)
    assert (point.labels, point.value) == (labels, call(f"{kind}CellValue", cell))
    assert (point.value.sum if buckets else point.value) == value
    assert type(metric).__name__ == kind
    assert "test/any" not in collect()


def test_a_status_argument_left_in_a_ported_call_is_refused():
    with pytest.raises(TypeError, match=r"NewCounter0 takes .* no status; got 3"):
        tfe.TFE_MonitoringNewCounter0("test/counter", None, "description")
