"""Declaring a metric again, the warning about its names, and the catalogue's own declarations."""

import warnings
from itertools import pairwise

import pytest

from tapewatch import monitoring as m
from tapewatch.monitoring import catalogue


def test_an_edited_description_replaces_the_old_one_and_keeps_the_counts(registry):
    cell = m.Counter("/app/jobs", "Jbos.", registry=registry).get_cell()
    cell.increase_by(2)
    with pytest.raises(m.DuplicateMetricError, match="Pass replace=True"):
        m.Counter("/app/jobs", "Jobs.", registry=registry)
    for _ in range(2):
        assert m.Counter("/app/jobs", "Jobs.", registry=registry, replace=True).get_cell() is cell
    collected = registry.collect_metrics()
    assert collected.metric_descriptor_map["/app/jobs"].description == "Jobs."
    assert collected.point_set_map["/app/jobs"].points[0].value == 2


def test_any_other_edit_starts_the_metric_anew_and_frees_its_old_names(registry, watched):
    old = m.Counter("/app/jobs", "Jobs.", registry=registry)
    m.IntGauge("/app/jobs", "Jobs.", "queue", registry=registry, replace=True).get_cell("a").set(4)
    old.get_cell().increase_by(1)
    old.unregister()
    assert watched.value("/app/jobs") == 4
    m.IntGauge("/app/jobs_created", "No longer a name of the counter.", registry=registry)


def test_a_replacement_that_is_refused_leaves_the_old_metric(registry):
    old = m.IntGauge("/app/size", "", registry=registry)
    m.IntGauge("/app/size_bytes", "", registry=registry)
    with pytest.raises(m.DuplicateMetricError, match=r"unregister\('/app/size_bytes'\)"):
        m.IntGauge("/app/size", "", unit="By", registry=registry, replace=True)
    assert registry.descriptors()["/app/size"] == old.descriptor
    assert (registry.unregister("/app/size_bytes"), registry.unregister("/app/size_bytes")) == (True, False)
    m.IntGauge("/app/size", "", unit="By", registry=registry, replace=True)


@pytest.mark.parametrize(
    ("kind", "name", "labels", "unit", "scraped", "translated"),
    [
        (m.Counter, "/net/bytes_sent", (), "By", "net_bytes_sent_bytes_total", "net_bytes_sent_total"),
        (m.Counter, "/app/total_requests", (), "", "app_total_requests_total", "app_requests_total"),
        (m.DoubleCounter, "/total/time", (), "s", "total_time_seconds_total", "time_seconds_total"),
        (m.IntGauge, "/app/seconds_left", (), "s", "app_seconds_left_seconds", "app_seconds_left"),
        (m.IntGauge, "/a/per_second", (), "1/s", "a_per_second", "a_per_second_per_second"),
        (m.IntGauge, "/app/size", (), "kBy", "app_size_kilobytes", "app_size_kBy"),
        (m.IntGauge, "/app/size", ("disk (id)",), "", "label disk_id", "label disk__id_"),
    ],
)
def test_a_name_that_differs_by_route_is_warned_of(registry, kind, name, labels, unit, scraped, translated):
    with pytest.warns(
        UserWarning, match=f"with {scraped} when scraped, but with {translated} through"
    ) as seen:
        kind(name, "", *labels, unit=unit, registry=registry)
    assert [warning.filename for warning in seen] == [__file__]
    assert name in registry.descriptors()


def test_plain_names_and_the_built_in_ones_bring_no_warning(registry):
    with warnings.catch_warnings(action="error"):
        m.Counter("/net/sent_bytes_total", "", "dev.name", unit="By", registry=registry)
        m.IntGauge("/app/total_memory", "", unit="By", registry=registry)
        m.DoubleGauge("/app/speed", "", unit="By/s", registry=registry)
        m.StringGauge("/app/phase", "", registry=registry)
        catalogue.descriptors()


def test_the_limits_of_step_time_are_close_and_keep_the_released_ones(registry):
    limits = catalogue.TRAIN_STEP_DURATION.on(registry).descriptor.bucket_limits
    assert {float(f"{step}e{power}") for step in (1, 2.5, 5) for power in range(-5, 2)} < set(limits)
    span = limits[limits.index(0.001) : limits.index(100) + 1]
    assert max(high / low for low, high in pairwise(span)) <= 1.25


def test_steps_of_110_ms_prove_a_median_of_at_most_150(registry, watched):
    cell = catalogue.TRAIN_STEP_DURATION.on(registry).get_cell("m")
    for seconds in (3, *[0.11] * 20):
        cell.add(seconds)
    watched.assert_quantile("/tapewatch/train/step_duration", 0.5, at_most=0.15)


def test_a_label_can_have_other_values_on_another_metric():
    assert catalogue.possible_values(catalogue.NUMERICS_ORIGINS.name, "phase") == {"forward", "backward"}
    assert "data" in catalogue.possible_values("/tapewatch/train/phase_time", "phase")
