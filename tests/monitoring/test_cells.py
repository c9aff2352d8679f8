import enum
import gc
import math

import numpy as np
import pytest

from tapewatch import monitoring as m

INT64_MAX = 2**63 - 1
DROPPED = "/tapewatch/monitoring/dropped_samples"


def series(metric):
    points = metric.registry.collect_metrics().point_set_map[metric.name].points
    return {tuple(point.labels.values()): point.value for point in points}


@pytest.fixture
def counter(registry):
    return m.Counter("/app/requests", "Requests.", "route", registry=registry)


def test_a_numpy_integer_counts_exactly(counter):
    counter.get_cell("a").increase_by(np.int64(2**53 + 1))
    assert series(counter) == {("a",): 2**53 + 1}
    assert type(counter.get_cell("a").value()) is int


@pytest.mark.parametrize(
    ("amount", "error"),
    [
        (-1, ValueError),
        (INT64_MAX, OverflowError),
        (2**63, OverflowError),
        (1.0, TypeError),
        ("1", TypeError),
    ],
)
def test_a_refused_increment_leaves_the_cell_unchanged(counter, amount, error):
    cell = counter.get_cell("a")
    cell.increase_by(2)
    with pytest.raises(error):
        cell.increase_by(amount)
    assert cell.value() == 2


def test_a_counter_reaches_the_largest_int64(counter):
    counter.get_cell("a").increase_by(INT64_MAX)
    assert series(counter) == {("a",): INT64_MAX}


@pytest.mark.parametrize(
    ("kind", "initial", "given", "kept", "bad"),
    [
        (m.IntGauge, 0, np.int32(-4), -4, 1.5),
        (m.DoubleGauge, 0.0, np.float32(0.5), 0.5, "1"),
        (m.BoolGauge, False, np.True_, True, "false"),
        (m.StringGauge, "", np.str_("é"), "é", 3),
    ],
)
def test_a_gauge_holds_its_own_python_type(registry, kind, initial, given, kept, bad):
    cell = kind("/app/gauge", "", registry=registry).get_cell()
    assert (cell.value(), type(cell.value())) == (initial, type(initial))
    cell.set(given)
    with pytest.raises(TypeError):
        cell.set(bad)
    assert (cell.value(), type(cell.value())) == (kept, type(kept))


def test_a_gauge_keeps_nan(registry):
    gauge = m.DoubleGauge("/app/loss", "", registry=registry)
    gauge.get_cell().set(1)
    gauge.get_cell().set(math.nan)
    assert math.isnan(series(gauge)[()])


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("percentiles", [False, True])
def test_a_sample_that_is_not_finite_is_dropped_and_counted(registry, watched, bad, percentiles):
    if percentiles:
        sampler = m.PercentileSampler("/app/size", "", registry=registry)
    else:
        sampler = m.Sampler("/app/size", m.ExplicitBuckets([1]), "", registry=registry)
    sampler.get_cell().add(1)
    sampler.get_cell().add(bad)
    watched.assert_samples(sampler, count=1, sum=1)
    watched.assert_delta(DROPPED, 1, metric="/app/size")


@pytest.mark.parametrize("text", ["", "back\\slash", 'a "quote"', "new\nline", "日本語", "nul\0", "x" * 4096])
def test_label_text_is_kept(counter, text):
    counter.get_cell(text).increase_by(1)
    assert series(counter) == {(text,): 1}


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [
        (("\ud800",), ValueError, "'route' of /app/requests is not valid UTF-8"),
        ((b"\xff",), ValueError, "not valid UTF-8"),
        (("x" * 4097,), ValueError, "4,097 characters; the limit is 4,096"),
        ((200,), TypeError, "must be a str, not int"),
        ((), ValueError, r"takes 1 label\(s\), \['route'\], but got 0"),
        (("a", "b"), ValueError, "but got 2"),
    ],
)
def test_get_cell_refuses_bad_labels_and_makes_no_series(counter, labels, error, message):
    with pytest.raises(error, match=message):
        counter.get_cell(*labels)
    assert series(counter) == {}


def test_equal_texts_find_the_same_cell(counter):
    route = enum.Enum("Route", {"HOME": "home"}, type=str)
    assert counter.get_cell(route.HOME) is counter.get_cell("home") is counter.get_cell(b"home")


def test_labels_beyond_max_cells_share_one_overflow_cell(counter, watched):
    for index in range(100_000):
        counter.get_cell(str(index)).increase_by(1)
    found = series(counter)
    assert (len(found), sum(found.values()), found["__overflow__",]) == (10_001, 100_000, 90_000)
    watched.assert_delta("/tapewatch/monitoring/overflows", 90_000, metric=counter.name)


def test_removing_a_cell_makes_room_for_another(registry):
    counter = m.Counter("/app/hits", "", "a", "b", max_cells=1, registry=registry)
    counter.get_cell("1", "1").increase_by(1)
    counter.get_cell("2", "2").increase_by(2)
    assert counter.remove_cell("1", "1") is True
    assert counter.remove_cell("1", "1") is False
    counter.get_cell("3", "3").increase_by(3)
    assert series(counter) == {("__overflow__", "__overflow__"): 2, ("3", "3"): 3}


def test_a_cell_kept_from_before_its_removal_starts_the_series_anew(counter):
    kept = counter.get_cell("a")
    kept.increase_by(5)
    counter.remove_cell("a")
    assert (kept.value(), series(counter)) == (0, {})
    kept.increase_by(1)
    assert (kept.value(), series(counter)) == (1, {("a",): 1})


def test_removed_gauge_and_sampler_cells_lose_no_update(registry):
    gauge = m.IntGauge("/app/depth", "", registry=registry)
    sampler = m.Sampler("/app/size", m.ExplicitBuckets([1]), "", registry=registry)
    window = m.PercentileSampler("/app/window", "", registry=registry)
    updates = [gauge.get_cell().set, sampler.get_cell().add, window.get_cell().add]
    for metric, update in zip([gauge, sampler, window], updates, strict=True):
        update(7)
        metric.remove_cell()
        update(2)
    assert (series(gauge)[()], series(sampler)[()].sum, series(window)[()].accumulator) == (2, 2, 2)


def test_a_cell_outlives_its_metric_and_registry():
    cell = m.Sampler("/app/size", m.ExplicitBuckets([1]), "", registry=m.CollectionRegistry()).get_cell()
    gc.collect()
    cell.add(2)
    assert cell.value().bucket == [0, 1]


def test_a_callback_runs_at_each_collection(registry):
    queue = [1]
    gauge = m.CallbackGauge("/app/depth", "", value_type=int, registry=registry)
    gauge.get_cell().set(lambda: len(queue))
    assert series(gauge) == {(): 1}
    queue.append(2)
    assert series(gauge) == {(): 2}
    with pytest.raises(TypeError, match="expected a function, got int"):
        gauge.get_cell().set(3)


@pytest.mark.parametrize("callback", [lambda: 1 / 0, lambda: "text", lambda: None])
def test_a_failing_callback_is_counted_and_skipped_and_logged_once(registry, caplog, callback):
    gauge = m.CallbackGauge("/zoo/level", "", "tank", registry=registry)
    gauge.get_cell("bad").set(callback)
    gauge.get_cell("good").set(lambda: 2)
    for collection in (1, 2):
        found = registry.collect_metrics().point_set_map
        assert [(p.labels, p.value) for p in found["/zoo/level"].points] == [({"tank": "good"}, 2.0)]
        assert found["/tapewatch/monitoring/callback_errors"].points[0].value == collection
    assert caplog.text.count("A callback of /zoo/level failed") == 1
