"""The arguments of push_otlp, and the OTEL_* variables behind them."""

import math
import ssl
import sys
import threading

import grpc
import pytest

from support.otlp import GrpcReceiver, HttpReceiver, answer
from support.programs import eventually
from tapewatch import exporters
from tapewatch.exporters import ExporterError
from tapewatch.exporters.otlp import settings


@pytest.fixture
def set_variables(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name if name.startswith("OTEL") else f"OTEL_EXPORTER_OTLP_{name}", str(value))

    return set_all


@pytest.mark.parametrize(
    ("argument", "variables", "path"),
    [
        ("", {}, "/v1/metrics"),
        ("/otlp/", {}, "/otlp/v1/metrics"),
        ("/v1/metrics?key=1", {}, "/v1/metrics?key=1"),
        ("/wins", {"METRICS_ENDPOINT": "/loses"}, "/wins/v1/metrics"),
        (None, {"ENDPOINT": "/base"}, "/base/v1/metrics"),
        (None, {"ENDPOINT": "/base", "METRICS_ENDPOINT": "/exact"}, "/exact"),
    ],
)
def test_the_path_follows_the_specification(http, registry, set_variables, argument, variables, path):
    set_variables(**{name: http.url + suffix for name, suffix in variables.items()})
    exporters.push_otlp(None if argument is None else http.url + argument, registry=registry).close()
    assert http.paths == [path]
    assert http.headers[0]["content-type"] == "application/x-protobuf"


def test_the_variables_alone_set_up_a_push(rpc, registry, jobs, set_variables):
    set_variables(
        ENDPOINT=f"127.0.0.1:{rpc.port}",
        INSECURE="TRUE",
        PROTOCOL="http/protobuf",
        METRICS_PROTOCOL="grpc",
        METRICS_HEADERS="",
        HEADERS="x-tenant=a",
        METRICS_TEMPORALITY_PREFERENCE="lowmemory",
        OTEL_SERVICE_NAME="trainer",
    )
    with exporters.push_otlp(registry=registry) as pusher:
        jobs.increase_by(2)
        assert pusher.flush()
        jobs.increase_by(3)
    assert [point.as_int for point in rpc.points("app.jobs")] == [2, 3]
    assert (rpc.headers[0]["x-tenant"], rpc.resources()[0]["service.name"]) == ("a", "trainer")


def test_the_default_receivers_are_the_standard_ones():
    urls = [settings.receiver(None, protocol, None, None).url.geturl() for protocol in (None, "grpc")]
    assert urls == ["http://localhost:4318/v1/metrics", "http://localhost:4317"]


@pytest.mark.parametrize(
    ("variables", "interval", "timeout"),
    [
        ({}, 10, 10),
        ({"OTEL_METRIC_EXPORT_INTERVAL": 50, "OTEL_METRIC_EXPORT_TIMEOUT": 3000}, 0.05, 3),
        ({"TIMEOUT": 2500, "OTEL_METRIC_EXPORT_TIMEOUT": 3000}, 10, 2.5),
        ({"TIMEOUT": 2500, "METRICS_TIMEOUT": 4}, 10, 4),
        ({"TIMEOUT": 0, "OTEL_METRIC_EXPORT_TIMEOUT": 3000}, 10, math.inf),
        ({"OTEL_METRIC_EXPORT_TIMEOUT": 0}, 10, math.inf),
        ({"TIMEOUT": -1, "OTEL_METRIC_EXPORT_TIMEOUT": 3000, "OTEL_METRIC_EXPORT_INTERVAL": 0}, 10, 3),
        ({"TIMEOUT": 2**31 - 1}, 10, 1_000_000),
    ],
)
def test_times_come_from_the_variables(set_variables, variables, interval, timeout):
    set_variables(**variables)
    schedule = settings.schedule(None, None)
    assert (schedule.interval, schedule.timeout) == (interval, timeout)
    assert settings.schedule(7, 8) == type(schedule)(7, 8)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PROTOCOL", "http/json"),
        ("METRICS_PROTOCOL", "pigeon"),
        ("COMPRESSION", "zstd"),
        ("METRICS_TEMPORALITY_PREFERENCE", "deltas"),
        ("TIMEOUT", "nan"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "5s"),
    ],
)
def test_a_senseless_variable_is_reported_and_the_push_goes_on(
    http, registry, jobs, set_variables, caplog, variable, value
):
    set_variables(**{variable: value})
    jobs.increase_by(1)
    exporters.push_otlp(http.url, registry=registry).close()
    assert http.total("app.jobs") == 1
    (message,) = caplog.messages
    assert f"{variable} must be" in message
    assert repr(value) in message


def test_without_a_time_limit_exports_still_run_at_intervals_and_at_the_end(
    receiver, registry, jobs, set_variables
):
    set_variables(TIMEOUT=0)
    with exporters.push_otlp(receiver.url, protocol=receiver.protocol, interval=0.01, registry=registry):
        eventually(lambda: receiver.requests, lambda: "no request", 60)
        jobs.increase_by(1)
    assert receiver.total("app.jobs") == 1


