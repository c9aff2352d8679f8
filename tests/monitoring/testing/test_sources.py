"""The same assertions, on metrics that other libraries keep."""

import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from wsgiref.simple_server import WSGIRequestHandler, make_server

import prometheus_client as prometheus
import pytest
from opentelemetry.sdk import metrics as otel
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation

from tapewatch.monitoring.catalogue import LABEL_VALUES
from tapewatch.monitoring.testing import Metrics, UnknownNameError

LIMITS = [1, 2, 4]


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serving(application):
    with make_server("127.0.0.1", 0, application, handler_class=QuietHandler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/metrics"
        finally:
            server.shutdown()
            thread.join()


def page(text, status="200 OK"):
    def application(environ, start_response):
        start_response(status, [])
        return [text.encode()]

    return serving(application)


def with_prometheus():
    registry = prometheus.CollectorRegistry()
    hits = prometheus.Counter("app_hits", "", ["route"], registry=registry)
    size = prometheus.Histogram("app_size", "", buckets=LIMITS, registry=registry)
    level = prometheus.Gauge("app_level", "", registry=registry)
    return SimpleNamespace(
        source=registry, hit=lambda r: hits.labels(r).inc(), add=size.observe, set=level.set
    )


def with_otel(**options):
    reader = InMemoryMetricReader(**options)
    provider = otel.MeterProvider([reader], shutdown_on_exit=False)
    meter = provider.get_meter("app")
    hits = meter.create_counter("app.hits")
    return SimpleNamespace(
        source=reader,
        provider=provider,
        hit=lambda route: hits.add(1, {"route": route}),
        add=meter.create_histogram("app.size", explicit_bucket_boundaries_advisory=LIMITS).record,
        set=meter.create_gauge("app.level").set,
    )


@pytest.fixture(params=["prometheus", "url", "otel", "otel-delta"])
def app(request):
    deltas = dict.fromkeys([otel.Counter, otel.Histogram], AggregationTemporality.DELTA)
    if request.param.startswith("otel"):
        app = with_otel(preferred_temporality=deltas if request.param == "otel-delta" else None)
    else:
        app = with_prometheus()
    app.hit("a"), app.add(100), app.set(5)
    with ExitStack() as stack:
        if request.param == "url":
            app.source = stack.enter_context(serving(prometheus.make_wsgi_app(app.source)))
        yield app


def test_counters_and_gauges(app, metrics):
    watched, odd = metrics.watch(app.source), 'a "b"\\\n日本'
    app.hit("a"), app.hit(odd), app.hit(odd)
    watched.assert_delta("/app/hits", 3)
    watched.assert_delta("/app/hits", 2, route=odd)
    watched.assert_only_changed("/app/hits")
    assert (watched.total("/app/hits", route="a"), watched.value("/app/level")) == (2, 5)
    app.set(3)
    watched.assert_delta("/app/level", -2)
    with pytest.raises(AssertionError, match=r"app.level +no change +-2"):
        watched.assert_only_changed("/app/hits")


def test_samplers(app):
    watched = Metrics(app.source)
    for sample in (0.5, 2, 2, 3):
        app.add(sample)
        watched.delta("/app/size")
    watched.assert_samples("/app/size", count=4, sum=7.5)
    watched.assert_quantile("/app/size", 0.75, at_least=1, at_most=2)
    assert watched.samples("/app/size").buckets == {1: 1, 2: 2, 4: 1}


def test_typos(app):
    watched = Metrics(app.source)
    with pytest.raises(UnknownNameError, match=r"Did you mean 'app.hits"):
        watched.delta("app_hitz")
    with pytest.raises(UnknownNameError, match="Did you mean 'route'"):
        watched.delta("/app/hits", rout="a")
    with pytest.raises(UnknownNameError, match="no metric '/tapewatch/op/errors'"):
        watched.delta("/tapewatch/op/errors")


def test_a_prometheus_registry_knows_the_labels_of_an_untouched_metric():
    watched = Metrics(with_prometheus().source)
    assert watched.delta("app_hits_total", route="a") == watched.delta("app_hits", route="a") == 0
    with pytest.raises(UnknownNameError, match="Did you mean 'route'"):
        watched.delta("app_hits_total", rout="a")


def test_a_scrape_refuses_labels_that_it_cannot_check():
    with serving(prometheus.make_wsgi_app(with_prometheus().source)) as url:
        watched = Metrics(url)
        assert watched.delta("app_hits_total") == 0
        with pytest.raises(UnknownNameError, match="cannot be told from a typo"):
            watched.delta("app_hits_total", route="a")


def test_a_summary_has_a_count_and_a_sum_and_a_cleared_counter_restarts():
    registry = prometheus.CollectorRegistry()
    summary = prometheus.Summary("size", "", registry=registry)
    counter = prometheus.Counter("hits", "", registry=registry)
    counter.inc(5)
    watched = Metrics(registry)
    summary.observe(2), counter.reset(), counter.inc(7)
    watched.assert_samples("size", count=1, sum=2)
    watched.assert_delta("hits", 7)
    with pytest.raises(ValueError, match="needs fixed buckets"):
        watched.assert_quantile("size", 0.5, at_most=2)


def test_a_scraped_tapewatch_process_answers_to_built_in_names():
    text = """\
# TYPE tapewatch_tensor_live_bytes gauge
tapewatch_tensor_live_bytes{device="CPU:0"} 64
untyped{a="1"} 1
untyped{a="2"} 2
"""
    with page(text) as url, Metrics(url) as watched:
        pass
    assert (watched.value("/tapewatch/tensor/live", device="CPU:0"), watched.value("untyped")) == (64, 3)
    assert watched.delta("/tapewatch/op/errors", code="INTERNAL") == 0
    with pytest.raises(UnknownNameError, match="Did you mean 'INTERNAL'"):
        watched.delta("tapewatch_op_errors_total", code="INTERNL")


def test_without_the_runtime_an_op_is_checked_against_those_that_ran(monkeypatch):
    monkeypatch.setitem(LABEL_VALUES, "op", set())
    text = """\
# TYPE tapewatch_op_executions_total counter
tapewatch_op_executions_total{device="CPU:0",op="MatMul"} 3
"""
    with page(text) as url, Metrics(url) as watched:
        pass
    assert (
        watched.delta("/tapewatch/op/errors", op="MatMul")
        == watched.delta("/tapewatch/op/errors", op="Mul")
        == 0
    )
    with pytest.raises(UnknownNameError, match="Did you mean 'MatMul'"):
        watched.delta("/tapewatch/op/errors", op="Matmul")


def test_otel_adds_up_meters_and_takes_attributes_of_any_type():
    app = with_otel(preferred_aggregation={otel.Histogram: ExponentialBucketHistogramAggregation()})
    watched = Metrics(app.source)
    app.hit(404), app.add(2)
    app.provider.get_meter("other").create_counter("app.hits").add(2, {"route": 404})
    watched.assert_delta("app.hits", 3, route=404)
    watched.assert_samples("app.size", count=1, sum=2)


def test_a_bad_source_is_refused_with_its_cause():
    with pytest.raises(TypeError, match="not from dict"):
        Metrics({})
    with pytest.raises(ValueError, match="expected a URL"):
        Metrics("/app/hits")
    with page("", "503 Busy") as url, pytest.raises(ConnectionError, match=f"cannot scrape {url}: .*503"):
        Metrics(url)
    with (
        page("<html>Not found here</html>") as url,
        pytest.raises(ValueError, match="Prometheus text format"),
    ):
        Metrics(url)


def test_a_scrape_of_tapewatch_takes_its_patterns_and_sums_no_quantiles(registry):
    from tapewatch import exporters, monitoring

    hits = monitoring.Counter("/app/hits", "", registry=registry)
    sizes = monitoring.PercentileSampler("/app/size", "", percentiles=[50, 90], registry=registry)
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        scraped = Metrics(server.url)
        scraped.assert_only_changed()
        hits.get_cell().increase_by(1)
        sizes.get_cell().add(7)
        scraped.assert_only_changed("/app/*")
        with pytest.raises(AssertionError, match="app_hits_total"):
            scraped.assert_only_changed("/app/s*")
        monitoring.Counter("/process/orders", "", registry=registry).get_cell().increase_by(1)
        with pytest.raises(AssertionError, match="process_orders_total"):
            scraped.assert_only_changed("/app/*")
        assert scraped.value("/app/size", quantile="0.5") == 7
        with pytest.raises(TypeError, match="give quantile"):
            scraped.delta("/app/size")
