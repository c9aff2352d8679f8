"""Each test runs on TensorFlow's monitoring and on ours, with nothing changed but the import."""

import importlib
import math
import re
import sys
import time

import pytest

BIG = sys.float_info.max


@pytest.fixture(params=["tensorflow.python.eager.monitoring", "tapewatch.monitoring"], ids=["tf", "ours"])
def monitoring(request):
    pytest.importorskip(request.param.partition(".")[0])
    return importlib.import_module(request.param)


@pytest.fixture
def name(request):
    return "test/" + re.sub(r"\W", "_", request.node.name)


def test_counters(monitoring, name):
    plain, labelled = monitoring.Counter(name, "Plain."), monitoring.Counter(name + "2", "Two.", "a", "b")
    plain.get_cell().increase_by(1)
    plain.get_cell().increase_by(5)
    labelled.get_cell("x", "y").increase_by(5)
    assert plain.get_cell().value() == 6
    assert (labelled.get_cell("x", "y").value(), labelled.get_cell("y", "x").value()) == (5, 0)


@pytest.mark.parametrize(
    ("kind", "values"),
    [("IntGauge", [0, 1, -5]), ("BoolGauge", [False, True, False]), ("StringGauge", ["", "left", "日本"])],
)
def test_gauges(monitoring, name, kind, values):
    gauge = getattr(monitoring, kind)(name, "A gauge.", "label")
    for value in values[1:]:
        gauge.get_cell("set").set(value)
        assert gauge.get_cell("set").value() == value
    assert gauge.get_cell("untouched").value() == values[0]
    assert isinstance(gauge.get_cell("set"), getattr(monitoring, kind + "Cell"))


def test_a_string_gauge_takes_four_labels_and_bytes(monitoring, name):
    gauge = monitoring.StringGauge(name, "Four.", "a", "b", "c", "d")
    gauge.get_cell("1", "2", "3", b"4").set(b"text")
    assert gauge.get_cell("1", "2", "3", "4").value() == "text"


def test_samplers(monitoring, name):
    sampler = monitoring.Sampler(name, monitoring.ExponentialBuckets(1.0, 2.0, 2), "A sampler.", "label")
    for sample in (0.5, 5, 6):
        sampler.get_cell("a").add(sample)
    full, empty = sampler.get_cell("a").value(), sampler.get_cell("b").value()
    assert (full.min, full.max, full.num, full.sum, full.sum_squares) == (0.5, 6, 3, 11.5, 61.25)
    assert (list(full.bucket_limit), list(full.bucket)) == ([1, 2, BIG], [1, 0, 2])
    assert (empty.min, empty.max, empty.num, list(empty.bucket)) == (BIG, -BIG, 0, [0, 0, 0])


def test_exponential_limits_are_rounded_by_repeated_multiplication(monitoring, name):
    buckets = monitoring.ExponentialBuckets(scale=0.1, growth_factor=1.1, bucket_count=40)
    sampler = monitoring.Sampler(name, buckets, "Limits.")
    limits = list(sampler.get_cell().value().bucket_limit)[:-1]
    assert limits == [math.prod([0.1] + [1.1] * power) for power in range(40)]
    assert limits != [0.1 * 1.1**power for power in range(40)]


def test_errors(monitoring, name):
    counter = monitoring.Counter(name, "Strict.", "label")
    with pytest.raises(ValueError, match="label"):
        counter.get_cell()
    with pytest.raises(TypeError):
        counter.get_cell(1)
    with pytest.raises(TypeError):
        counter.get_cell("a").increase_by(1.5)


def test_a_timer_adds_microseconds_even_if_its_block_raises(monitoring, name):
    counter = monitoring.Counter(name, "Time.")

    @monitoring.monitored_timer(counter.get_cell())
    def fail():
        time.sleep(0.002)
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert counter.get_cell().value() > 1000
    assert fail.__name__ == "fail"


@pytest.mark.parametrize("avoid", [False, True])
def test_a_repeated_section_is_skipped_on_request(monitoring, name, avoid):
    counter = monitoring.Counter(name, "Time.", "level")
    with (
        monitoring.MonitoredTimer(counter.get_cell("outer"), monitored_section_name="load"),
        monitoring.MonitoredTimer(counter.get_cell("inner"), "load", avoid_repetitive_counting=avoid),
    ):
        time.sleep(0.001)
        assert monitoring.MonitoredTimerSections == ["load"] * (1 if avoid else 2)
    assert counter.get_cell("outer").value() > 0
    assert (counter.get_cell("inner").value() == 0) is avoid
    assert monitoring.MonitoredTimerSections == []
