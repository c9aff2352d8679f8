"""OTLP receivers on loopback: rotel, and two of our own that check what they get and can be made to misbehave."""

import gzip
import math
import os
import socket
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from .programs import Program


def attributes_of(message):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}


def metrics_of(request):
    return [
        metric
        for each in request.resource_metrics
        for scope in each.scope_metrics
        for metric in scope.metrics
    ]


def data_of(metric):
    return getattr(metric, metric.WhichOneof("data"))


def number_of(point):
    """A number point's value, or a histogram point's count."""
    return point.count if hasattr(point, "count") else getattr(point, point.WhichOneof("value"))


def check_invariants(request):
    """What the OTLP specification demands of a request. Receivers such as rotel check next to none of it."""
    metrics = metrics_of(request)
    assert len({metric.name.lower() for metric in metrics}) == len(metrics), "a name comes twice"
    for metric in metrics:
        kind, data = metric.WhichOneof("data"), data_of(metric)
        identities = {frozenset(attributes_of(point).items()) for point in data.data_points}
        assert len(identities) == len(data.data_points) > 0, f"{metric.name} repeats a series, or has none"
        for point in data.data_points:
            assert point.time_unix_nano > 0
            if kind != "gauge":
                assert data.aggregation_temporality != 0
                assert 0 < point.start_time_unix_nano <= point.time_unix_nano
            if kind == "sum":
                assert data.is_monotonic
                assert number_of(point) >= 0
            elif kind == "histogram":
                _check_histogram(point)


def _check_histogram(point):
    assert len(point.bucket_counts) == len(point.explicit_bounds) + 1
    assert sum(point.bucket_counts) == point.count
    assert all(low < high for low, high in pairwise([-math.inf, *point.explicit_bounds, math.inf]))
    assert point.sum >= 0
    assert not (point.HasField("sum") and point.min < 0)
    bounds = [-math.inf, *point.explicit_bounds, math.inf]
    used = [index for index, count in enumerate(point.bucket_counts) if count]
    for extreme, end in (("min", 0), ("max", -1)):
        if point.HasField(extreme):
            assert bounds[used[end]] < getattr(point, extreme) <= bounds[used[end] + 1]


def partial_success(rejected, message="no such tenant"):
    reply = ExportMetricsServiceResponse()
    reply.partial_success.rejected_data_points, reply.partial_success.error_message = rejected, message
    return reply


class _Receiver:
    """`requests` holds what was accepted, and `seen` all that came.

    Each request is met by the first of `script`, which is then dropped, or else by `behaviour`.
    """

    def __init__(self):
        self.requests, self.seen, self.headers, self.script = [], [], [], []
        self.behaviour = None
        self.closing = threading.Event()

    def points(self, name, **labels):
        return [point for _, point in self._find(name, labels)]

    def total(self, name, **labels):
        """What a backend would hold: each series' deltas added up, or its latest value, summed over series."""
        totals = {}
        for data, point in self._find(name, labels):
            series = frozenset(attributes_of(point).items())
            adds = getattr(data, "aggregation_temporality", None) == AGGREGATION_TEMPORALITY_DELTA
            totals[series] = number_of(point) + (totals.get(series, 0) if adds else 0)
        return sum(totals.values())

    def resources(self):
        return [
            attributes_of(each.resource) for request in self.requests for each in request.resource_metrics
        ]

    def __exit__(self, *exc_info):
        self.closing.set()
        self._close()
        for request in self.seen:
            check_invariants(request)

    def _find(self, name, labels):
        metrics = (metric for request in list(self.requests) for metric in metrics_of(request))
        for data in (data_of(metric) for metric in metrics if metric.name == name):
            yield from ((data, p) for p in data.data_points if labels.items() <= attributes_of(p).items())

    def _meet(self, request, headers):
        self.headers.append({name.lower(): value for name, value in headers})
        self.seen.append(request)
        return self.script.pop(0) if self.script else self.behaviour


class HttpReceiver(_Receiver):
    """Holds its port from the start, but with `listening=False` refuses connections until `listen()`."""

    protocol = "http/protobuf"

    def __init__(self, listening=True, tls=None):
        super().__init__()
        self.paths = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _HttpHandler, bind_and_activate=False)
        self._server.receiver, self._server.handle_error = self, lambda *_: None
        self._server.server_bind()
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self._listens_at_once = listening

    def __enter__(self):
        if self._listens_at_once:
            self.listen()
        return self

    def listen(self):
        self._server.server_activate()
        self._thread.start()

    def _close(self):
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()


class _HttpHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        receiver.paths.append(self.path)
        # A Pushgateway's client uses PUT, and can be tried against the same faults.
        request = ExportMetricsServiceRequest.FromString(body if self.command == "POST" else b"")
        behaviour = receiver._meet(request, self.headers.items())
        if behaviour is None:
            receiver.requests.append(request)
        (behaviour or answer(200))(self)

    do_PUT = do_POST

    def log_message(self, *arguments):
        pass


def answer(status, body=b"", **headers):
    def behave(handler):
        handler.send_response(status)
        for name, value in {
            "Content_Type": "application/x-protobuf",
            "Content_Length": len(body),
            **headers,
        }.items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(body)

    return behave


def stay_silent(handler):
    handler.server.receiver.closing.wait()


def hang_up(handler):
    handler.connection.shutdown(socket.SHUT_RDWR)


def trickle(start):
    """Sends `start`, and then a byte so often that no timeout on a single read would fire, for ever."""

    def behave(handler):
        handler.wfile.write(start)
        while not handler.server.receiver.closing.wait(0.05):
            handler.wfile.write(b"x")

    return behave


class GrpcReceiver(_Receiver):
    """A behaviour is called with gRPC's context. It returns the response, or aborts."""

    protocol = "grpc"

    def __init__(self, credentials=None):
        import grpc
        from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc

        super().__init__()
        self._server = grpc.server(ThreadPoolExecutor(8))
        metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(self, self._server)
        if credentials is None:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        else:
            self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        self.url = f"{'https' if credentials else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        self._server.start()
        return self

    def Export(self, request, context):
        behaviour = self._meet(request, context.invocation_metadata())
        if behaviour is not None:
            return behaviour(context)
        self.requests.append(request)
        return ExportMetricsServiceResponse()

    def _close(self):
        self._server.stop(None).wait()


class Rotel(Program):
    """An independent receiver, at `endpoints[protocol]`. It decodes what it gets and passes it on to `sink`."""

    def __init__(self, directory, sink):
        super().__init__(directory)
        self._sink = sink

    def command(self):
        package = find_spec("rotel") or pytest.skip("rotel is not installed")
        # rotel does not say which port it bound, so it is given two that were free a moment ago.
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            self._ports = [one.getsockname()[1], other.getsockname()[1]]
        http, grpc = (f"127.0.0.1:{port}" for port in self._ports)
        self.endpoints = {"http/protobuf": f"http://{http}", "grpc": f"http://{grpc}"}
        return [
            Path(package.origin).with_name("rotel-agent"), "start",
            "--otlp-http-endpoint", http, "--otlp-grpc-endpoint", grpc, "--disable-batching",
            "--exporter", "otlp", "--otlp-exporter-protocol", "http", "--otlp-exporter-endpoint", self._sink.url,
        ]  # fmt: skip

    def environment(self):
        """It links to libpython, which may be where only Python itself looks."""
        return {**os.environ, "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}

    def wait_until_ready(self):
        self.wait_for_log("Starting Rotel")
