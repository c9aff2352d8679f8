"""OTLP over gRPC. Needs the `grpc` extra."""

import re
import time
from contextlib import suppress
from pathlib import Path

import grpc  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub

from ...monitoring.http_client import is_local
from .. import client
from ..errors import Failure, Reason
from .settings import Receiver

_RETRYABLE = {"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"}
_REASONS = {
    "DEADLINE_EXCEEDED": Reason.TIMEOUT,
    "UNAUTHENTICATED": Reason.UNAUTHORIZED,
    "PERMISSION_DENIED": Reason.UNAUTHORIZED,
    "RESOURCE_EXHAUSTED": Reason.TOO_LARGE,
    **dict.fromkeys(
        ("UNAVAILABLE", "CANCELLED", "ABORTED", "DATA_LOSS", "INTERNAL", "UNKNOWN"), Reason.UNAVAILABLE
    ),
}
# gRPC gives UNAVAILABLE for a receiver that is down, one that is busy and one that hung up after taking the
# data. Only its message tells them apart.
_NEVER_CONNECTED = re.compile(r"failed to connect|errors resolving|DNS resolution failed", re.IGNORECASE)
_DISCONNECTED = re.compile(
    r"socket closed|connection reset|broken pipe|stream removed|RST_STREAM|recvmsg|end of TCP|cancelling all calls",
    re.IGNORECASE,
)
_OPTIONS = [
    ("grpc.primary_user_agent", "tapewatch"),
    ("grpc.max_receive_message_length", client.MAX_REPLY_BYTES),
    # A shared connection would stay in gRPC's own backoff, for minutes, after the receiver is back.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
]


class GrpcTransport:
    """Opens a channel for each request, so that none is open when the job forks."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver, self._credentials = receiver, None
        default_port = "" if receiver.url.port else ":443" if receiver.url.scheme == "https" else ":80"
        self._target = f"dns:///{receiver.url.netloc}{default_port}"
        if receiver.tls() is not None:
            key_file = receiver.key_file or receiver.certificate_file
            files = (receiver.authority_file, key_file, receiver.certificate_file)
            self._credentials = grpc.ssl_channel_credentials(
                *(file and Path(file).read_bytes() for file in files)
            )
        local = is_local(receiver.url.hostname)
        self._options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not local))]

    def __call__(
        self, request: ExportMetricsServiceRequest, deadline: float
    ) -> ExportMetricsServiceResponse | Failure:
        if self._credentials is None:
            channel = grpc.insecure_channel(self._target, self._options)
        else:
            channel = grpc.secure_channel(self._target, self._credentials, self._options)
        with channel:
            try:
                response: ExportMetricsServiceResponse = MetricsServiceStub(channel).Export(  # type: ignore[no-untyped-call]
                    request,
                    timeout=max(deadline - time.monotonic(), 0.001),
                    metadata=list(self._receiver.headers.items()),
                    compression=grpc.Compression.Gzip if self._receiver.gzip else None,
                )
            except grpc.RpcError as error:
                return _failure(error)
        return response


def _failure(error: grpc.RpcError) -> Failure:
    code, message = error.code().name, error.details() or ""
    detail = f"gRPC {code} ({client.printable(message)})"
    if code == "UNAVAILABLE" and _NEVER_CONNECTED.match(message):
        return Failure(Reason.CONNECTION, detail, retryable=True)
    if code != "DEADLINE_EXCEEDED" and _DISCONNECTED.search(message):
        return Failure(Reason.CONNECTION, detail, retryable=True, unconfirmed=True)
    if message.startswith("Exception deserializing response"):
        return Failure(Reason.BAD_REPLY, detail, unconfirmed=True)
    delay = _retry_delay(error)
    if code == "RESOURCE_EXHAUSTED" and delay is not None:
        return Failure(Reason.THROTTLED, detail, retryable=True, retry_after=delay)
    return Failure(
        _REASONS.get(code, Reason.REJECTED),
        detail,
        retryable=code in _RETRYABLE,
        retry_after=delay,
        unconfirmed=code in ("DEADLINE_EXCEEDED", "CANCELLED"),
    )


def _retry_delay(error: grpc.RpcError) -> float | None:
    encoded = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    info = RetryInfo()
    with suppress(DecodeError):
        if any(detail.Unpack(info) for detail in Status.FromString(encoded).details):
            return max(float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9), 0)
    return None
