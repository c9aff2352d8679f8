"""Receivers that refuse, stall or pretend: the failure is counted, and totals are whole afterwards."""

import logging
import random
import socket
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from support.otlp import HttpReceiver, answer, hang_up, partial_success, stay_silent, trickle
from support.programs import eventually
from tapewatch import exporters, monitoring

FAILURES, UNCONFIRMED = "/tapewatch/export/failures", "/tapewatch/export/unconfirmed"
SHORT = 0.6


def abort(code, retry_delay=None):
    def behave(context):
        if retry_delay is not None:
            info, status = error_details_pb2.RetryInfo(), status_pb2.Status()
            info.retry_delay.FromSeconds(retry_delay)
            status.details.add().Pack(info)
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        context.abort(grpc.StatusCode[code], "on purpose")

    return behave


def outwait(context):
    ended = threading.Event()
    context.add_callback(ended.set)
    ended.wait(30)
    context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "")


# The receiver, what it does, the reason counted, whether it is asked again, and whether the data may have arrived.
FAULTS = {
    "400": ("http", answer(400), "rejected", False, False),
    "403": ("http", answer(403), "unauthorized", False, False),
    "413": ("http", answer(413), "too_large", False, False),
    "429": ("http", answer(429), "throttled", True, False),
    "500": ("http", answer(500), "unavailable", False, False),
    "503": ("http", answer(503, Retry_After="soon"), "unavailable", True, False),
    "504": ("http", answer(504), "unavailable", True, True),
    "302": ("http", answer(302, Location="/elsewhere"), "redirect", False, False),
    "307": ("http", answer(307, Location="/elsewhere"), "redirect", False, False),
    "silent": ("http", stay_silent, "timeout", False, True),
    "trickling headers": ("http", trickle(b"HTTP/1.1 200 OK\r\nServer: "), "timeout", False, True),
    "trickling body": ("http", trickle(b"HTTP/1.1 200 OK\r\n\r\n"), "timeout", False, True),
    "hanging up": ("http", hang_up, "connection", True, True),
    "short body": ("http", answer(200, Content_Length=9), "connection", True, True),
    "not HTTP": ("http", trickle(b"SSH-2.0\r\n"), "bad_reply", False, True),
    "garbage": ("http", answer(200, b"\xff\xff"), "bad_reply", False, True),
    "a web page": ("http", answer(200, b"hi", Content_Type="text/html"), "bad_reply", False, True),
    "huge reply": ("http", answer(200, b"hi" * 2**21 + b"hi"), "bad_reply", False, True),
    "INVALID_ARGUMENT": ("rpc", abort("INVALID_ARGUMENT"), "rejected", False, False),
    "UNAUTHENTICATED": ("rpc", abort("UNAUTHENTICATED"), "unauthorized", False, False),
    "UNAVAILABLE": ("rpc", abort("UNAVAILABLE"), "unavailable", True, False),
    "RESOURCE_EXHAUSTED": ("rpc", abort("RESOURCE_EXHAUSTED"), "too_large", False, False),
    "RetryInfo": ("rpc", abort("RESOURCE_EXHAUSTED", retry_delay=0), "throttled", True, False),
    "silent gRPC": ("rpc", outwait, "timeout", False, True),
}


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_counted_and_nothing_is_added_twice(request, registry, jobs, watched, fault, temporality):
    kind, behaviour, reason, retried, unconfirmed = FAULTS[fault]
    receiver = request.getfixturevalue(kind)
    retried &= not (unconfirmed and temporality == "delta")
    receiver.script = [behaviour]
    with exporters.push_otlp(
        receiver.url, protocol=receiver.protocol, temporality=temporality, registry=registry
    ) as pusher:
        jobs.increase_by(1)
        assert pusher.flush(SHORT if reason == "timeout" else 10) == retried
        assert len(receiver.seen) == 1 + retried
        watched.wait_for(lambda: watched.samples("/tapewatch/export/duration").num == 1)
        assert (
            watched.delta(FAILURES)
            == watched.delta(FAILURES, exporter="otlp", reason=reason)
            == (not retried)
        )
        watched.assert_delta(UNCONFIRMED, int(unconfirmed and not retried))
        jobs.increase_by(10)
        assert pusher.flush()
    assert receiver.total("app.jobs") == (10 if unconfirmed and temporality == "delta" else 11)


