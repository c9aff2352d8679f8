"""Where and how to push: the arguments first, then OpenTelemetry's variables, then the defaults.

The SDK's exporters read the same variables, but keep what they find to themselves.
"""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult

from .. import arguments
from ..errors import ExporterError, describe
from ..pusher import Schedule

HTTP, GRPC = "http/protobuf", "grpc"
_PATH = "/v1/metrics"


@dataclass(frozen=True)
class Receiver:
    protocol: str
    url: SplitResult
    headers: Mapping[str, str] = field(repr=False)
    gzip: bool
    authority_file: str | None
    certificate_file: str | None
    key_file: str | None

    def tls(self) -> ssl.SSLContext | None:
        """None for a receiver without TLS. Raises if the files for it are unusable."""
        if self.url.scheme != "https":
            return None
        if self.key_file and not self.certificate_file:
            raise ExporterError("OTEL_EXPORTER_OTLP_CLIENT_KEY needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")
        try:
            context = ssl.create_default_context(cafile=self.authority_file)
            if self.certificate_file:
                context.load_cert_chain(self.certificate_file, self.key_file, password="")
        except OSError as error:
            files = ", ".join(filter(None, (self.authority_file, self.certificate_file, self.key_file)))
            raise ExporterError(f"cannot load the TLS files for OTLP ({files}): {describe(error)}") from error
        return context


def sdk_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def wants_delta(temporality: str | None) -> bool:
    # `lowmemory` asks for deltas of counters and histograms, which are all that tapewatch accumulates.
    choices = ("cumulative", "delta", "lowmemory")
    return _choice("temporality", temporality, "TEMPORALITY_PREFERENCE", choices) != "cumulative"


def receiver(
    endpoint: str | None, protocol: str | None, headers: Mapping[str, str] | None, compression: str | None
) -> Receiver:
    protocol = _choice("protocol", protocol, "PROTOCOL", (HTTP, GRPC))
    url = _grpc_url(endpoint) if protocol == GRPC else _http_url(endpoint)
    from_variable = arguments.request_headers(url, arguments.pairs_in(_variable("HEADERS")))
    return Receiver(
        protocol,
        arguments.without_login(url),
        from_variable | arguments.request_headers(arguments.without_login(url), headers),
        _choice("compression", compression, "COMPRESSION", ("none", "gzip")) == "gzip",
        *map(_setting, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")),
    )


def schedule(interval: float | None, timeout: float | None) -> Schedule:
    if interval is None:
        interval = _milliseconds("OTEL_METRIC_EXPORT_INTERVAL")
    if timeout is None:
        timeout = _milliseconds(_variable("TIMEOUT"))
        # The specification counts this one in milliseconds and the Python SDK in seconds. Nobody means a
        # timeout of under 100 ms, so the size of the number tells which of them the writer followed.
        if timeout is not None and timeout < 0.1:
            timeout *= 1000
    if timeout is None:
        timeout = _milliseconds("OTEL_METRIC_EXPORT_TIMEOUT")
    return Schedule.checked(interval, timeout)


def _http_url(endpoint: str | None) -> SplitResult:
    origin, text = _given("the OTLP endpoint", endpoint, "ENDPOINT", "http://localhost:4318")
    url = arguments.http_url(origin, text, "http://127.0.0.1:4318")
    if origin == "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT":  # The specification says to use this one as it is.
        return url
    return url._replace(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)


def _grpc_url(endpoint: str | None) -> SplitResult:
    origin, text = _given("the OTLP endpoint", endpoint, "ENDPOINT", "http://localhost:4317")
    if isinstance(text, str) and text and "://" not in text:
        insecure = (_setting("INSECURE") or "").lower() == "true"
        text = f"{'http' if insecure else 'https'}://{text}"
    url = arguments.http_url(origin, text, "http://127.0.0.1:4317")
    if url.path.strip("/") or url.query:
        raise ExporterError(
            f"{origin} cannot have a path or a query with gRPC, got {arguments.for_logs(url)}"
        )
    return url


def _choice(name: str, argument: str | None, suffix: str, choices: tuple[str, ...]) -> str:
    origin, text = _given(name, argument, suffix, choices[0])
    if not isinstance(text, str) or text.lower() not in choices:
        raise ExporterError(f"{origin} must be one of {', '.join(choices)}, got {text!r}")
    return text.lower()


def _given(name: str, argument: str | None, suffix: str, default: str) -> tuple[str, str]:
    """Where a setting comes from, for an error message, and its value."""
    return (_variable(suffix), _setting(suffix) or default) if argument is None else (name, argument)


def _milliseconds(variable: str) -> float | None:
    """The variable's value in seconds."""
    text = os.environ.get(variable, "").strip()
    try:
        return arguments.seconds(variable, float(text) / 1000) if text else None
    except (ValueError, ExporterError):
        raise ExporterError(f"{variable} must be a positive number of milliseconds, got {text!r}") from None


def _setting(suffix: str) -> str | None:
    return os.environ.get(_variable(suffix), "").strip() or None


def _variable(suffix: str) -> str:
    """The variable for metrics if it is set, else the one for all signals. Empty counts as not set."""
    specific = f"OTEL_EXPORTER_OTLP_METRICS_{suffix}"
    return specific if os.environ.get(specific, "").strip() else f"OTEL_EXPORTER_OTLP_{suffix}"
