"""What a process sends: lines of JSON on a Unix socket. The first is a `Hello`, and each later one a `Snapshot`.

A snapshot holds only the cells that changed, but their whole values, so a later one makes good one that was lost.
"""

import dataclasses
import json
import math
import os
import signal
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._cells import MAX_TEXT_LENGTH
from ..buckets import Buckets
from ..descriptor import MetricDescriptor, MetricKind, ValueType
from ..values import Histogram, PercentilePoint, Percentiles, Value

VERSION = 1
MAX_LINE_BYTES = 16 * 2**20
ROWS_IN_A_LINE = 500

STACK_SIGNAL = signal.SIGURG
"""Makes a process write its stacks. It is ignored by default, so it cannot kill one that has no handler."""

# One byte each. The first two are asked of a process on its own socket, which it closes when it has done so.
FLUSH, STACKS = b"f", b"s"
RESEND = b"r"
"""The receiver's reply to a snapshot that it could not read."""

_MAX_FRAMES = 100

T = TypeVar("T")
Labels: TypeAlias = tuple[str, ...]
Row: TypeAlias = tuple[Labels, Value | None, int]
"""A cell's labels, its value (None once it is removed) and, unless it is a gauge's, when it was last at zero."""


def receiver_path(folder: str) -> str:
    return os.path.join(folder, "receiver")


def request_path(folder: str, pid: int) -> str:
    return os.path.join(folder, f"{pid}.requests")


def stacks_path(folder: str, pid: int) -> str:
    return os.path.join(folder, f"{pid}.stacks")


def traceback_path(folder: str, pid: int) -> str:
    return os.path.join(folder, f"{pid}.traceback")


def frames_of(error: BaseException) -> list[str]:
    """Where it was raised, outermost first. Its message and the source's lines may hold secrets, and stay out."""
    frames, link = [], error.__traceback__
    while link is not None:
        code = link.tb_frame.f_code
        frames.append(f'File "{code.co_filename}", line {link.tb_lineno} in {code.co_name}')
        link = link.tb_next
    return frames[-_MAX_FRAMES:]


class Hello(NamedTuple):
    version: int
    pid: int
    parent: int


class Snapshot(NamedTuple):
    thread: int
    """The sender's thread, as the kernel numbers it, or 0 before it has run."""
    rank: int | None
    worker: bool
    """Forked or spawned to help its parent, and not as a rank of its own."""
    cpu_time: float
    declared: list[MetricDescriptor]
    rows: dict[str, list[Row]]
    reaped: list[tuple[int, int]]
    """Children that failed: each one's pid, and its exit code or minus its signal."""
    exception: str
    """The type of the exception that is ending the process, if one is."""
    peer_lost: bool
    """That exception only tells that another process has gone."""
    ending: bool


def encode(message: Hello | Snapshot) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=dataclasses.asdict).encode() + b"\n"


MALFORMED = (ValueError, TypeError, KeyError, OverflowError, RecursionError)
"""What decoding raises for a line that is not as it should be."""


def decode_hello(line: bytes) -> Hello:
    hello = Hello(*map(_count, json.loads(line)))
    if hello.version != VERSION or not 0 < hello.pid < 2**31:
        raise ValueError(f"expected version {VERSION} and a process's id")
    return hello


def decode_snapshot(line: bytes, known: dict[str, MetricDescriptor]) -> Snapshot:
    """`known` holds the metrics that the process has declared before."""
    thread, rank, worker, cpu_time, declared, rows, reaped, exception, peer_lost, ending = json.loads(line)
    if not 0 <= _of(float, cpu_time) < math.inf:
        raise ValueError("CPU time must be finite and not negative")
    new = {descriptor.name: descriptor for descriptor in map(_descriptor, declared)}
    return Snapshot(
        _count(thread),
        None if rank is None else _count(rank),
        _of(bool, worker),
        cpu_time,
        list(new.values()),
        {
            name: [_row(new.get(name) or known[name], *row) for row in cells]
            for name, cells in _of(dict, rows).items()
        },
        [(_count(pid), _whole(code)) for pid, code in reaped],
        _text(exception),
        _of(bool, peer_lost),
        _of(bool, ending),
    )


def _descriptor(fields: Any) -> MetricDescriptor:
    kind, value_type = MetricKind(fields["metric_kind"]), ValueType(fields["value_type"])
    if value_type not in _TYPES_OF_KIND[kind]:
        raise ValueError(f"no metric is of kind {kind.name} and type {value_type.name}")
    exact = {
        "metric_kind": kind,
        "value_type": value_type,
        "label_names": tuple(_of(list, fields["label_names"])),
        "bucket_limits": Buckets(fields["bucket_limits"]).limits if value_type is ValueType.HISTOGRAM else (),
        "percentiles": tuple(map(float, fields["percentiles"])),
    }
    return MetricDescriptor(**fields | exact)


_TYPES_OF_KIND = {
    MetricKind.GAUGE: (ValueType.INT64, ValueType.DOUBLE, ValueType.BOOL, ValueType.STRING),
    MetricKind.CUMULATIVE: (ValueType.INT64, ValueType.DOUBLE, ValueType.HISTOGRAM, ValueType.PERCENTILES),
}


def _row(descriptor: MetricDescriptor, labels: Any, value: Any, start: Any) -> Row:
    if len(_of(list, labels)) != len(descriptor.label_names):
        raise ValueError(f"{descriptor.name} takes {len(descriptor.label_names)} labels")
    return tuple(map(_text, labels)), None if value is None else _value(descriptor, value), _count(start)


def _value(descriptor: MetricDescriptor, value: Any) -> Value:
    is_gauge = descriptor.metric_kind is MetricKind.GAUGE
    match descriptor.value_type:
        case ValueType.INT64:
            return _whole(value) if is_gauge else _count(value)
        case ValueType.DOUBLE:
            if not (is_gauge or 0 <= value < math.inf):
                raise ValueError("a counter must be finite and not negative")
            return _of(float, value)
        case ValueType.BOOL:
            return _of(bool, value)
        case ValueType.STRING:
            return _text(value)
        case ValueType.HISTOGRAM:
            least, greatest, num, total, squares, _, counts = value
            # These two passes are compiled, which counts, since most of what a job sends is buckets.
            if set(map(type, counts)) != {int} or min(counts) < 0:
                raise ValueError("buckets hold whole numbers that are not negative")
            if len(counts) != len(descriptor.bucket_limits) or sum(counts) != _count(num):
                raise ValueError("the buckets do not match the sampler")
            return Histogram(float(least), float(greatest), num, float(total), float(squares), [], counts)
        case ValueType.PERCENTILES:
            least, greatest, mean, stddev, held, num, total, start, end, points = value
            if points and tuple(rank for rank, _ in points) != descriptor.percentiles:
                raise ValueError("the percentiles do not match the sampler")
            return Percentiles(
                float(least), float(greatest), float(mean), float(stddev), _count(held), _count(num), float(total),
                _count(start), _count(end), [PercentilePoint(float(rank), float(at)) for rank, at in points],
            )  # fmt: skip


def _of(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


def _whole(value: object) -> int:
    number = _of(int, value)
    if not -(2**63) <= number < 2**63:
        raise ValueError("a whole number must fit in 64 bits")
    return number


def _count(value: object) -> int:
    number = _whole(value)
    if number < 0:
        raise ValueError("a count cannot be negative")
    return number


def _text(value: object) -> str:
    text = _of(str, value)
    text.encode()  # JSON can spell half of a surrogate pair, which no exporter could send.
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"a text has at most {MAX_TEXT_LENGTH} characters")
    return text
