"""What push_otlp sends, over both protocols."""

import math
from itertools import pairwise

import pytest

from support.otlp import answer, metrics_of
from support.programs import eventually
from support.prometheus import fetch
from tapewatch import exporters, monitoring


@pytest.fixture
def push(receiver, registry):
    def start(**options):
        options = {"interval": math.inf, "registry": registry, "protocol": receiver.protocol, **options}
        return exporters.push_otlp(receiver.url, **options)

    return start


@pytest.fixture
def wait(registry):
    buckets = monitoring.ExplicitBuckets([1, 10])
    return monitoring.Sampler("/app/wait", buckets, "Wait.", unit="s", registry=registry).get_cell()


def optional(point):
    return tuple(getattr(point, name) if point.HasField(name) else None for name in ("sum", "min", "max"))


def test_a_sampler_arrives_as_the_histogram_it_is(push, receiver, wait):
    with push() as pusher:
        assert pusher.flush()
        for sample in (1, 0.5, 20):
            wait.add(sample)
        assert pusher.flush()
        wait.add(-2)
    empty, filled, negative = receiver.points("app.wait")
    assert (list(filled.explicit_bounds), list(filled.bucket_counts)) == ([1, 10], [2, 0, 1])
    assert list(map(optional, (empty, filled, negative))) == [
        (0, None, None),
        (21.5, 0.5, 20),
        (None, -2, 20),
    ]
    assert empty.start_time_unix_nano == filled.start_time_unix_nano == negative.start_time_unix_nano
    metric = next(metric for metric in metrics_of(receiver.requests[0]) if metric.name == "app.wait")
    assert (metric.unit, metric.description) == ("s", "Wait.")


def test_exports_come_at_intervals_and_are_measured(push, receiver, jobs, watched):
    with push(interval=0.02):
        jobs.increase_by(3)
        eventually(
            lambda: len(receiver.requests) >= 3 and receiver.total("app.jobs") == 3, lambda: receiver.requests
        )
    watched.assert_delta("/tapewatch/export/attempts", len(receiver.requests), exporter="otlp")
    watched.assert_samples("/tapewatch/export/duration", count=len(receiver.requests))
    watched.assert_delta("/tapewatch/export/failures", 0)
    assert watched.value("/tapewatch/export/last_success_timestamp", exporter="otlp") > 1e9
    assert receiver.points("tapewatch.export.failures", reason="connection")[0].as_int == 0


def test_a_closed_pusher_sends_nothing_more(push, receiver):
    pusher = push()
    pusher.close()
    pusher.close()
    assert not pusher.flush()
    assert len(receiver.seen) == 1


def test_deltas_adjoin_and_skip_what_did_not_move(push, receiver, jobs, wait):
    with push(temporality="delta") as pusher:
        for count, samples in [(2, [5]), (0, []), (3, [4, 6]), (1, [5, 5])]:
            jobs.increase_by(count)
            for sample in samples:
                wait.add(sample)
            assert pusher.flush()
    counts, histograms = receiver.points("app.jobs"), receiver.points("app.wait")
    assert [point.as_int for point in counts] == [2, 3, 1]
    assert [list(point.bucket_counts) for point in histograms] == [[0, 1, 0], [0, 2, 0], [0, 2, 0]]
    assert list(map(optional, histograms)) == [(5, 5, 5), (10, 4, 6), (10, None, None)]
    for points in (counts, histograms):
        assert all(
            later.start_time_unix_nano == earlier.time_unix_nano for earlier, later in pairwise(points)
        )


def test_a_series_that_began_anew_sends_its_whole_count(push, receiver, registry):
    counter = monitoring.Counter("/app/visits", "Visits.", "user", registry=registry)
    with push(temporality="delta") as pusher:
        counter.get_cell("ada").increase_by(5)
        assert pusher.flush()
        counter.remove_cell("ada")
        counter.get_cell("ada").increase_by(7)
    assert [point.as_int for point in receiver.points("app.visits")] == [5, 7]


def test_a_delta_has_no_sum_once_the_total_is_infinite(push, receiver, wait):
    with push(temporality="delta") as pusher:
        wait.add(1e308)
        wait.add(1e308)
        assert pusher.flush()
        wait.add(1)
    assert [optional(point)[0] for point in receiver.points("app.wait")] == [math.inf, None]


