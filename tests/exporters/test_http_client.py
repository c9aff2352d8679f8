"""What the exporters and the scrape clients need of their one HTTP client, beyond the outages."""

import logging
import threading
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pytest

from support.otlp import HttpReceiver
from tapewatch import exporters
from tapewatch.cli.scrape import Endpoint, ScrapeError
from tapewatch.monitoring import http_client
from tapewatch.monitoring.testing import Metrics


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serving(page):
    """Gives the page at /metrics/, and redirects any other path there, as a mounted ASGI app does."""

    def app(environ, respond):
        found = environ["PATH_INFO"] == "/metrics/"
        respond("200 OK" if found else "307 Moved", [("Location", "/metrics/")])
        return [page.encode() * found]

    with make_server("127.0.0.1", 0, app, handler_class=Quiet) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/metrics/"
        server.shutdown()


@pytest.fixture
def proxy(monkeypatch):
    with HttpReceiver() as receiver:
        monkeypatch.setenv("http_proxy", receiver.url.replace("http://", "ada:s3%40cret@"))
        monkeypatch.setenv("no_proxy", "")
        yield receiver


def test_loopback_is_never_sent_through_a_proxy(http, proxy, registry):
    exporters.push_otlp(http.url, registry=registry).close()
    assert (http.paths, proxy.paths) == (["/v1/metrics"], [])


def test_other_hosts_go_through_the_proxy_unless_excepted(http, proxy, registry, monkeypatch):
    monkeypatch.setattr(http_client, "is_local", lambda host: False)
    exporters.push_otlp(http.url, registry=registry).close()
    assert (http.paths, proxy.paths) == ([], [f"{http.url}/v1/metrics"])
    assert proxy.headers[0]["proxy-authorization"] == "Basic YWRhOnMzQGNyZXQ="
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exporters.push_otlp(http.url, registry=registry).close()
    assert (len(http.paths), len(proxy.paths)) == (1, 1)


def test_a_secret_in_the_query_stays_out_of_debug_logs(http, registry, caplog):
    caplog.set_level(logging.DEBUG)
    exporters.push_otlp(f"{http.url}?key=s3cret", registry=registry).close()
    assert http.paths == ["/v1/metrics?key=s3cret"]
    assert "s3cret" not in caplog.text


def test_the_test_tools_follow_a_redirect_and_top_reports_it():
    with serving("depth 3\n") as url:
        assert Metrics(url.rstrip("/")).value("depth") == 3
        with pytest.raises(ScrapeError, match="HTTP 307"):
            Endpoint(url.rstrip("/")).read()


@pytest.mark.parametrize("sign", ["", "-"])
def test_a_sample_beyond_any_float_gets_one_clear_message(sign):
    message = "the value of 'depth' is too large for a 64-bit float"
    with serving(f"depth {sign}1{'0' * 400}\n") as url:
        with pytest.raises(ScrapeError, match=message):
            Endpoint(url).read()
        with pytest.raises(ValueError, match=message):
            Metrics(url)


@pytest.mark.parametrize("line", ['w_bucket{le="1"} +Inf', 'w_bucket{le="x"} 1', "w_bucket 1", "w_count NaN"])
def test_a_malformed_histogram_gets_one_clear_message(line):
    with serving(f"# TYPE w histogram\n{line}\n") as url, pytest.raises(ValueError, match="no usable page"):
        Metrics(url)