@pytest.mark.parametrize("fault", ["429", "503", "hanging up", "UNAVAILABLE", "RetryInfo"])
def test_retries_end_at_the_deadline(request, registry, jobs, watched, fault):
    kind, behaviour, reason, *_ = FAULTS[fault]
    receiver = request.getfixturevalue(kind)
    receiver.behaviour = behaviour
    jobs.increase_by(1)
    with exporters.push_otlp(receiver.url, protocol=receiver.protocol, registry=registry) as pusher:
        assert not pusher.flush(SHORT)
        watched.wait_for(lambda: watched.delta(FAILURES) == 1)
        assert watched.delta(FAILURES, reason=reason) + watched.delta(FAILURES, reason="timeout") == 1
        assert len(receiver.seen) <= 3
        receiver.behaviour = None
    assert receiver.total("app.jobs") == 1


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_totals_are_whole_after_connections_were_refused(registry, jobs, watched, temporality):
    with (
        HttpReceiver(listening=False) as receiver,
        exporters.push_otlp(receiver.url, temporality=temporality, registry=registry) as pusher,
    ):
        jobs.increase_by(1)
        assert not pusher.flush(SHORT)
        watched.wait_for(lambda: watched.delta(FAILURES, reason="connection") == 1)
        receiver.listen()
        jobs.increase_by(10)
    assert (receiver.total("app.jobs"), watched.delta(UNCONFIRMED)) == (11, 0)