def test_an_export_larger_than_grpc_allows_is_split(push, receiver, registry):
    counter = monitoring.Counter("/app/wide", "Wide.", "text", registry=registry)
    for index in range(1500):
        counter.get_cell(f"{index:04000}").increase_by(1)
    with push(timeout=30):
        pass
    assert len(receiver.requests) > 1
    assert max(request.ByteSize() for request in receiver.requests) < 4 * 1024 * 1024
    assert len(receiver.points("app.wide")) == receiver.total("app.wide") == 1500


def test_a_point_that_cannot_fit_is_counted_and_the_rest_arrive(push, receiver, registry, watched):
    counter = monitoring.Counter("/app/wide", "Wide.", "text", registry=registry)
    for text in ("before", "x" * 4000, "after"):
        counter.get_cell(text).increase_by(1)
    with push(max_request_bytes=2000) as pusher:
        assert not pusher.flush()
        watched.assert_delta("/tapewatch/export/failures", 1, reason="too_large")
        watched.assert_delta("/tapewatch/export/rejected_points", 1)
    assert receiver.total("app.wide") == 2
    assert max(request.ByteSize() for request in receiver.requests) <= 2000


def test_only_the_refused_part_of_a_split_delta_is_carried_forward(http, registry):
    counter = monitoring.Counter("/app/wide", "Wide.", "text", registry=registry)
    for index in range(30):
        counter.get_cell(f"{index:0500}").increase_by(1)
    http.script = [None, answer(400)]
    with exporters.push_otlp(
        http.url, temporality="delta", max_request_bytes=4000, registry=registry
    ) as pusher:
        assert not pusher.flush()
        assert 15 < http.total("app.wide") < 30
    assert http.total("app.wide") == 30


def test_the_resource_is_the_one_in_target_info(push, receiver, registry):
    with (
        push(resource={"tapewatch.run.name": "first", "rank": 3}),
        exporters.serve_prometheus(0, registry=registry) as server,
    ):
        page = fetch(server.url)
    (resource,) = receiver.resources()
    assert resource.items() >= {"tapewatch.run.name": "first", "rank": 3, "service.name": "tapewatch"}.items()
    assert f'service_instance_id="{resource["service.instance.id"]}"' in page


def test_headers_and_gzip_reach_the_receiver(push, receiver, jobs, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "X-Tenant=a%20b,x-key=loses")
    jobs.increase_by(1)
    push(headers={"X-Key": "wins"}, compression="gzip").close()
    assert receiver.headers[0].items() >= {"x-tenant": "a b", "x-key": "wins"}.items()
    assert receiver.total("app.jobs") == 1
    if receiver.protocol != "grpc":  # gRPC hides the encoding from the handler.
        assert receiver.headers[0]["content-encoding"] == "gzip"


def test_a_proxy_in_the_environment_is_not_used_for_loopback(push, receiver, monkeypatch):
    with type(receiver)() as proxy:
        for variable in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(variable, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        push(timeout=2).close()
    assert (len(receiver.requests), proxy.seen) == (1, [])


def test_the_sdks_own_pipeline_carries_a_producers_metrics(http, registry, jobs, wait):
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    producer = exporters.OtlpProducer(registry)
    reader = PeriodicExportingMetricReader(
        OTLPMetricExporter(f"{http.url}/v1/metrics"), metric_producers=[producer]
    )
    provider = MeterProvider([reader])
    provider.get_meter("app").create_counter("app.own").add(4)
    jobs.increase_by(2)
    wait.add(-1)
    provider.shutdown()
    assert [http.total(name) for name in ("app.own", "app.jobs", "app.wait")] == [4, 2, 1]


def test_a_producer_follows_the_variables_that_the_sdk_does_not_apply_to_it(registry, jobs, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta")
    producer = exporters.OtlpProducer(registry)
    for count in (2, 3):
        jobs.increase_by(count)
        (scope,) = producer.produce()
        assert (scope.scope.name, scope.metrics[0].data.data_points[0].value) == ("tapewatch", count)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert exporters.OtlpProducer(registry).produce() == []
