"""Clients that are slow, many or wordy get only so much of the server."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from support.programs import eventually
from support.prometheus import fetch
from tapewatch import exporters, monitoring
from tapewatch.exporters import listener
from tapewatch.monitoring import callbacks

REQUEST = b"GET /metrics HTTP/1.1\r\n\r\n"


@pytest.fixture
def connect():
    def open_one(server, first_words=b""):
        client = stack.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(30)
        client.connect(("127.0.0.1", server.port))
        client.sendall(first_words)
        return client

    with ExitStack() as stack:
        yield open_one


@pytest.fixture
def large_page(registry):
    """About 10 MB, which is more than the kernel will buffer for a client that does not read."""
    gauge = monitoring.IntGauge("/app/wide", "Wide.", "text", registry=registry)
    for index in range(2500):
        gauge.get_cell(f"{index:04000}")


def is_closed(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


def test_unfinished_requests_time_out(registry, watched, connect):
    with exporters.serve_prometheus(0, registry=registry, timeout=0.3) as server:
        clients = [connect(server, b"GET /metrics HTTP/1.1\r\nHost:") for _ in range(50)]
        assert all(map(is_closed, clients))
    watched.assert_delta("/tapewatch/export/attempts", 0)


def test_a_trickling_request_times_out(registry, connect):
    def trickle(client):
        for _ in range(600):
            client.sendall(b"x")
            time.sleep(0.05)

    with (
        exporters.serve_prometheus(0, registry=registry, timeout=0.3) as server,
        pytest.raises(ConnectionError),
    ):
        trickle(connect(server, b"GET /metrics HTTP/1.1\r\nHost: "))


def test_idle_clients_neither_pile_up_threads_nor_lock_out_a_scrape(registry, jobs, connect):
    with exporters.serve_prometheus(0, registry=registry, timeout=600, max_connections=8) as server:
        threads_before = threading.active_count()
        clients = [connect(server, b"GET /") for _ in range(50)]
        assert "app_jobs_total" in fetch(server.url)
        assert all(map(is_closed, clients[:42]))
        eventually(lambda: threading.active_count() <= threads_before + 8, threading.enumerate)
    assert all(map(is_closed, clients))


def test_clients_that_never_read_time_out(registry, large_page, watched, connect):
    with exporters.serve_prometheus(0, registry=registry, timeout=2) as server:
        for _ in range(50):
            connect(server, REQUEST)
        assert "target_info" in fetch(f"{server.url}?name[]=target_info")
        watched.wait_for(
            lambda: watched.delta("/tapewatch/export/failures", reason="timeout") == 50, timeout=30
        )


def test_unread_replies_cannot_fill_the_memory(registry, large_page, watched, connect, monkeypatch):
    monkeypatch.setattr(listener, "MAX_UNSENT_BYTES", 35_000_000)
    with exporters.serve_prometheus(0, registry=registry, timeout=600) as server:
        for _ in range(5):
            assert connect(server, REQUEST).recv(1) == b"H"
        watched.wait_for(
            lambda: watched.delta("/tapewatch/export/failures", reason="timeout") == 2, timeout=30
        )


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"GET /" + b"x" * 66_000, b" 414 "),
        (b"GET /metrics HTTP/1.1\r\n" + (b"A: " + b"x" * 33_000 + b"\r\n") * 2, b" 431 "),
    ],
    ids=["line", "headers"],
)
def test_an_oversized_request_is_refused(registry, connect, head, status):
    with exporters.serve_prometheus(0, registry=registry) as server:
        assert status in connect(server, head).recv(100)


def test_scrapes_that_wait_together_share_one_fresh_collection(registry, monkeypatch):
    monkeypatch.setattr(callbacks, "LONGEST_WAIT", 60)
    monkeypatch.setattr(callbacks, "ASSUMED_TIMEOUT", 120)
    entered, release, calls = threading.Event(), threading.Event(), []

    def slow():
        calls.append(None)
        entered.set()
        release.wait(30)
        return len(calls)

    monitoring.CallbackGauge("/app/calls", "Collections so far.", registry=registry).get_cell().set(slow)
    with exporters.serve_prometheus(0, registry=registry) as server, ThreadPoolExecutor(6) as pool:
        first = pool.submit(fetch, server.url)
        entered.wait(30)
        later = [pool.submit(fetch, server.url) for _ in range(5)]
        attempts = monitoring.catalogue.EXPORT_ATTEMPTS.on(registry).get_cell("prometheus")
        eventually(lambda: attempts.value() == 6, attempts.value)
        assert fetch(server.url.replace("/metrics", "/healthz")) == "ok\n"
        release.set()
        assert "\napp_calls 1.0\n" in first.result()
        assert not any("\napp_calls 1.0\n" in page.result() for page in later)
    assert len(calls) < 6


def test_a_reply_that_closing_cuts_short_is_no_failure(registry, watched, connect, caplog):
    collecting, closed, threads = threading.Event(), threading.Event(), []

    def wait_until_closed():
        if threading.current_thread() is not threading.main_thread():
            threads.append(threading.current_thread())
            collecting.set()
            closed.wait(60)

    registry._refreshers["test"] = wait_until_closed
    with exporters.serve_prometheus(0, registry=registry) as server:
        client = connect(server, REQUEST)
        assert collecting.wait(60)
    assert is_closed(client)
    closed.set()
    threads[0].join(60)
    assert (watched.delta("/tapewatch/export/failures"), caplog.records) == (0, [])
