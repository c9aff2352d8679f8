"""One HTTP request against a deadline, through urllib3. The exporters, `tapewatch top` and the test tools share it.

urllib3 is slow to import, so import this module only where a request is to be made.
"""

import http.client
import io
import ipaddress
import logging
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    """Whole if the status is 2xx, else its first few hundred bytes. It is not decompressed."""


class RequestError(Exception):
    """No whole response came. `cause` is an OSError, or a ValueError for a reply that is of no use."""

    def __init__(self, cause: OSError | ValueError, sent: bool) -> None:
        super().__init__(getattr(cause, "strerror", None) or str(cause))
        self.cause, self.sent = cause, sent


@dataclass
class _Exchange:
    deadline: float
    sent: bool = False


_exchange: ContextVar[_Exchange] = ContextVar("http_exchange")


def request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    deadline: float,
    max_bytes: int,
    tls: ssl.SSLContext | None = None,
    use_proxy: bool = True,
    redirects: int = 0,
) -> Response:
    """`deadline` is on the monotonic clock. No connection is kept, so that none is open when the job forks."""
    token = _exchange.set(exchange := _Exchange(deadline))
    try:
        with (
            _manager(url, tls, use_proxy) as manager,
            manager.request(
                method,
                url,
                body=body,
                headers=urllib3.HTTPHeaderDict({"user-agent": "tapewatch", "connection": "close", **headers}),
                timeout=max(deadline - time.monotonic(), 0.001),
                retries=urllib3.Retry(redirects, False, False, other=0, respect_retry_after_header=False),
                redirect=redirects > 0,
                preload_content=False,
                decode_content=False,
            ) as response,
        ):
            return Response(response.status, response.headers, _body(response, max_bytes))
    except (exceptions.HTTPError, OSError, ValueError) as error:
        raise RequestError(_cause(error), exchange.sent) from error
    finally:
        _exchange.reset(token)


def is_local(host: str | None) -> bool:
    """A proxy's loopback is not ours, so such an address is never sent through one."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _manager(url: str, tls: ssl.SSLContext | None, use_proxy: bool) -> urllib3.PoolManager:
    target = urlsplit(url)
    direct = not use_proxy or is_local(target.hostname) or proxy_bypass(target.netloc)
    if direct or not (address := getproxies().get(target.scheme)):
        manager = urllib3.PoolManager(ssl_context=tls)
    else:
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        login, _, host = proxy.netloc.rpartition("@")
        headers = urllib3.make_headers(proxy_basic_auth=unquote(login) or None)
        manager = urllib3.ProxyManager(f"{proxy.scheme}://{host}", proxy_headers=headers, ssl_context=tls)
    manager.pool_classes_by_scheme = {"http": _HttpPool, "https": _HttpsPool}
    return manager


def _body(response: urllib3.BaseHTTPResponse, max_bytes: int) -> bytes:
    if not 200 <= response.status < 300:
        with suppress(exceptions.HTTPError):
            return response.read1(300)
        return b""
    body = response.read(max_bytes + 1)
    if len(body) > max_bytes:
        raise ValueError(f"the reply is larger than {max_bytes >> 20} MiB")
    if response.length_remaining:
        raise exceptions.IncompleteRead(len(body), response.length_remaining)
    return body


def _cause(error: BaseException) -> OSError | ValueError:
    """The error of the standard library that urllib3 has wrapped."""
    while isinstance(error, exceptions.HTTPError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, TimeoutError):
        return TimeoutError("no answer in time")
    if isinstance(error, http.client.IncompleteRead):
        return ConnectionError("the reply was cut short")
    if isinstance(error, OSError | ValueError):
        return error
    if isinstance(error, http.client.HTTPException | exceptions.InvalidHeader):
        return ValueError("the reply is not valid HTTP")
    return ConnectionError(type(error).__name__)  # Its text would repeat the URL, which may hold a secret.


class _TimedReader(io.RawIOBase):
    """Gives each read only the time that is left. urllib3's timeouts never end a reply that trickles."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._deadline = connection, _exchange.get().deadline
        self._stream = connection.makefile("rb", buffering=0)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(_TimedReader(connection), *arguments, **options)  # type: ignore[arg-type]


class _Connection(urllib3.connection.HTTPConnection):
    response_class = _TimedResponse

    def getresponse(self) -> urllib3.HTTPResponse:  # type: ignore[override]
        _exchange.get().sent = True
        return super().getresponse()


class _HttpPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _HttpsPool(urllib3.HTTPSConnectionPool):
    class ConnectionCls(_Connection, urllib3.connection.HTTPSConnection):
        pass


# urllib3 logs each URL with its query, which may hold a secret. This silences it for our requests alone.
for _name in ("connection", "connectionpool"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda _: _exchange.get(None) is None)
