"""One HTTP request against a deadline, and what its outcome says about the data that it carried."""

import io
import ipaddress
import math
import re
import socket
import ssl
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.error import URLError
from urllib.request import AbstractHTTPHandler, OpenerDirector, ProxyHandler, Request

from .errors import Failure, Reason, describe

MAX_REPLY_BYTES = 4 * 1024 * 1024

REASONS = (
    Reason.CONNECTION, Reason.TIMEOUT, Reason.THROTTLED, Reason.UNAVAILABLE, Reason.UNAUTHORIZED,
    Reason.REDIRECT, Reason.REJECTED, Reason.TOO_LARGE, Reason.BAD_REPLY,
)  # fmt: skip

_STATUS_REASONS = {
    401: Reason.UNAUTHORIZED,
    403: Reason.UNAUTHORIZED,
    413: Reason.TOO_LARGE,
    429: Reason.THROTTLED,
}
_CLASS_REASONS = {3: Reason.REDIRECT, 4: Reason.REJECTED, 5: Reason.UNAVAILABLE}


class Reply(NamedTuple):
    """A whole answer with a status of 2xx."""

    body: bytes
    content_type: str


def request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    tls: ssl.SSLContext | None,
    deadline: float,
) -> Reply | Failure:
    """Follows no redirect, as that could drop the body or hand the headers to another host."""
    outgoing = Request(url, body, {"User-Agent": "tapewatch", **headers}, method=method)
    opener = OpenerDirector()
    opener.add_handler(_Handler(tls, deadline))
    if not is_local(outgoing.host):
        opener.add_handler(ProxyHandler())
    try:
        response: HTTPResponse = opener.open(outgoing, timeout=max(deadline - time.monotonic(), 0.001))
    except URLError as error:  # urllib wraps only the errors of connecting and sending.
        cause = error.reason if isinstance(error.reason, Exception) else error
        return _broken(cause, sent=False)
    except (OSError, HTTPException) as error:
        return _broken(error, sent=True)
    with response:
        return _read(response) if 200 <= response.status < 300 else _refusal(response)


def printable(text: str) -> str:
    """A receiver's words, cut down to what is safe in one line of a log."""
    return re.sub(r"[^!-~]+", " ", text[:300]).strip()


def _read(response: HTTPResponse) -> Reply | Failure:
    try:
        body = response.read(MAX_REPLY_BYTES + 1)
    except (OSError, HTTPException) as error:
        return _broken(error, sent=True)
    if len(body) > MAX_REPLY_BYTES:
        return Failure(Reason.BAD_REPLY, "the reply is larger than 4 MiB", unconfirmed=True)
    if response.length:
        return _broken(ConnectionError("the reply was cut short"), sent=True)
    return Reply(body, response.getheader("Content-Type", "").lower())


def _refusal(response: HTTPResponse) -> Failure:
    status = response.status
    try:
        explanation = printable(response.read1(300).decode("latin-1"))
    except (OSError, HTTPException):
        explanation = ""
    return Failure(
        _STATUS_REASONS.get(status) or _CLASS_REASONS.get(status // 100, Reason.BAD_REPLY),
        f"HTTP {status}" + (f" ({explanation})" if explanation else ""),
        retryable=status in (429, 502, 503, 504),
        retry_after=_retry_after(response.getheader("Retry-After", "")),
        unconfirmed=status == 504,  # A proxy passed the data on, and gave up waiting.
    )


def _broken(error: BaseException, *, sent: bool) -> Failure:
    if isinstance(error, TimeoutError):
        return Failure(Reason.TIMEOUT, "no answer in time", retryable=True, unconfirmed=sent)
    if not isinstance(error, OSError):
        return Failure(Reason.BAD_REPLY, "the reply is not valid HTTP", unconfirmed=sent)
    retryable = not isinstance(error, ssl.SSLCertVerificationError)
    return Failure(Reason.CONNECTION, describe(error), retryable=retryable, unconfirmed=sent)


def _retry_after(text: str) -> float | None:
    """Seconds, from either form of the header."""
    try:
        date = parsedate_tz(text)
        delay = float(text) if date is None else mktime_tz(date) - time.time()
    except (ValueError, OverflowError):
        return None
    return max(delay, 0) if math.isfinite(delay) else None


def is_local(authority: str) -> bool:
    """A proxy's loopback is not ours, so such an address is never sent through one."""
    host = re.sub(r":\d*$", "", authority).strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _Handler(AbstractHTTPHandler):
    http_request = https_request = AbstractHTTPHandler.do_request_

    def __init__(self, tls: ssl.SSLContext | None, deadline: float) -> None:
        super().__init__()
        self._tls, self._deadline = tls, deadline

    def http_open(self, request: Request) -> HTTPResponse:
        def connect(host: str, **options: Any) -> HTTPConnection:
            secure = request.type == "https"
            made = (
                HTTPSConnection(host, context=self._tls, **options)
                if secure
                else HTTPConnection(host, **options)
            )
            made.response_class = self._respond  # type: ignore[assignment]
            return made

        return self.do_open(connect, request)

    https_open = http_open

    def _respond(self, connection: socket.socket, *arguments: Any, **options: Any) -> HTTPResponse:
        return HTTPResponse(_TimedReader(connection, self._deadline), *arguments, **options)  # type: ignore[arg-type]


class _TimedReader(io.RawIOBase):
    """Gives each read only the time that is left. A socket's timeout alone never ends a reply that trickles."""

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection, self._deadline = connection, deadline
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
