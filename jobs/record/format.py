"""The stored format: JSON Lines. A header names the version, and each later line is `{"KIND": {...}}`.

Counts are totals since the run began, so any line can be dropped, or lost, without falsifying the rest.
"""

import json
import math
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

FORMAT, VERSION = "tapewatch record", 1
FILE_NAME = "record.jsonl"

Gauge = Annotated[float, "may be negative, or NaN or infinite, which are stored as strings"]
"""A number of any other type is finite and not negative. Times are seconds since the run began."""

_LARGEST = 1e40


class RecordError(Exception):
    """A record cannot be read, or does not hold what is asked of it."""


class Header(NamedTuple):
    format: str
    version: int
    started: float
    """Unix time."""
    program: str
    name: str | None


class RankSample(NamedTuple):
    model: str | None
    """Of several models, the one that has taken most steps."""
    totals: dict[str, float]
    phases: dict[str, float]
    gauges: dict[str, Gauge]


class Sample(NamedTuple):
    time: float
    ranks: dict[str, RankSample]
    """A process without a rank has the key ""."""


class Detail(NamedTuple):
    """What is too large for every sample. Totals are summed over the ranks, and gauges are the highest."""

    time: float
    steps: float
    layers: list[tuple[str, str, dict[str, float], dict[str, Gauge]]]
    """Each one's root, path, totals and gauges."""
    ops: dict[str, dict[str, float]]
    gauges: dict[str, Gauge]
    errors: list[tuple[str, dict[str, str], float]]
    """Each one's metric, labels and count."""


class Steps(NamedTuple):
    """The ends of evenly spaced steps of the lead rank's latest attempt."""

    marks: list[tuple[int, float, float, Gauge | None]]
    """Each one's steps so far, time, time in evaluations and checkpoints, and loss."""


class Stall(NamedTuple):
    time: float
    idle: float
    stacks: list[str]


class Ending(NamedTuple):
    time: float
    state: str
    exit_code: int
    cause: str
    rank: int | None
    traceback: list[str]


Entry = Header | Sample | Detail | Steps | Stall | Ending
_KINDS = {kind.__name__.lower(): kind for kind in (Sample, Detail, Steps, Stall, Ending)}
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


@dataclass
class Record:
    header: Header
    samples: list[Sample] = field(default_factory=list)
    details: list[Detail] = field(default_factory=list)
    steps: Steps = field(default_factory=lambda: Steps([]))
    stalls: list[Stall] = field(default_factory=list)
    ending: Ending | None = None
    damaged_lines: int = 0
    is_open: bool = False
    """Its run is still writing it."""


def encode(entry: Entry) -> bytes:
    content = _plain(entry) if isinstance(entry, Header) else {type(entry).__name__.lower(): _plain(entry)}
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.13g}") if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict) or hasattr(value, "_asdict"):
        return {key: _plain(each) for key, each in getattr(value, "_asdict", lambda: value)().items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def decode(lines: Iterable[bytes]) -> Record:
    """Leaves out damaged lines, and counts them. Kinds and fields that a later release adds are passed over."""
    lines = (line for line in lines if line.strip())
    record = Record(_header(next(lines, b"")))
    for line in lines:
        try:
            ((kind, content),) = json.loads(line).items()
            if kind in _KINDS:
                _add(record, _reader(_KINDS[kind])(content))
        except _DAMAGE:
            record.damaged_lines += 1
    return record


def _header(line: bytes) -> Header:
    try:
        content = json.loads(line)
        if content["format"] == FORMAT:
            if (version := _whole(content["version"])) != VERSION:
                raise RecordError(
                    f"it has version {version} of the format, and this tapewatch reads {VERSION}"
                )
            header: Header = _reader(Header)(content)
            return header
    except _DAMAGE:
        pass
    raise RecordError("it does not begin with a record's header" if line else "it is empty")


def _add(record: Record, entry: Entry) -> None:
    if isinstance(entry, Sample):
        _check_order(record.samples, entry.time)
        record.samples.append(entry)
    elif isinstance(entry, Detail):
        _check_order(record.details, entry.time)
        record.details.append(entry)
    elif isinstance(entry, Steps):
        if any(b[0] <= a[0] or b[1] < a[1] for a, b in zip(entry.marks, entry.marks[1:], strict=False)):
            raise ValueError("steps are out of order")
        record.steps = entry
    elif isinstance(entry, Stall):
        record.stalls.append(entry)
    elif isinstance(entry, Ending):
        record.ending = entry


def _check_order(earlier: list[Sample] | list[Detail], time: float) -> None:
    if earlier and time < earlier[-1].time:
        raise ValueError("time runs backwards")


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A function that makes a value of this type from JSON's, or raises."""
    simple: dict[Any, Callable[[Any], Any]] = {float: _amount, int: _whole, str: _text, Gauge: float}
    if kind in simple:
        return simple[kind]
    origin, parts = get_origin(kind), [_reader(part) for part in get_args(kind) if part is not types.NoneType]
    if origin is None:
        fields = {name: _reader(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}
        return lambda value: kind(*(read(value[name]) for name, read in fields.items()))
    if origin is dict:
        return lambda value: {_text(key): parts[1](each) for key, each in value.items()}
    if origin is list:
        return lambda value: list(map(parts[0], value))
    if origin is tuple:
        return lambda value: tuple(read(each) for read, each in zip(parts, value, strict=True))
    return lambda value: None if value is None else parts[0](value)


def _amount(value: Any) -> float:
    if not 0 <= value < _LARGEST:
        raise ValueError(f"{value} is out of range")
    return float(value)


def _whole(value: Any) -> int:
    return int(_amount(value))


def _text(value: Any) -> str:
    """A file's name may hold a lone surrogate, which could not be written to the report."""
    return str.encode(value, errors="replace").decode()
