import gc
import keyword
import time

import prometheus_client
import pytest

from tapewatch import monitoring as m
from tapewatch.monitoring import naming


def sampler(name, description, *labels, **options):
    return m.Sampler(name, m.ExplicitBuckets([1]), description, *labels, **options)


def only_point(metric):
    (point,) = metric.registry.collect_metrics().point_set_map[metric.name].points
    return point


def test_a_collection_is_sorted_and_has_metrics_without_cells(registry):
    m.Counter("/b", "Second.", "x", "y", registry=registry).get_cell("1", "2").increase_by(3)
    m.IntGauge("/a", "First.", registry=registry)
    collected = registry.collect_metrics()
    assert list(collected.point_set_map) == list(collected.metric_descriptor_map) == ["/a", "/b"]
    assert collected.point_set_map["/a"] == m.PointSet("/a", [])
    (point,) = collected.point_set_map["/b"].points
    assert (point.labels, point.value) == ({"x": "1", "y": "2"}, 3)
    descriptor = collected.metric_descriptor_map["/b"]
    assert (descriptor.name, descriptor.description, descriptor.label_names) == ("/b", "Second.", ("x", "y"))


def test_a_collection_can_leave_out_descriptors_and_metrics(registry):
    for name in ("/a", "/b"):
        m.Counter(name, "", registry=registry)
    options = m.CollectMetricsOptions(collect_metric_descriptors=False)
    collected = registry.collect_metrics(options, names=["/b", "/absent"])
    assert (collected.metric_descriptor_map, list(collected.point_set_map)) == ({}, ["/b"])
    with pytest.raises(TypeError, match="collection of metric names"):
        registry.collect_metrics(names="/b")


@pytest.mark.parametrize(
    ("kind", "metric_kind", "value_type", "field"),
    [
        (m.Counter, 1, 0, "int64_value"),
        (m.IntGauge, 0, 0, "int64_value"),
        (sampler, 1, 1, "histogram_value"),
        (m.StringGauge, 0, 2, "string_value"),
        (m.BoolGauge, 0, 3, "bool_value"),
        (m.PercentileSampler, 1, 4, "percentiles_value"),
        (m.DoubleGauge, 0, 5, "double_value"),
        (m.CallbackGauge, 0, 5, "double_value"),
    ],
)
def test_kinds_have_tensorflows_numbers_and_fields(registry, kind, metric_kind, value_type, field):
    metric = kind("/a", "", registry=registry)
    metric.get_cell()
    point = only_point(metric)
    assert (metric.descriptor.metric_kind, point.value_type) == (metric_kind, value_type)
    assert getattr(point, field) is point.value
    with pytest.raises(AttributeError, match="this point's value is"):
        getattr(point, "bool_value" if field == "int64_value" else "int64_value")


def test_a_counter_starts_at_registration_and_a_gauge_at_collection(registry):
    before = time.time_ns()
    counter, gauge = m.Counter("/a", "", registry=registry), m.IntGauge("/b", "", registry=registry)
    between = time.time_ns()
    counter.get_cell(), gauge.get_cell()
    counted, gauged = only_point(counter), only_point(gauge)
    assert before <= counted.start_timestamp_nanos <= between <= counted.end_timestamp_nanos
    assert between <= gauged.start_timestamp_nanos == gauged.end_timestamp_nanos
    assert (
        before // 10**6 <= counted.start_timestamp_millis <= counted.end_timestamp_millis <= time.time() * 1e3
    )


def test_the_end_never_precedes_the_start_when_the_clock_steps_back(registry, monkeypatch):
    counter = m.Counter("/a", "", registry=registry)
    counter.get_cell()
    monkeypatch.setattr(time, "time_ns", lambda: 1)
    point = only_point(counter)
    assert point.end_timestamp_nanos == point.start_timestamp_nanos > 1


def test_a_series_that_comes_back_has_a_later_start(registry):
    counter = m.Counter("/a", "", registry=registry)
    counter.get_cell()
    first = only_point(counter).start_timestamp_nanos
    counter.remove_cell()
    counter.get_cell()
    assert only_point(counter).start_timestamp_nanos > first


def test_declaring_again_gives_the_same_cells_even_if_the_first_object_is_gone(registry):
    m.Counter("/a", "A.", "x", registry=registry).get_cell("1").increase_by(2)
    gc.collect()
    assert m.Counter("/a", "A.", "x", registry=registry).get_cell("1").value() == 2
    assert "/a" not in m.CollectionRegistry.default().descriptors()


def test_another_definition_is_refused_with_the_difference(registry):
    m.Counter("/a", "A.", "x", registry=registry)
    with pytest.raises(m.DuplicateMetricError, match="as kind 'counter', not 'int gauge'"):
        m.IntGauge("/a", "A.", "x", registry=registry)
    with pytest.raises(m.DuplicateMetricError, match=r"label_names=\('x',\), not \('y',\)"):
        m.Counter("/a", "A.", "y", registry=registry)


