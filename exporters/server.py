"""The endpoint that Prometheus scrapes."""

import dataclasses
import errno
import gzip
import hmac
import os
import re
import ssl
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from prometheus_client import ProcessCollector
from prometheus_client.exposition import gzip_accepted

from ..monitoring import callbacks
from ..monitoring.source import Source
from . import series
from .arguments import seconds
from .collector import Dialect
from .errors import ExporterError, Failure, Reason, describe
from .exposition import CONTENT_TYPES, Page, negotiate
from .handle import Handle, close_together, running
from .health import Health
from .listener import BoundedHandler, Listener
from .resource import Attributes, resolve
from .scrapers import Scrapers

TOKEN_VARIABLE = "TAPEWATCH_METRICS_TOKEN"


def serve_prometheus(
    port: int = 9464,
    host: str = "127.0.0.1",
    *,
    registry: Source | None = None,
    resource: Attributes | None = None,
    certfile: str | os.PathLike[str] | None = None,
    keyfile: str | os.PathLike[str] | None = None,
    token: str | None = None,
    timeout: float = 10,
    max_connections: int = 64,
    replace: bool = False,
) -> "PrometheusServer":
    """Serves `/metrics` and `/healthz` from a background thread. Port 0 picks a free one.

    `certfile` turns TLS on. With a `token`, by default $TAPEWATCH_METRICS_TOKEN, a scrape must send it as a
    bearer token. A client has `timeout` seconds to ask, and as long again to read the reply. `replace` first
    closes the server that this process already has on the port, as a notebook cell that runs again needs.

    `/metrics` has the registry's metrics, `target_info` and, on Linux, `process_*`. It speaks text 0.0.4 and
    OpenMetrics 1.0, with gzip, and caches nothing. `?name[]=shop_orders_total` keeps only the samples named.
    `/healthz` needs no token.

    `host` is an IPv4 or IPv6 address, and an empty token is an error. A connection beyond `max_connections` drops
    the one that is nearest its deadline. A request may have 64 KiB. When more than two replies wait to be read
    and pass 64 MiB, the oldest are dropped. Failures are logged at most once an hour.
    """
    if isinstance(port, bool) or not isinstance(port, int) or not 0 <= port <= 65535:
        raise ExporterError(f"port must be a whole number from 0 to 65535, got {port!r}")
    if not isinstance(host, str) or not host:
        raise ExporterError(f"host must be a name or an address such as 127.0.0.1, got {host!r}")
    if not isinstance(max_connections, int) or max_connections < 1:
        raise ExporterError(f"max_connections must be a positive int, got {max_connections!r}")
    host = host.removeprefix("[").removesuffix("]")
    page = Page(series.source(registry), resolve(resource), process=ProcessCollector(registry=None))
    endpoint = _Endpoint(page, _token(token))
    tls, timeout = _tls(certfile, keyfile), seconds("timeout", timeout)
    ours = [server for server in running(PrometheusServer) if server.port == port]
    if replace:
        close_together(ours)
    try:
        listener = Listener(host, port, partial(_Handler, endpoint), tls, timeout, max_connections)
    except (OSError, ValueError) as error:
        why = describe(error)
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            why = "the port is in use. Choose another, or 0 for any free one."
            if ours and not replace:
                why = "the port is in use by an earlier call in this process. Pass replace=True to take it over."
        raise ExporterError(f"cannot serve metrics on {_authority(host, port)}: {why}") from error
    reasons = (Reason.CONNECTION, Reason.TIMEOUT, Reason.UNAUTHORIZED)
    # If one scraper works and another fails, each failure looks like a new outage, so warnings are limited.
    endpoint.health = Health(page.registry, "prometheus", "Answering a scrape", reasons, warn_every=3600)
    return PrometheusServer(listener, "https" if tls else "http", host, endpoint)


class PrometheusServer(Handle):
    """What `serve_prometheus` returns. `url` ends in /metrics, and `port` is the one that was bound."""

    def __init__(self, listener: Listener, scheme: str, host: str, _endpoint: "_Endpoint") -> None:
        self.port: int = listener.server_address[1]
        self.url = f"{scheme}://{_authority(host, self.port)}/metrics"
        self._listener, self._endpoint = listener, _endpoint
        self._thread = threading.Thread(target=listener.run, name="tapewatch-prometheus", daemon=True)
        self._thread.start()
        self._started()

    def _wait_for_scrapers(self, limit: float, cancelled: Callable[[], bool] = bool) -> bool:
        """Waits, for at most `limit` seconds, until those who scrape have seen the metrics as they are now."""
        return self._endpoint.scrapers.wait(limit, cancelled)

    def _stop(self) -> None:
        self._listener.stop()

    def _wait(self) -> None:
        self._thread.join(2)

    def _detach_after_fork(self) -> None:
        self._listener.socket.close()  # The child's copy would keep the port busy after the parent has ended.


