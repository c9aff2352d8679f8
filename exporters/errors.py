"""What goes wrong: an error when an exporter starts, and a counted failure afterwards."""

from dataclasses import dataclass
from enum import StrEnum


class ExporterError(Exception):
    """An exporter cannot start as configured. One that has started never raises."""


class Reason(StrEnum):
    """The values of the label `reason` of /tapewatch/export/failures."""

    CONNECTION = "connection"
    TIMEOUT = "timeout"
    THROTTLED = "throttled"
    UNAVAILABLE = "unavailable"
    UNAUTHORIZED = "unauthorized"
    REDIRECT = "redirect"
    REJECTED = "rejected"
    PARTIAL = "partial"
    TOO_LARGE = "too_large"
    BAD_REPLY = "bad_reply"
    FILE = "file"
    INTERNAL = "internal"


@dataclass(frozen=True)
class Failure:
    """Why data was not wholly accepted."""

    reason: Reason
    detail: str
    retryable: bool = False
    retry_after: float | None = None
    """The seconds for which the receiver asked to be left alone."""
    unconfirmed: bool = False
    """The data went out, and may have been taken."""
    rejected_points: int = 0

    @classmethod
    def internal(cls, error: Exception) -> "Failure":
        # prometheus-client appends the whole metric family to an error's arguments.
        return cls(Reason.INTERNAL, f"{type(error).__name__}: {error!s:.200}")


def describe(error: BaseException) -> str:
    """An error in a few words, without the number that an OSError puts first."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