def test_unregistering_frees_the_names_and_never_touches_a_successor(registry):
    old = m.Counter("/a/b", "", registry=registry)
    old.unregister()
    m.Counter("/a_b", "", registry=registry).unregister()
    new = m.IntGauge("/a/b", "", registry=registry)
    old.unregister()
    assert registry.descriptors() == {"/a/b": new.descriptor}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "pair",
    [
        [(m.Counter, "/a/b"), (m.Counter, "/a_b")],
        [(m.IntGauge, "/request"), (m.Counter, "/request_total")],
        [(sampler, "/size"), (m.IntGauge, "/size_count")],
        [(m.StringGauge, "/build"), (m.IntGauge, "/build_info")],
        [(m.Counter, "/Hits"), (m.Counter, "/hits")],
    ],
)
def test_names_that_would_clash_in_an_export_are_refused_naming_both(registry, pair, order):
    (first_kind, first), (second_kind, second) = pair[::order]
    first_kind(first, "", registry=registry)
    with pytest.raises(m.DuplicateMetricError, match=f"{second} clashes with {first}:"):
        second_kind(second, "", registry=registry)
    assert list(registry.descriptors()) == [first]


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "message"),
    [
        (sampler, ("/a", "", "le"), {}, "label 'le' clashes with .* a sampler's buckets"),
        (m.PercentileSampler, ("/a", "", "quantile"), {}, "label 'quantile' clashes"),
        (m.StringGauge, ("/a", "", "value"), {}, "label 'value' clashes"),
        (m.Counter, ("/a", "", "job"), {}, "identifies a target"),
        (m.Counter, ("/a", "", "x.y", "x_y"), {}, "label 'x_y' clashes with label 'x.y'"),
        (m.Counter, ("/a", "", "otel.scope.name"), {}, "otel_scope_"),
        (m.Counter, ("/a", "", "_x"), {}, "invalid label name '_x'"),
        (m.Counter, ("/a", "", ["x"]), {}, "a label name of /a must be a str, not list"),
        (m.Counter, ("/a", "", *(f"x{i}" for i in range(33))), {}, "33 labels; the limit is 32"),
        (m.Counter, ("/a b", ""), {}, "invalid metric name"),
        (m.Counter, ("a" * 201, ""), {}, "201 characters; the limit is 200"),
        (m.Counter, ("/a", "\ud800"), {}, "description of /a is not valid UTF-8"),
        (m.IntGauge, ("/target_info", ""), {}, "clashes with target_info"),
        (m.DoubleGauge, ("/a", ""), {"unit": "1"}, "a ratio has no unit"),
        (m.DoubleGauge, ("/a", ""), {"unit": "per second"}, "invalid unit"),
        (m.StringGauge, ("/a", ""), {"unit": "s"}, "a string gauge has no unit"),
        (m.Counter, ("/a", ""), {"max_cells": 0}, "max_cells must be a positive int"),
        (m.Counter, ("/a", ""), {"labelnames": ["x"]}, "unexpected keyword 'labelnames'"),
        (m.Counter, ("/a", ""), {"registry": prometheus_client.REGISTRY}, "must be a CollectionRegistry"),
        (m.Sampler, ("/a", [1, 2], ""), {}, "ExplicitBuckets, not list"),
        (m.CallbackGauge, ("/a", ""), {"value_type": list}, "value_type must be int, float, bool or str"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(registry, kind, arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(*arguments, **{"registry": registry, **options})
    assert registry.descriptors() == {}


@pytest.mark.parametrize(
    ("kind", "name", "unit", "prometheus", "otlp"),
    [
        (sampler, "/app/latency", "s", "app_latency_seconds", "app.latency"),
        (m.Counter, "/app/sent", "By", "app_sent_bytes_total", "app.sent"),
        (m.Counter, "/app/hits_total", "{hit}", "app_hits_total", "app.hits_total"),
        (m.DoubleGauge, "/app/rate", "By/s", "app_rate_bytes_per_second", "app.rate"),
        (m.DoubleGauge, "app/up_seconds", "s", "app_up_seconds", "app.up_seconds"),
        (m.StringGauge, "/app/build", "", "app_build_info", "app.build_info"),
    ],
)
def test_exported_names(registry, kind, name, unit, prometheus, otlp):
    descriptor = kind(name, "", unit=unit, registry=registry).descriptor
    assert (naming.prometheus_name(descriptor), naming.otlp_name(descriptor)) == (prometheus, otlp)


def test_built_in_metrics_follow_the_naming_rules():
    for name, descriptor in m.catalogue.descriptors().items():
        assert name.startswith("/tapewatch/")
        assert not any(map(keyword.iskeyword, descriptor.label_names)), name
        if name.endswith("duration"):
            assert (descriptor.kind_name, descriptor.unit) == ("sampler", "s")