class _PageRequest(NamedTuple):
    dialect: Dialect
    names: frozenset[str] | None
    compressed: bool


class _Endpoint:
    """What the connections share. It renders one page at a time, since each render takes the GIL from the job."""

    health: Health

    def __init__(self, page: Page, token: str | None) -> None:
        self._page, self._token = page, token
        self.scrapers = Scrapers()
        self._rendering = threading.Lock()
        self._waiting: dict[_PageRequest, list[bytes]] = {}

    def admits(self, authorization: str) -> bool:
        if self._token is None:
            return True
        scheme, _, offered = authorization.partition(" ")
        return (
            hmac.compare_digest(offered.strip().encode(), self._token.encode()) and scheme.lower() == "bearer"
        )

    def render(self, wanted: _PageRequest, timeout: float) -> bytes:
        """Equal scrapes that wait together share a render, which begins after the last of them arrived."""
        shared = self._waiting.setdefault(wanted, [])
        with self._rendering, callbacks.time_limit(timeout):
            if not shared:
                self._waiting.pop(wanted, None)
                body = dataclasses.replace(self._page, dialect=wanted.dialect, only=wanted.names).render()
                shared.append(gzip.compress(body, compresslevel=1) if wanted.compressed else body)
        return shared[0]


class _Handler(BoundedHandler):
    def __init__(self, endpoint: _Endpoint, *connection: Any) -> None:
        self._endpoint = endpoint
        super().__init__(*connection)

    def do_GET(self) -> None:
        self.server.request_read(self.request)
        path, _, query = self.path.partition("?")
        if path == "/healthz":
            self.reply(200, b"ok\n", {})
        elif path != "/metrics":
            self.reply(404, b"Metrics are at /metrics.\n", {})
        else:
            began = self._endpoint.health.begin()
            failure = self._scrape(query)
            if failure is not None and self.server.is_stopping:
                return  # Closing the server cut the reply short, which is no outage.
            self._endpoint.health.end(began, failure)
            if failure is None and self.command == "GET" and "name[]" not in parse_qs(query):
                scraper = self.client_address[0], self.headers.get("User-Agent")
                self._endpoint.scrapers.answered(scraper, began)

    do_HEAD = do_GET

    def _scrape(self, query: str) -> Failure | None:
        status, body, headers, failure = self._answer(query)
        try:
            self.reply(status, body, headers)
        except OSError as error:
            if self.server.was_dropped(self.request):
                return failure or Failure(Reason.TIMEOUT, "the scraper did not read the reply in time")
            return failure or Failure(Reason.CONNECTION, describe(error))
        return failure

    def _answer(self, query: str) -> tuple[int, bytes, dict[str, str], Failure | None]:
        if not self._endpoint.admits(self.headers.get("Authorization", "")):
            failure = Failure(Reason.UNAUTHORIZED, "the scraper sent no token, or a wrong one")
            return 401, b"A bearer token is required.\n", {"WWW-Authenticate": "Bearer"}, failure
        names = parse_qs(query).get("name[]")
        wanted = _PageRequest(
            negotiate(self.headers.get("Accept", "")),
            None if names is None else frozenset(names),
            gzip_accepted(self.headers.get("Accept-Encoding", "")),
        )
        try:
            body = self._endpoint.render(wanted, self._scrapers_timeout())
        except Exception as error:
            return 500, b"Collecting the metrics failed.\n", {}, Failure.internal(error)
        headers = {"Content-Type": CONTENT_TYPES[wanted.dialect], "Cache-Control": "no-store"}
        return 200, body, headers | ({"Content-Encoding": "gzip"} if wanted.compressed else {}), None

    def _scrapers_timeout(self) -> float:
        try:
            return float(self.headers.get("X-Prometheus-Scrape-Timeout-Seconds", ""))
        except ValueError:
            return callbacks.ASSUMED_TIMEOUT


def _token(token: str | None) -> str | None:
    origin = "token"
    if token is None:
        origin, token = TOKEN_VARIABLE, os.environ.get(TOKEN_VARIABLE)
    # An empty one is refused, not ignored: a secret that failed to load must not leave the port open.
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token.strip())):
        raise ExporterError(f"{origin} must be printable ASCII without spaces, and not empty")
    return token and token.strip()


def _tls(
    certfile: str | os.PathLike[str] | None, keyfile: str | os.PathLike[str] | None
) -> ssl.SSLContext | None:
    if certfile is None:
        if keyfile is not None:
            raise ExporterError("keyfile needs a certfile")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certfile, keyfile, password="")  # Without one, OpenSSL prompts.
    except OSError as error:
        why = (
            "expected a PEM certificate and its unencrypted key" if isinstance(error, ssl.SSLError) else None
        )
        files = f"{certfile} and {keyfile}" if keyfile else certfile
        raise ExporterError(f"cannot serve TLS with {files}: {why or describe(error)}") from error
    return context


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
