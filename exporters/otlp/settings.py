"""Where and how to push: the arguments first, then OpenTelemetry's variables, then the defaults.

The SDK's exporters read the same variables, but keep what they find to themselves. As the specification
asks, a choice or a number that makes no sense in a variable is reported and ignored. A bad argument is an error.
"""

import math
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import SplitResult

from .. import arguments
from ..errors import ExporterError, describe
from ..health import log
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


def push_disabled() -> bool:
    return sdk_disabled() or os.environ.get("OTEL_METRICS_EXPORTER", "").strip().lower() == "none"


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
    checked = Schedule.checked(interval, timeout)
    return replace(checked, timeout=_timeout() or checked.timeout) if timeout is None else checked


def _timeout() -> float | None:
    timeout = _milliseconds(_variable("TIMEOUT"), zero=math.inf)
    if timeout is None:
        return _milliseconds("OTEL_METRIC_EXPORT_TIMEOUT", zero=math.inf)
    # The specification counts this one in milliseconds and the Python SDK in seconds. Nobody means a
    # timeout of under 100 ms, so the size of the number tells which of them the writer followed.
    return timeout * 1000 if timeout < 0.1 else timeout


def _http_url(endpoint: str | None) -> SplitResult:
    origin, text = _origin_and_value("the OTLP endpoint", endpoint, "ENDPOINT", "http://localhost:4318")
    url = arguments.http_url(origin, text, "http://127.0.0.1:4318")
    if origin == "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT":  # The specification says to use this one as it is.
        return url
    return url._replace(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)


def _grpc_url(endpoint: str | None) -> SplitResult:
    origin, text = _origin_and_value("the OTLP endpoint", endpoint, "ENDPOINT", "http://localhost:4317")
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
    origin, text = _origin_and_value(name, argument, suffix, choices[0])
    if isinstance(text, str) and text.lower() in choices:
        return text.lower()
    problem = f"{origin} must be one of {', '.join(choices)}, got {text!r}"
    if argument is not None:
        raise ExporterError(problem)
    log.warning("%s. Using %s.", problem, choices[0])
    return choices[0]


def _origin_and_value(name: str, argument: str | None, suffix: str, default: str) -> tuple[str, str]:
    """Where a setting comes from, for an error message, and its value."""
    return (_variable(suffix), _setting(suffix) or default) if argument is None else (name, argument)


def _milliseconds(variable: str, zero: float | None = None) -> float | None:
    """The variable's value in seconds. `zero` is what 0 stands for, where it is allowed."""
    text = os.environ.get(variable, "").strip()
    with suppress(ValueError):
        if (number := float(text)) > 0:
            return min(number / 1000, arguments.MAX_SECONDS)
        if number == 0 and zero is not None:
            return zero
    if text:
        log.warning("%s must be a positive number of milliseconds, got %r. It is ignored.", variable, text)
    return None


def _setting(suffix: str) -> str | None:
    return os.environ.get(_variable(suffix), "").strip() or None


def _variable(suffix: str) -> str:
    """The variable for metrics if it is set, else the one for all signals. Empty counts as not set."""
    specific = f"OTEL_EXPORTER_OTLP_METRICS_{suffix}"
    return specific if os.environ.get(specific, "").strip() else f"OTEL_EXPORTER_OTLP_{suffix}"
