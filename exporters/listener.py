"""An HTTP server that no client can make hold more than so many threads, bytes or seconds.

uvicorn cannot take its place: it puts no time limit on an unfinished request, and at its limit of connections
it refuses the new one, so a few idle clients lock Prometheus out.
"""

import io
import math
import socket
import socketserver
import ssl
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import LineTooLong
from http.server import BaseHTTPRequestHandler
from typing import Any

from .health import log

MAX_REQUEST_BYTES = 64 * 1024
MAX_UNSENT_BYTES = 64 * 1024 * 1024
_POLL_SECONDS = 0.25


@dataclass
class _Connection:
    socket: socket.socket
    deadline: float
    reply: bytes | None = None
    dropped: bool = False

    def drop(self) -> None:
        """Makes the read or write that its thread is blocked in fail."""
        self.dropped = True
        with suppress(OSError):
            # SSLSocket's own shutdown would discard the TLS state that the other thread is using.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)


class Listener(socketserver.ThreadingTCPServer):
    """Gives each connection a thread, `timeout` seconds to ask and as long again to read the reply.

    The deadlines are enforced from the accepting thread, as a socket's own timeout starts anew with each byte.
    When full, it drops an old connection rather than the new one, so idle clients cannot lock a scraper out.
    """

    allow_reuse_address = sys.platform != "win32"  # On Windows it would let two servers share a port.
    daemon_threads = True
    request_queue_size = 128
    timeout = _POLL_SECONDS

    def __init__(
        self, host: str, port: int, handler: Any, tls: ssl.SSLContext | None, timeout: float, capacity: int
    ) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # `localhost` has an address in each family, and IPv4 is the one that every machine can bind.
        self.address_family, *_, address = min(found, key=lambda info: info[0] != socket.AF_INET)
        self._tls, self._client_timeout, self._capacity = tls, timeout, capacity
        self._connections: dict[socket.socket, _Connection] = {}
        self._changed = threading.Condition()
        self.is_stopping = False
        super().__init__(address, handler)  # type: ignore[arg-type]

    def run(self) -> None:
        try:
            while not self.is_stopping:
                self.handle_request()
                self._drop_overdue(time.monotonic())
        finally:
            self._drop_overdue(math.inf)
            self.server_close()

    def stop(self) -> None:
        self.is_stopping = True
        with suppress(OSError):  # Wakes `run` at once on Linux. Elsewhere its poll ends soon enough.
            self.socket.shutdown(socket.SHUT_RDWR)

    def request_read(self, request: socket.socket) -> None:
        """Stops the clock while the reply is made: that time is not the client's fault."""
        self._connections[request].deadline = math.inf

    def reply_ready(self, request: socket.socket, reply: bytes) -> None:
        """Starts the clock again, and drops the slowest readers if too much is waiting to be sent."""
        with self._changed:
            connection = self._connections[request]
            connection.deadline, connection.reply = time.monotonic() + self._client_timeout, reply
            sizes: dict[int, int] = {}  # By identity, since scrapes that came together share one reply.
            for other in sorted(self._connections.values(), key=lambda each: -each.deadline):
                if other.reply is not None and not other.dropped:
                    sizes[id(other.reply)] = len(other.reply)
                    if len(sizes) > 2 and sum(sizes.values()) > MAX_UNSENT_BYTES:
                        other.drop()

    def was_dropped(self, request: socket.socket) -> bool:
        return self._connections[request].dropped

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            request, address = self.socket.accept()
        except OSError:
            if not self.is_stopping:
                time.sleep(_POLL_SECONDS)  # Out of descriptors, the port stays readable: do not spin.
            raise
        request.settimeout(None)  # Whatever socket.setdefaulttimeout says.
        if self._tls is not None:
            # The first read shakes hands, in the connection's own thread and under its deadline.
            request = self._tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        return request, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._changed:
            if len(self._connections) >= self._capacity:
                min(self._connections.values(), key=lambda each: each.deadline).drop()
            if not self._changed.wait_for(lambda: len(self._connections) < self._capacity, _POLL_SECONDS):
                return False
            self._connections[request] = _Connection(request, time.monotonic() + self._client_timeout)
            return True

    def shutdown_request(self, request: Any) -> None:
        with self._changed:
            self._connections.pop(request, None)
            self._changed.notify_all()
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A connection from %s failed", client_address, exc_info=True)

    def _drop_overdue(self, now: float) -> None:
        with self._changed:
            for connection in self._connections.values():
                if connection.deadline <= now:
                    connection.drop()


class BoundedHandler(BaseHTTPRequestHandler):
    """Answers one request, whose line and headers must fit in MAX_REQUEST_BYTES. It never reads a body."""

    server: Listener
    rbufsize = 0
    disable_nagle_algorithm = True

    def setup(self) -> None:
        super().setup()
        self.rfile = _RequestHead(self.rfile)

    def reply(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.server.reply_ready(self.request, body)
        self.send_response(status)
        for name, value in {
            "Content-Type": "text/plain",
            "Content-Length": str(len(body)),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "tapewatch"

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing that a client sent is logged, since it may hold the token."""


class _RequestHead(io.BufferedReader):
    _left = MAX_REQUEST_BYTES + 1

    def __init__(self, raw: Any) -> None:
        super().__init__(raw)

    def readline(self, size: int | None = -1, /) -> bytes:
        if not self._left:
            raise LineTooLong("the request")  # http.server answers 431.
        line = super().readline(self._left)
        self._left -= len(line)
        if self._left and not line.endswith(b"\n"):
            # http.server would take the end of the stream for the end of the headers, and answer.
            raise ConnectionAbortedError("the request was cut short")
        return line
