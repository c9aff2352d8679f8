"""Checks on the arguments and variables that several exporters take. No message repeats a secret."""

import base64
import math
import os
import re
from collections.abc import Mapping
from numbers import Real
from urllib.parse import SplitResult, unquote, urlsplit

from .errors import ExporterError

# Far beyond any use, and well within what locks, sockets and gRPC can wait for.
MAX_SECONDS = 1_000_000


def seconds(name: str, value: object, *, may_be_infinite: bool = False) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number <= MAX_SECONDS or (may_be_infinite and number == math.inf):
            return number
    raise ExporterError(f"{name} must be above 0 and at most {MAX_SECONDS:,} seconds, got {value!r}")


def pairs_in(variable: str) -> dict[str, str]:
    """An environment variable in OpenTelemetry's form, `key=value,key=value`, with values percent-encoded."""
    pairs = [pair.partition("=") for pair in os.environ.get(variable, "").split(",") if pair.strip()]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise ExporterError(f"{variable} must hold key=value pairs, separated by commas")
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs}


def http_url(name: str, text: object, example: str) -> SplitResult:
    try:
        if isinstance(text, str) and re.fullmatch(r"[!-~]+", text):
            url = urlsplit(text)
            if url.scheme in ("http", "https") and url.hostname and url.port != 0:
                url.hostname.encode("idna")  # As the resolver will, which refuses an empty or overlong label.
                return url
    except ValueError:
        pass
    got = re.sub(r"(?<=//).*@|^[^/]*@|\?.*", "…", text) if isinstance(text, str) else text
    raise ExporterError(f"{name} must be an http or https URL such as {example}, got {got!r}")


def without_login(url: SplitResult) -> SplitResult:
    return url._replace(netloc=url.netloc.rpartition("@")[2], fragment="")


def for_logs(url: SplitResult) -> str:
    return without_login(url)._replace(query="").geturl()


def request_headers(url: SplitResult, given: Mapping[str, str] | None) -> dict[str, str]:
    """The headers with their names in lower case, and the URL's user and password as one more."""
    if not isinstance(given, Mapping | None):
        raise ExporterError(f"headers must be a mapping, not {type(given).__name__}")
    headers = {}
    if url.username is not None:
        login = unquote(f"{url.username}:{url.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise ExporterError("a header's name may hold only ASCII letters, digits, '_', '-' and '.'")
        if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value):
            raise ExporterError(f"the value of header {name!r} must be a str of printable ASCII")
        headers[name.lower()] = value
    return headers