@pytest.mark.parametrize("variables", [{"OTEL_SDK_DISABLED": "True"}, {"OTEL_METRICS_EXPORTER": " None"}])
def test_a_disabled_sdk_sends_nothing(http, registry, set_variables, variables):
    set_variables(**variables)
    threads = set(threading.enumerate())
    with exporters.push_otlp(http.url, registry=registry) as pusher:
        assert set(threading.enumerate()) <= threads
        assert not pusher.flush()
    assert (http.seen, registry.descriptors()) == ([], {})


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_mutual_tls_works_and_a_stranger_is_not_trusted(
    registry, watched, certificate, set_variables, protocol
):
    certfile, keyfile = certificate
    if protocol == "grpc":
        pem = certfile.read_bytes()
        receiver = GrpcReceiver(grpc.ssl_server_credentials([(keyfile.read_bytes(), pem)], pem, True))
    else:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certfile)
        tls.load_cert_chain(certfile, keyfile)
        tls.verify_mode = ssl.CERT_REQUIRED
        receiver = HttpReceiver(tls=tls)
    with receiver:
        set_variables(CLIENT_CERTIFICATE=certfile, CLIENT_KEY=keyfile)
        exporters.push_otlp(receiver.url, protocol=protocol, timeout=0.5, registry=registry).close()
        assert (receiver.seen, watched.delta("/tapewatch/export/failures")) == ([], 1)
        set_variables(CERTIFICATE=certfile)
        with exporters.push_otlp(receiver.url, protocol=protocol, registry=registry) as pusher:
            assert pusher.flush()


def test_a_second_pusher_of_the_same_deltas_is_warned_of(http, registry, caplog):
    def push(temporality):
        return exporters.push_otlp(http.url, temporality=temporality, registry=registry)

    with push("cumulative"), push("cumulative"), push("delta"):
        assert not caplog.messages
        push("delta").close()
    assert "each delta will count twice" in caplog.text


def test_a_password_in_the_url_is_sent_but_not_logged(http, registry, caplog):
    http.behaviour = answer(401)
    exporters.push_otlp(http.url.replace("//", "//ada:s3cret@") + "?key=s3cret", registry=registry).close()
    assert http.headers[0]["authorization"] == "Basic YWRhOnMzY3JldA=="
    assert f"Pushing to {http.url}/v1/metrics failed: HTTP 401" in caplog.text
    assert "s3cret" not in caplog.text


def test_grpc_without_its_extra_names_the_extra(http, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.delitem(sys.modules, "tapewatch.exporters.otlp.over_grpc", raising=False)
    with pytest.raises(ExporterError, match=r"tapewatch\[grpc\]"):
        exporters.push_otlp(http.url, protocol="grpc")


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ({"endpoint": "{host}"}, {}, "must be an http or https URL such as"),
        ({"endpoint": ""}, {}, "must be an http or https URL"),
        ({"endpoint": "ftp://ada:s3cret@{host}"}, {}, "got 'ftp://…127.0.0.1"),
        ({"endpoint": "http://127.0.0.1:port"}, {}, "must be an http or https URL"),
        ({"endpoint": "http://{host}/v1/metrics", "protocol": "grpc"}, {}, "cannot have a path"),
        ({"protocol": "http/json"}, {}, "protocol must be one of http/protobuf, grpc"),
        ({"temporality": "deltas"}, {}, "temporality must be one of cumulative, delta"),
        ({"compression": "zstd"}, {}, "compression must be one of none, gzip"),
        ({"interval": 0}, {}, "interval must be above 0"),
        ({"timeout": float("inf")}, {}, "timeout must be above 0 and at most"),
        ({"max_request_bytes": 10}, {}, "max_request_bytes must be"),
        ({"headers": {"key": "s3cret\n"}}, {}, "header 'key' must be a str of printable ASCII"),
        ({}, {"HEADERS": "Bearer s3cret"}, "OTEL_EXPORTER_OTLP_HEADERS must hold key=value pairs"),
        ({"endpoint": "https://{host}"}, {"CERTIFICATE": "absent.pem"}, r"\(absent.pem\): No such file"),
        ({"endpoint": "https://{host}"}, {"CLIENT_KEY": "key.pem"}, "CLIENT_KEY needs"),
    ],
)
def test_a_bad_setting_is_explained_without_its_secret(http, set_variables, options, variables, message):
    set_variables(**variables)
    endpoint = options.get("endpoint", http.url).format(host=http.url.removeprefix("http://"))
    with pytest.raises(ExporterError, match=message) as raised:
        exporters.push_otlp(**{**options, "endpoint": endpoint})
    assert "s3cret" not in str(raised.value)
