"""Sends an export over HTTP, and says what the outcome means for the data that it carried."""

import math
import re
import ssl
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from ..monitoring import http_client
from ..monitoring.http_client import RequestError, Response
from .errors import Failure, Reason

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


def send(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    tls: ssl.SSLContext | None,
    deadline: float,
) -> Response | Failure:
    """Follows no redirect, as that could drop the body or hand the headers to another host."""
    try:
        response = http_client.request(
            method, url, headers, body, tls=tls, deadline=deadline, max_bytes=MAX_REPLY_BYTES
        )
    except RequestError as error:
        return _broken(error)
    return response if 200 <= response.status < 300 else refusal(response)


def printable(text: str) -> str:
    """A receiver's words, cut down to what is safe in one line of a log."""
    return re.sub(r"[^!-~]+", " ", text[:300]).strip()


def refusal(response: Response) -> Failure:
    """What a status other than 2xx means."""
    status, explanation = response.status, printable(response.body.decode("latin-1"))
    return Failure(
        _STATUS_REASONS.get(status) or _CLASS_REASONS.get(status // 100, Reason.BAD_REPLY),
        f"HTTP {status}" + (f" ({explanation})" if explanation else ""),
        retryable=status in (429, 502, 503, 504),
        retry_after=_retry_after(response.headers.get("Retry-After", "")),
        unconfirmed=status == 504,  # A proxy passed the data on, and gave up waiting.
    )


def _broken(error: RequestError) -> Failure:
    if not isinstance(error.cause, OSError):
        return Failure(Reason.BAD_REPLY, str(error), unconfirmed=error.sent)
    reason = Reason.TIMEOUT if isinstance(error.cause, TimeoutError) else Reason.CONNECTION
    retryable = not isinstance(error.cause, ssl.SSLCertVerificationError)
    return Failure(reason, str(error), retryable=retryable, unconfirmed=error.sent)


def _retry_after(text: str) -> float | None:
    """Seconds, from either form of the header."""
    try:
        date = parsedate_tz(text)
        delay = float(text) if date is None else mktime_tz(date) - time.time()
    except (ValueError, OverflowError):
        return None
    return max(delay, 0) if math.isfinite(delay) else None
