"""OTLP over HTTP, in binary protobuf."""

import gzip

from google.protobuf import json_format  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from ...monitoring.http_client import Response
from .. import client
from ..errors import Failure, Reason
from .settings import Receiver


class HttpTransport:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver, self._tls = receiver, receiver.tls()
        self._headers = {**receiver.headers, "content-type": "application/x-protobuf"}
        if receiver.gzip:
            self._headers["content-encoding"] = "gzip"

    def __call__(
        self, request: ExportMetricsServiceRequest, deadline: float
    ) -> ExportMetricsServiceResponse | Failure:
        body = request.SerializeToString()
        if self._receiver.gzip:
            body = gzip.compress(body, compresslevel=1)
        reply = client.send("POST", self._receiver.url.geturl(), self._headers, body, self._tls, deadline)
        if isinstance(reply, Failure):
            return reply
        response = _decode(reply)
        if response is None:
            return Failure(Reason.BAD_REPLY, "the reply is not an OTLP response", unconfirmed=True)
        return response


def _decode(reply: Response) -> ExportMetricsServiceResponse | None:
    content_type = reply.headers.get("Content-Type", "").lower()
    # Protobuf skips fields that it does not know, so some web pages would pass for a success.
    if reply.body and content_type.startswith("text/html"):
        return None
    response = ExportMetricsServiceResponse()
    try:
        if reply.body and content_type.startswith("application/json"):
            json_format.Parse(reply.body, response, ignore_unknown_fields=True)
        else:
            response.ParseFromString(reply.body)
    except (DecodeError, json_format.ParseError, UnicodeError):
        return None
    return response
