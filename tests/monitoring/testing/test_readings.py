import math

import pytest

from tapewatch import monitoring as m
from tapewatch.exporters.errors import Reason
from tapewatch.monitoring.testing import CellReader, Metrics, Samples, UnknownNameError


@pytest.fixture
def hits(registry):
    counter = m.Counter("/app/hits", "", "route", "name", registry=registry)
    counter.get_cell("a", "x").increase_by(100)
    return counter


def test_only_what_happened_since_is_seen_and_nothing_is_reset(registry, hits):
    watched = Metrics(registry)
    for labels, amount in {("a", "x"): 1, ("a", "y"): 2, ("b", "x"): 4}.items():
        hits.get_cell(*labels).increase_by(amount)
    assert (watched.delta(hits), watched.value(hits), watched.total(hits)) == (7, 7, 107)
    assert (watched.delta(hits, route="a"), watched.delta("/app/hits", name="x")) == (3, 5)
    assert watched.delta(hits, {"route": "a"}, name="y") == watched.delta(hits, labels={"name": "y"}) == 2
    assert watched.delta(hits, route="never") == 0
    assert hits.get_cell("a", "x").value() == 101


def test_a_block_sees_itself_only_and_reset_starts_over(hits, watched):
    with watched.watch() as block:
        hits.get_cell("a", "x").increase_by(1)
    hits.get_cell("a", "x").increase_by(2)
    assert (block.delta(hits), watched.delta(hits)) == (1, 3)
    watched.reset()
    assert watched.delta(hits) == 0


def test_a_gauge_has_a_current_value_and_a_signed_delta(registry):
    gauge = m.DoubleGauge("/app/level", "", "tank", registry=registry)
    for tank, level in {"a": 5, "b": 1, "nan": math.nan}.items():
        gauge.get_cell(tank).set(level)
    watched = Metrics(registry)
    watched.assert_only_changed()
    watched.assert_value(gauge, math.nan, tank="nan")
    gauge.get_cell("a").set(3)
    gauge.remove_cell("b")
    assert (watched.value(gauge, tank="a"), watched.delta(gauge, tank="a"), watched.delta(gauge)) == (
        3,
        -2,
        -3,
    )


@pytest.mark.parametrize(("kind", "zero", "value"), [(m.StringGauge, "", "on"), (m.BoolGauge, False, True)])
def test_string_and_bool_gauges_have_no_sum_and_no_delta(registry, watched, kind, zero, value):
    gauge = kind("/app/state", "", "part", registry=registry)
    gauge.get_cell("a").set(value)
    assert (watched.value(gauge, part="a"), watched.value(gauge, part="b")) == (value, zero)
    with pytest.raises(TypeError, match="cannot be summed; give part"):
        watched.value(gauge)
    with pytest.raises(TypeError, match="no delta"):
        watched.delta(gauge, part="a")
    with pytest.raises(TypeError, match="no delta"):
        CellReader(gauge).delta("a")


def test_a_series_that_restarted_counts_from_zero(hits, watched):
    hits.remove_cell("a", "x")
    assert watched.delta(hits) == 0
    hits.get_cell("a", "x").increase_by(150)
    assert watched.delta(hits) == 150


def test_a_built_in_metric_that_nothing_has_declared_reads_zero(registry, watched):
    assert watched.delta("/tapewatch/op/errors", code="INTERNAL") == 0
    assert watched.samples("/tapewatch/op/duration") == Samples()
    assert registry.descriptors() == {}


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("/app/hit", {}, "no metric '/app/hit'. Did you mean '/app/hits'?"),
        ("/tapewatch/op/erors", {}, "Did you mean '/tapewatch/op/errors'?"),
        ("/app/hits", {"rout": "a"}, "no label 'rout'. Did you mean 'route'? Its labels are name, route."),
        ("/tapewatch/op/errors", {"cod": "INTERNAL"}, "Did you mean 'code'?"),
        ("/tapewatch/op/errors", {"code": "internal"}, "no code='internal'. Did you mean 'INTERNAL'?"),
        ("/tapewatch/op/executions", {"op": "Matmul"}, "no op='Matmul'. Did you mean 'MatMul'?"),
        ("/tapewatch/faults/injected", {"site": "ops"}, "Did you mean 'op'?"),
        ("/tapewatch/faults/injected", {"effect": "NaN"}, "Did you mean 'nan'?"),
        ("/tapewatch/export/failures", {"reason": "timout"}, "Did you mean 'timeout'?"),
        ("/tapewatch/function/traces", {"reason": "timeout"}, "can have no reason='timeout'."),
    ],
)
@pytest.mark.usefixtures("hits")
def test_a_typo_cannot_pass_for_zero(watched, monkeypatch, name, labels, message):
    monkeypatch.setitem(m.catalogue.LABEL_VALUES, "op", {"MatMul", "Mul"})
    with pytest.raises(UnknownNameError) as failure:
        watched.assert_delta(name, 0, labels)
    assert message in str(failure.value)


