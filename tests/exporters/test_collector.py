"""PrometheusCollector in an application's own registry."""

from wsgiref.util import setup_testing_defaults

import prometheus_client
import pytest

from tapewatch import exporters, monitoring


def scrape(theirs, query=""):
    environ = {"QUERY_STRING": query}
    setup_testing_defaults(environ)
    return b"".join(prometheus_client.make_wsgi_app(theirs)(environ, lambda *_: None)).decode()


def test_a_wsgi_app_serves_both_kinds_of_metric(registry, jobs):
    theirs = prometheus_client.CollectorRegistry()
    prometheus_client.Gauge("their_gauge", "Theirs.", registry=theirs).set(4)
    theirs.register(exporters.PrometheusCollector(registry))
    jobs.increase_by(2)
    monitoring.BoolGauge("/app/late", "Late.", registry=registry).get_cell().set(True)
    assert {"their_gauge 4.0", "app_jobs_total 2.0", "app_late 1.0"} <= set(scrape(theirs).splitlines())
    assert scrape(theirs, "name[]=app_jobs_total").splitlines()[2:] == ["app_jobs_total 2.0"]


def test_a_clash_is_refused_at_registration(registry, jobs):
    theirs = prometheus_client.CollectorRegistry()
    prometheus_client.Counter("app_jobs", "Theirs.", registry=theirs)
    with pytest.raises(ValueError, match="app_jobs_total"):
        theirs.register(exporters.PrometheusCollector(registry))


def test_without_announced_names_a_filter_finds_late_metrics(registry, jobs):
    theirs = prometheus_client.CollectorRegistry(support_collectors_without_names=True)
    theirs.register(exporters.PrometheusCollector(registry, announce_names=False))
    monitoring.IntGauge("/app/late", "Late.", registry=registry).get_cell().set(3)
    assert scrape(theirs, "name[]=app_late").splitlines()[2:] == ["app_late 3.0"]
