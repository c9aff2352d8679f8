"""The endpoint that Prometheus scrapes: its routes, formats, access control and errors."""

import gzip
import socket
import ssl
from http.client import HTTPConnection, HTTPSConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.prometheus import fetch, promtool_check_metrics
from tapewatch import exporters, monitoring
from tapewatch.exporters import ExporterError

PROMETHEUS_ACCEPTS = (
    "application/openmetrics-text;version=1.0.0,application/openmetrics-text;version=0.0.1;q=0.75,"
    "text/plain;version=0.0.4;q=0.5,*/*;q=0.1"
)


@pytest.fixture
def server(registry):
    with exporters.serve_prometheus(0, registry=registry) as running:
        yield running


def get(server, path="/metrics", method="GET", tls=None, **headers):
    address = ("127.0.0.1", server.port, 30)
    connection = HTTPSConnection(*address[:2], timeout=30, context=tls) if tls else HTTPConnection(*address)
    try:
        connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


def samples(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def test_every_scrape_reads_the_cells_anew(server, jobs):
    for count in range(1, 4):
        jobs.increase_by(1)
        assert f"\napp_jobs_total {count}.0\n" in fetch(server.url)


def test_the_page_of_a_training_run_passes_promtool():
    import tapewatch.runtime as tw

    with monitoring.TrainingMonitor() as monitor, monitor.step(examples=1):
        monitor.record_loss(float(tw.reduce_sum(tw.constant([1.0, 2.0]))))
    with exporters.serve_prometheus(0) as server:
        lines = fetch(server.url).splitlines(keepends=True)
    # Other tests leave metrics of their own in the default registry.
    page = "".join(
        line for line in lines if line.split(" ", 2)[2 * line.startswith("#")].startswith("tapewatch_")
    )
    assert 'tapewatch_op_duration_seconds_bucket{device="CPU:0",le="+Inf",op="Sum"}' in page
    promtool_check_metrics(page)


@pytest.mark.parametrize(
    ("accept", "openmetrics"),
    [
        ("", False),
        (PROMETHEUS_ACCEPTS, True),
        ("application/openmetrics-text", True),
        ("application/openmetrics-text; version=1.0.0; escaping=dots", True),
        ("application/openmetrics-text;version=1.0.0;q=0.2, text/plain;q=0.9", False),
        ("application/openmetrics-text;q=0", False),
        ("application/openmetrics-text;q=high", False),
        ("application/openmetrics-text;version=2.0.0", False),
        ("application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily", False),
    ],
)
def test_the_format_follows_the_accept_header(server, jobs, accept, openmetrics):
    response, body = get(server, Accept=accept)
    expected = "application/openmetrics-text; version=1.0.0" if openmetrics else "text/plain; version=0.0.4"
    assert response.headers["Content-Type"].startswith(expected)
    assert body.endswith(b"# EOF\n") == (b"\napp_jobs_created " in body) == openmetrics
    assert b"\napp_jobs_total 0.0\n" in body


def test_gzip_is_used_only_when_accepted(server, jobs):
    response, body = get(server, Accept_Encoding="br, gzip")
    assert response.headers["Content-Encoding"] == "gzip"
    assert b"app_jobs_total" in gzip.decompress(body)
    assert b"app_jobs_total" in get(server, Accept_Encoding="gzip;q=0")[1]


def test_a_name_filter_finds_late_metrics_and_collects_no_others(server, registry, jobs):
    calls = []
    monitoring.CallbackGauge("/app/depth", "Depth.", registry=registry).get_cell().set(
        lambda: calls.append(1)
    )
    buckets = monitoring.ExplicitBuckets([1])
    monitoring.Sampler("/app/wait", buckets, "Wait.", unit="s", registry=registry).get_cell().add(2)
    wanted = ["target_info", "app_jobs_total", "app_wait_seconds_count"]
    page = fetch(f"{server.url}?name[]=no_such&" + "&".join(f"name%5B%5D={name}" for name in wanted))
    assert [sample.name for sample in samples(page)] == wanted
    assert calls == []


def test_target_info_holds_the_resource(registry, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b, zone=north,service.name=loses")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "trainer")
    resource = {"zone": "south", "a_b": 2, "a.b": True, "9lives": 0.5, "service.instance.id": "rank-3"}
    with exporters.serve_prometheus(0, registry=registry, resource=resource) as server:
        (target,) = samples(fetch(f"{server.url}?name[]=target_info"))
    assert target.labels == {
        "service_name": "trainer",
        "service_instance_id": "rank-3",
        "team": "a b",
        "zone": "south",
        "a_b": "true;2",
        "key_9lives": "0.5",
    }


def test_a_malformed_resource_variable_is_reported_and_ignored(registry, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a,oops")
    with exporters.serve_prometheus(0, registry=registry) as server:
        assert "team=" not in fetch(server.url)
    assert "OTEL_RESOURCE_ATTRIBUTES must hold key=value pairs" in caplog.text


def test_process_metrics_give_way_to_the_applications_own(server, registry):
    monitoring.IntGauge("/process/open_fds", "Mine.", registry=registry).get_cell().set(-7)
    page = samples(fetch(server.url))
    assert [sample.value for sample in page if sample.name == "process_open_fds"] == [-7]
    assert [sample.value > 0 for sample in page if sample.name == "process_resident_memory_bytes"] == [True]


def test_other_routes_and_methods_are_not_scrapes(server, watched):
    assert get(server, "/healthz")[1] == b"ok\n"
    assert get(server, "/")[0].status == 404
    assert get(server, method="POST")[0].status == 501
    watched.assert_delta("/tapewatch/export/attempts", 0, exporter="prometheus")
    response, body = get(server, method="HEAD")
    assert (response.status, body) == (200, b"")


def test_scrapes_are_measured_and_failures_start_at_zero(server, watched):
    page = fetch(server.url)
    assert 'tapewatch_export_failures_total{exporter="prometheus",reason="timeout"} 0.0' in page
    assert "\ntapewatch_export_last_success_timestamp_seconds" not in page
    watched.wait_for(lambda: watched.value("/tapewatch/export/last_success_timestamp") > 1e9)
    watched.assert_delta("/tapewatch/export/attempts", 1, exporter="prometheus")
    watched.assert_samples("/tapewatch/export/duration", count=1)


def test_a_failed_collection_is_a_counted_500(server, registry, watched, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "collect_metrics", lambda **_: 1 / 0)
        assert get(server)[0].status == 500
    watched.wait_for(lambda: watched.delta("/tapewatch/export/failures", reason="internal") == 1)
    assert get(server)[0].status == 200


def test_the_token_guards_the_metrics_and_is_never_logged(registry, watched, monkeypatch, caplog, capfd):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("TAPEWATCH_METRICS_TOKEN", "s3cret\n")
    with exporters.serve_prometheus(0, registry=registry) as server:
        wrong = ["", "Bearer", "Bearer s3cre", "Bearer s3crets", "Basic s3cret", "Bearer é"]
        assert [get(server, Authorization=offer)[0].status for offer in wrong] == [401] * 6
        watched.wait_for(lambda: watched.delta("/tapewatch/export/failures", reason="unauthorized") == 6)
        assert get(server, Authorization="bearer s3cret")[0].status == 200
        assert get(server, "/healthz")[0].status == 200
        watched.wait_for(lambda: "works again" in caplog.text)
        assert get(server)[0].status == 401
        watched.wait_for(lambda: watched.delta("/tapewatch/export/failures") == 7)
    assert caplog.text.count("no token, or a wrong one") == 1
    assert "s3cre" not in caplog.text + capfd.readouterr().err


def test_tls_is_served_while_another_client_never_shakes_hands(registry, jobs, certificate):
    certfile, keyfile = certificate
    with (
        exporters.serve_prometheus(
            0, registry=registry, certfile=certfile, keyfile=keyfile, timeout=60
        ) as server,
        socket.create_connection(("127.0.0.1", server.port)),
    ):
        assert server.url.startswith("https://")
        assert b"app_jobs_total" in get(server, tls=ssl.create_default_context(cafile=certfile))[1]
        with pytest.raises(ConnectionError):
            get(server)


def test_ipv6_is_served(registry, jobs):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        with pytest.raises(ExporterError, match=r"cannot serve metrics on \[::1\]:0"):
            exporters.serve_prometheus(0, "::1", registry=registry)
        return
    with exporters.serve_prometheus(0, "::1", registry=registry) as server:
        assert server.url == f"http://[::1]:{server.port}/metrics"
        assert "app_jobs_total" in fetch(server.url)


def test_a_port_is_busy_until_its_server_is_closed(server, registry):
    with pytest.raises(ExporterError, match=f"127.0.0.1:{server.port}: the port is in use"):
        exporters.serve_prometheus(server.port, registry=registry)
    fetch(server.url)
    server.close()
    server.close()
    with exporters.serve_prometheus(server.port, registry=registry) as again:
        assert again.url == server.url


def test_a_call_that_is_run_again_can_take_over_its_own_port_but_no_other(server, registry, jobs):
    with pytest.raises(ExporterError, match="Pass replace=True"):
        exporters.serve_prometheus(server.port, registry=registry)
    with pytest.raises(ExporterError, match="token must be"):
        exporters.serve_prometheus(server.port, registry=registry, token="", replace=True)
    assert not server.closed
    with exporters.serve_prometheus(server.port, registry=registry, replace=True) as again:
        assert (server.closed, again.url) == (True, server.url)
        assert "app_jobs_total" in fetch(again.url)
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(ExporterError, match="Choose another"),
    ):
        exporters.serve_prometheus(other.getsockname()[1], registry=registry, replace=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"port": 70000}, "port must be a whole number from 0 to 65535"),
        ({"port": "9464"}, "port must be"),
        ({"host": ""}, "host must be"),
        ({"host": "two..dots"}, "cannot serve metrics on two..dots:0"),
        ({"token": ""}, "token must be"),
        ({"token": "two words"}, "^token must be printable ASCII without spaces, and not empty$"),
        ({"keyfile": "key.pem"}, "keyfile needs a certfile"),
        ({"certfile": "absent.pem"}, "absent.pem: No such file"),
        ({"certfile": __file__}, "expected a PEM certificate"),
        ({"timeout": float("nan")}, "timeout must be above 0"),
        ({"max_connections": 0}, "max_connections must be"),
        ({"registry": {}}, "registry must be a tapewatch CollectionRegistry"),
        ({"resource": {"run": None}}, "attribute 'run' must be a str"),
        ({"resource": {"run": "\udcff"}}, "not valid UTF-8"),
    ],
)
def test_a_bad_argument_is_explained(options, message):
    with pytest.raises(ExporterError, match=message):
        exporters.serve_prometheus(**{"port": 0, **options})