@contextmanager
def relay(port):
    """A port that refuses connections until it listens, and then passes them on. Gives it and their sockets."""

    def pump(source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                clients.append(client := front.accept()[0])
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    def listen():
        front.listen()
        threading.Thread(target=accept, daemon=True).start()

    clients = []
    with socket.socket() as front:
        front.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{front.getsockname()[1]}", listen, clients
        front.shutdown(socket.SHUT_RDWR)


def test_grpc_tells_a_refused_connection_from_one_that_broke(rpc, registry, jobs, watched):
    def cut(context):
        clients[-1].shutdown(socket.SHUT_RDWR)
        return partial_success(0)

    with (
        relay(rpc.port) as (url, listen, clients),
        exporters.push_otlp(url, protocol="grpc", temporality="delta", registry=registry) as pusher,
    ):
        jobs.increase_by(1)
        assert not pusher.flush(SHORT)
        watched.wait_for(lambda: watched.delta(FAILURES, reason="connection") == 1)
        listen()
        assert pusher.flush()
        rpc.script = [cut]
        jobs.increase_by(10)
        assert not pusher.flush()
        jobs.increase_by(100)
    assert rpc.total("app.jobs") == 101
    assert (watched.delta(FAILURES, reason="connection"), watched.delta(UNCONFIRMED)) == (2, 1)


def test_rejected_points_are_counted_and_never_resent(receiver, registry, jobs, watched, caplog):
    def reply(rejected):
        message = partial_success(rejected)
        return (
            (lambda _: message) if receiver.protocol == "grpc" else answer(200, message.SerializeToString())
        )

    receiver.script = [reply(2), reply(0)]
    with exporters.push_otlp(
        receiver.url, protocol=receiver.protocol, temporality="delta", registry=registry
    ) as pusher:
        jobs.increase_by(1)
        assert not pusher.flush()
        assert pusher.flush()  # A message with no rejected points is only a warning.
        jobs.increase_by(10)
    assert (len(receiver.seen), receiver.total("app.jobs")) == (3, 10)
    assert (
        watched.delta(FAILURES, reason="partial"),
        watched.delta("/tapewatch/export/rejected_points"),
    ) == (1, 2)
    assert "no such tenant" in caplog.text


def test_a_partial_success_in_json_is_understood(http, registry, watched):
    http.script = [
        answer(200, b'{"partialSuccess": {"rejectedDataPoints": "3"}}', Content_Type="application/json")
    ]
    exporters.push_otlp(http.url, registry=registry).close()
    watched.assert_delta("/tapewatch/export/rejected_points", 3)


@pytest.mark.parametrize("form", ["seconds", "date", "RetryInfo"])
def test_a_pause_that_was_asked_for_holds_for_later_exports(request, registry, watched, form):
    if form == "RetryInfo":
        receiver, behaviour = request.getfixturevalue("rpc"), abort("RESOURCE_EXHAUSTED", retry_delay=200)
    else:
        header = "200" if form == "seconds" else formatdate(time.time() + 200, usegmt=True)
        receiver, behaviour = request.getfixturevalue("http"), answer(429, Retry_After=header)
    receiver.script = [behaviour]
    with exporters.push_otlp(receiver.url, protocol=receiver.protocol, registry=registry) as pusher:
        assert not pusher.flush()
    assert (len(receiver.seen), watched.delta(FAILURES, reason="throttled")) == (1, 2)


def test_a_short_pause_is_waited_out(http, registry):
    http.script = [answer(503, Retry_After="0.5")]
    state, began = random.getstate(), time.monotonic()
    with exporters.push_otlp(http.url, registry=registry) as pusher:
        assert pusher.flush()
    assert time.monotonic() - began >= 0.5
    assert random.getstate() == state, "the jitter must not disturb a seeded job"


def test_an_outage_is_logged_once_and_so_is_its_end(http, registry, watched, caplog):
    caplog.set_level(logging.INFO)
    http.script = [answer(400, b"bad\nnews")] * 5 + [None, answer(403)]
    with exporters.push_otlp(http.url, interval=0.01, registry=registry):
        eventually(lambda: len(http.requests) > 1, lambda: http.seen)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"] * 2
    assert "failed: HTTP 400 (bad news)" in caplog.messages[0]
    assert "after 5 failure(s)" in caplog.messages[1]


def test_closing_replaces_a_stale_retry_with_fresh_data(http, registry, jobs):
    http.script = [answer(503, Retry_After=1)]
    with exporters.push_otlp(http.url, interval=0.01, registry=registry):
        eventually(lambda: http.seen, lambda: "no request")
        jobs.increase_by(1)
    assert [point.as_int for point in http.points("app.jobs")] == [1]


def test_flush_and_close_return_while_a_callback_hangs(http, registry, caplog):
    release = threading.Event()
    monitoring.CallbackGauge("/app/stuck", "Stuck.", registry=registry).get_cell().set(release.wait)
    with exporters.push_otlp(http.url, timeout=0.1, registry=registry) as pusher:
        assert not pusher.flush()
    release.set()
    assert "the last export did not finish in time" in caplog.text


def test_training_goes_on_while_an_export_hangs(http, metrics):
    import tapewatch.runtime as tw

    weight, optimizer = tw.Variable(4.0), tw.optimizers.Adam(0.1)
    http.script = [lambda handler: (trained.wait(60), answer(400)(handler))]
    trained = threading.Event()
    with (
        monitoring.TrainingMonitor("outage") as monitor,
        exporters.push_otlp(http.url, interval=0.01, timeout=60),
    ):
        eventually(lambda: http.seen, lambda: "no request")
        for _ in range(100):
            with monitor.step(), tw.GradientTape() as tape:
                loss = weight * weight
            optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])
        metrics.assert_samples("/tapewatch/export/duration", count=0, exporter="otlp")
        trained.set()
    assert (
        http.total("tapewatch.train.steps", model="outage")
        == metrics.total("/tapewatch/train/steps", model="outage")
        >= 100
    )
    metrics.assert_delta(FAILURES, 1, exporter="otlp", reason="rejected")
