"""Checks on the arguments that several exporters take."""

import math
from numbers import Real

from .errors import ExporterError

# Far beyond any use, and well within what locks, sockets and gRPC can wait for.
_MAX_SECONDS = 1_000_000


def seconds(name: str, value: object, *, may_be_infinite: bool = False) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number <= _MAX_SECONDS or (may_be_infinite and number == math.inf):
            return number
    raise ExporterError(f"{name} must be above 0 and at most {_MAX_SECONDS:,} seconds, got {value!r}")