def test_values_are_checked_only_for_built_in_labels_that_have_known_ones(registry, watched, monkeypatch):
    monkeypatch.setitem(m.catalogue.LABEL_VALUES, "op", set())
    assert watched.delta("/tapewatch/op/executions", op="Anything") == 0
    assert watched.delta(m.Counter("/app/replies", "", "code", registry=registry), code="404") == 0


def test_the_catalogue_knows_every_reason_for_a_failed_export():
    assert m.catalogue.REASONS["/tapewatch/export/failures"] == set(Reason)


def test_a_metric_of_another_registry_does_not_read_as_its_namesake(metrics, registry):
    steps = m.catalogue.TRAIN_STEPS.on(registry)
    for attempt in (metrics.delta, metrics.assert_only_changed):
        with pytest.raises(UnknownNameError, match="in another registry"):
            attempt(steps)


def test_labels_given_in_the_wrong_way_are_refused(hits, watched):
    with pytest.raises(TypeError, match="must be a str, not int"):
        watched.delta(hits, route=404)
    with pytest.raises(TypeError, match="given by name"):
        watched.delta(hits, "a")
    with pytest.raises(TypeError, match="given twice"):
        watched.delta(hits, {"route": "a"}, route="b")


def test_a_series_that_may_have_overflowed_does_not_read_zero(registry, watched):
    counter = m.Counter("/app/users", "", "user", max_cells=1, registry=registry)
    for user in "ab":
        counter.get_cell(user).increase_by(1)
    assert (watched.delta(counter), watched.delta(counter, user="a")) == (2, 1)
    with pytest.raises(AssertionError, match="reached max_cells"):
        watched.delta(counter, user="b")


def test_a_failing_callback_does_not_read_zero(registry, watched):
    gauge = m.CallbackGauge("/app/level", "", "tank", registry=registry)
    gauge.get_cell("good").set(lambda: 1)
    gauge.get_cell("bad").set(lambda: 1 / 0)
    assert watched.value(gauge, tank="good") == 1
    with pytest.raises(AssertionError, match="A callback of /app/level failed"):
        watched.value(gauge, tank="bad")


def test_a_cell_reader_keeps_a_previous_delta_for_each_cell(registry, hits):
    reader = CellReader("/app/hits", registry)
    hits.get_cell("a", "x").increase_by(2)
    hits.get_cell("b", "x").increase_by(3)
    assert (reader.delta("a", "x"), reader.delta("a", "x"), reader.delta("b", "x")) == (2, 0, 3)
    hits.get_cell("a", "x").increase_by(5)
    assert (reader.read("a", "x"), reader.delta("a", "x"), reader.read("c", "x")) == (7, 5, 0)
    with pytest.raises(ValueError, match=r"takes 2 label\(s\)"):
        reader.read("a")


def test_a_cell_reader_may_precede_its_metric(registry):
    reader = CellReader("/app/depth", registry)
    with pytest.raises(UnknownNameError):
        reader.read()
    cell = m.IntGauge("/app/depth", "", registry=registry).get_cell()
    cell.set(5)
    assert (reader.read(), reader.delta()) == (5, 5)
    cell.set(2)
    assert (reader.read(), reader.delta()) == (2, -3)


def test_a_cell_reader_subtracts_histograms(registry):
    sampler = m.Sampler("/app/size", m.ExplicitBuckets([1, 4]), "", registry=registry)
    sampler.get_cell().add(1)
    reader = CellReader(sampler)
    sampler.get_cell().add(3)
    assert reader.delta() == Samples(1, 3, 9, {4: 1})
    sampler.get_cell().add(5)
    assert reader.delta() == Samples(1, 5, 25, {math.inf: 1})
    assert reader.read() == Samples(2, 8, 34, {4: 1, math.inf: 1})
