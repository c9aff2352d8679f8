"""Pushes to an OTLP receiver.

The SDK encodes the requests, but its exporters do not send them. They report a redirect and a partial success as
success, resend a delta whose reply was lost, log every failure, and let a slow reply outlast their timeout.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.metrics.export import MetricsData, ResourceMetrics
from opentelemetry.sdk.resources import Resource

from ...monitoring.source import Source
from .. import arguments, client, series
from ..errors import ExporterError, Failure, Reason
from ..handle import running
from ..health import Health, log
from ..pusher import Deadline, Pusher, Retries
from ..resource import Attributes, resolve
from . import settings
from .over_http import HttpTransport
from .points import Row, Stream

Transport = Callable[[ExportMetricsServiceRequest, float], ExportMetricsServiceResponse | Failure]

# Encoding goes by this many at a time, so that a huge registry meets the deadline between requests.
_MAX_POINTS_IN_A_REQUEST = 8192


def push_otlp(
    endpoint: str | None = None,
    *,
    protocol: str | None = None,
    interval: float | None = None,
    timeout: float | None = None,
    temporality: str | None = None,
    headers: Mapping[str, str] | None = None,
    compression: str | None = None,
    max_request_bytes: int = 4_000_000,
    registry: Source | None = None,
    resource: Attributes | None = None,
) -> Pusher:
    """Pushes every `interval` seconds, and once more on closing. An export has `timeout` seconds in all.

    What is None comes from the standard OTEL_* variables, or else is: a receiver on localhost, `http/protobuf`
    (not `grpc`), 10 and 10 seconds, `cumulative` (not `delta`), and `none` (not `gzip`).

    An argument overrides its variable. A variable with an unknown choice or a bad number is ignored, with a
    warning. Below, `…` stands for `OTEL_EXPORTER_OTLP_METRICS`, or else `OTEL_EXPORTER_OTLP`.

    - `endpoint` (`…_ENDPOINT`): `http://localhost:4318`, or 4317 for gRPC. HTTP adds `/v1/metrics` if it is
      missing, except to `OTEL_EXPORTER_OTLP_METRICS_ENDPOINT`.
    - `protocol` (`…_PROTOCOL`): `http/protobuf`; `grpc`, which needs the `grpc` extra.
    - `interval` (`OTEL_METRIC_EXPORT_INTERVAL`): 10 seconds. The variable is in milliseconds.
    - `timeout` (`…_TIMEOUT`, `OTEL_METRIC_EXPORT_TIMEOUT`): 10 seconds. The variables are in milliseconds, but a
      `…_TIMEOUT` under 100 is in seconds, as in the Python SDK. With 0, exports have no limit and `close()` waits
      30 seconds.
    - `temporality` (`…_TEMPORALITY_PREFERENCE`): `cumulative`; `delta`, or `lowmemory`, which is the same here.
    - `headers` (`…_HEADERS`): A mapping; the variable is `key=value,key=value`. Both are sent.
    - `compression` (`…_COMPRESSION`): `none`; `gzip`.
    - `max_request_bytes`: 4,000,000. A larger export is split.
    - `…_CERTIFICATE`, `…_CLIENT_CERTIFICATE`, `…_CLIENT_KEY`: PEM files for an `https` endpoint.
    - `…_INSECURE`: `true` turns TLS off for a gRPC endpoint written without a scheme.
    - `OTEL_SDK_DISABLED=true`, `OTEL_METRICS_EXPORTER=none`: Nothing is sent, and `flush()` is False.

    A login in the URL is sent as basic authentication, and never logged. The proxy variables apply, except to
    loopback.

    Only **cumulative** temporality promises exact totals, since each export makes up for all that failed. With
    **delta**, the first export holds everything counted so far, a series that did not move is left out, and a
    later point has a `min` or `max` only if it set a new record. A delta that was not delivered is added to the
    next export. One that was sent but not answered, or got a proxy's 504, is not sent again, as it could count
    twice. Points that a partial success rejects are never sent again.
    """
    schedule = settings.schedule(interval, timeout)
    if settings.push_disabled():
        log.info("OTEL_SDK_DISABLED is true or OTEL_METRICS_EXPORTER is none, so nothing is pushed over OTLP")
        return Pusher(schedule)
    if not isinstance(max_request_bytes, int) or not 1024 <= max_request_bytes <= 64 * 1024 * 1024:
        raise ExporterError(
            f"max_request_bytes must be an int from 1 KiB to 64 MiB, got {max_request_bytes!r}"
        )
    receiver, registry = settings.receiver(endpoint, protocol, headers, compression), series.source(registry)
    delta, attributes = settings.wants_delta(temporality), Resource.create(resolve(resource))
    export = _Export(registry, delta, attributes, _transport(receiver), max_request_bytes)
    activity, pusher = f"Pushing to {arguments.for_logs(receiver.url)}", Pusher(schedule)
    if delta:  # As when a notebook cell runs again. Totals that come twice do no harm.
        pusher._delta_route = registry, receiver, attributes
        if any(other._delta_route == pusher._delta_route for other in running(Pusher)):
            log.warning(
                "%s has begun twice, so each delta will count twice. close() the first pusher.", activity
            )
    return pusher._start(export, Health(registry, "otlp", activity, [*client.REASONS, Reason.PARTIAL]))


def _transport(receiver: settings.Receiver) -> Transport:
    if receiver.protocol == settings.HTTP:
        return HttpTransport(receiver)
    try:
        from .over_grpc import GrpcTransport
    except ImportError as error:
        raise ExporterError(
            'OTLP over gRPC needs the extra tapewatch[grpc]. In a clone: pip install ".[grpc]"'
        ) from error
    return GrpcTransport(receiver)


class _Export:
    """Sends one collection, in as many requests as it takes, and notes what must not be sent again."""

    def __init__(
        self, registry: Source, delta: bool, resource: Resource, transport: Transport, limit: int
    ) -> None:
        self._stream, self._resource = Stream(registry, delta), resource
        self._transport, self._limit = transport, limit
        # A total may arrive twice without harm. A delta would be added twice.
        self._retries = Retries(repeat_unconfirmed=not delta)

    def __call__(self, deadline: Deadline) -> Failure | None:
        failures = []
        for rows, request in self._requests(self._stream.rows(), _MAX_POINTS_IN_A_REQUEST):
            if request is None:
                detail = f"one point of {rows[0].descriptor.name} is larger than max_request_bytes"
                failure: Failure | None = Failure(Reason.TOO_LARGE, detail, rejected_points=1)
            else:
                failure = self._retries.deliver(partial(self._send, request, len(rows)), deadline)
            if failure is None or failure.unconfirmed or failure.rejected_points:
                self._stream.mark_sent(rows)
            if failure is not None:
                failures.append(failure)
                if failure.retryable:  # The receiver is in trouble, so the other requests would fail too.
                    break
        if not failures:
            return None
        return dataclasses.replace(
            failures[-1],
            unconfirmed=any(failure.unconfirmed for failure in failures),
            rejected_points=sum(failure.rejected_points for failure in failures),
        )

    def _requests(
        self, rows: list[Row], step: int
    ) -> Iterator[tuple[list[Row], ExportMetricsServiceRequest | None]]:
        """Runs of rows, each with its request. A single row that cannot fit has None."""
        for first in range(0, len(rows), step):
            run = rows[first : first + step]
            metrics = ResourceMetrics(self._resource, [self._stream.scope_metrics(run)], schema_url="")
            request = encode_metrics(MetricsData([metrics]))
            size = request.ByteSize()
            if size <= self._limit:
                yield run, request
            elif len(run) == 1:
                yield run, None
            else:
                yield from self._requests(run, max(int(0.9 * len(run) * self._limit / size), 1))

    def _send(self, request: ExportMetricsServiceRequest, points: int, deadline: float) -> Failure | None:
        reply = self._transport(request, deadline)
        if isinstance(reply, Failure):
            return reply
        rejected = min(reply.partial_success.rejected_data_points, points)
        if rejected <= 0:  # A message without rejected points is only a warning.
            return None
        why = client.printable(reply.partial_success.error_message) or "no reason given"
        return Failure(
            Reason.PARTIAL, f"{rejected} of {points} points were rejected ({why})", rejected_points=rejected
        )
