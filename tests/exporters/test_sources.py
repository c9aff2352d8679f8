"""Every route takes any source of metrics, and carries a double counter."""

import dataclasses

import pytest

from support.prometheus import fetch, promtool_check_metrics
from tapewatch import exporters, monitoring
from tapewatch.monitoring.testing import Metrics


class AsRank3:
    def __init__(self, inner):
        self.inner, self.registry = inner, monitoring.CollectionRegistry()

    def descriptors(self):
        return {
            name: dataclasses.replace(each, label_names=(*each.label_names, "rank"))
            for name, each in self.inner.descriptors().items()
        }

    def collect_metrics(self, *, names=None):
        points = self.inner.collect_metrics(names=names).point_set_map
        for point in (point for each in points.values() for point in each.points):
            point.labels = {**point.labels, "rank": "3"}
        return monitoring.CollectedMetrics({name: self.descriptors()[name] for name in points}, points)


@pytest.fixture
def busy(registry):
    return monitoring.DoubleCounter("/app/busy", "Time at work.", unit="s", registry=registry).get_cell()


def test_a_scrape_and_a_file_carry_the_sources_labels_and_health_has_a_home(registry, busy, tmp_path):
    source = AsRank3(registry)
    health = Metrics(source.registry)
    with exporters.serve_prometheus(0, registry=source) as server:
        scraped = Metrics(server.url)
        busy.increase_by(0.25)
        scraped.assert_delta("app_busy_seconds_total", 0.25, rank="3")
        promtool_check_metrics(fetch(server.url))
    exporters.write_textfile(tmp_path / "job.prom", registry=source).close()
    assert '\napp_busy_seconds_total{rank="3"} 0.25\n' in (tmp_path / "job.prom").read_text()
    health.assert_delta("/tapewatch/export/attempts", 1, exporter="textfile")
    assert list(registry.descriptors()) == ["/app/busy"]


@pytest.mark.parametrize(("temporality", "values"), [("cumulative", [0.25, 0.75]), ("delta", [0.25, 0.5])])
def test_otlp_carries_them_as_a_sum_of_doubles(receiver, registry, busy, temporality, values):
    with exporters.push_otlp(
        receiver.url,
        protocol=receiver.protocol,
        temporality=temporality,
        registry=AsRank3(registry),
        interval=600,
    ) as pusher:
        busy.increase_by(0.25)
        assert pusher.flush()
        busy.increase_by(0.5)
    assert [point.as_double for point in receiver.points("app.busy", rank="3")] == values
