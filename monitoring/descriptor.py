"""A metric's definition, and the limits on it."""

import re
from dataclasses import dataclass
from enum import IntEnum

MAX_NAME_LENGTH = 200
MAX_DESCRIPTION_LENGTH = 4096
MAX_LABELS = 32
MAX_WINDOW = 1_000_000
DEFAULT_MAX_CELLS = 10_000

_NAME = re.compile(r"/?[A-Za-z][A-Za-z0-9_.-]*(/[A-Za-z0-9_.-]+)*")
_LABEL_NAME = re.compile(r"[A-Za-z][ -~]*")
_UNIT = re.compile(r"([A-Za-z%]+|\{\w+\})(/([A-Za-z]+|\{\w+\}))?|1/[A-Za-z]+|", re.ASCII)


class MetricKind(IntEnum):
    GAUGE = 0
    CUMULATIVE = 1


class ValueType(IntEnum):
    INT64 = 0
    HISTOGRAM = 1
    STRING = 2
    BOOL = 3
    PERCENTILES = 4
    DOUBLE = 5


@dataclass(frozen=True)
class MetricDescriptor:
    """All that defines a metric. Two declarations with equal descriptors share their cells."""

    name: str
    description: str
    label_names: tuple[str, ...]
    metric_kind: MetricKind
    value_type: ValueType
    unit: str = ""
    max_cells: int = DEFAULT_MAX_CELLS
    callback: bool = False
    bucket_limits: tuple[float, ...] = ()
    percentiles: tuple[float, ...] = ()
    max_samples: int = 0

    def __post_init__(self) -> None:
        _check_text("a metric's name", self.name, MAX_NAME_LENGTH)
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"invalid metric name {self.name!r}: expected a path such as /app/requests, which starts "
                "with a letter and holds only ASCII letters, digits, '_', '-' and '.'"
            )
        _check_text(f"the description of {self.name}", self.description, MAX_DESCRIPTION_LENGTH)
        self._check_labels()
        self._check_unit()
        if not isinstance(self.max_cells, int) or not 1 <= self.max_cells < 2**63:
            raise ValueError(f"{self.name}: max_cells must be a positive int, got {self.max_cells!r}")
        if self.value_type is ValueType.PERCENTILES:
            self._check_window()

    @property
    def kind_name(self) -> str:
        """The kind in words, such as `counter` or `int gauge`."""
        if self.is_counter:
            return "counter" if self.value_type is ValueType.INT64 else "double counter"
        return _KIND_NAMES[self.value_type]

    @property
    def is_counter(self) -> bool:
        is_number = self.value_type in (ValueType.INT64, ValueType.DOUBLE)
        return is_number and self.metric_kind is MetricKind.CUMULATIVE

    def _check_labels(self) -> None:
        if len(self.label_names) > MAX_LABELS:
            raise ValueError(f"{self.name} has {len(self.label_names)} labels; the limit is {MAX_LABELS}")
        for label in self.label_names:
            _check_text(f"a label name of {self.name}", label, MAX_NAME_LENGTH)
            if not _LABEL_NAME.fullmatch(label):
                raise ValueError(
                    f"{self.name}: invalid label name {label!r}: expected ASCII text that starts with a letter"
                )

    def _check_unit(self) -> None:
        _check_text(f"the unit of {self.name}", self.unit, 63)
        if self.unit == "1":
            raise ValueError(f"{self.name}: a ratio has no unit; leave out unit='1'")
        if not _UNIT.fullmatch(self.unit):
            raise ValueError(
                f"{self.name}: invalid unit {self.unit!r}: expected one such as 's', 'By', 'By/s' or '{{request}}'"
            )

    def _check_window(self) -> None:
        ranks = self.percentiles
        if not ranks or not all(0 <= p <= 100 for p in ranks) or list(ranks) != sorted(set(ranks)):
            raise ValueError(
                f"{self.name}: percentiles must strictly ascend within [0, 100], got {list(ranks)}"
            )
        if not isinstance(self.max_samples, int) or not 1 <= self.max_samples <= MAX_WINDOW:
            raise ValueError(
                f"{self.name}: max_samples must be an int from 1 to {MAX_WINDOW:,}, got {self.max_samples!r}"
            )


_KIND_NAMES = {
    ValueType.INT64: "int gauge",
    ValueType.DOUBLE: "double gauge",
    ValueType.BOOL: "bool gauge",
    ValueType.STRING: "string gauge",
    ValueType.HISTOGRAM: "sampler",
    ValueType.PERCENTILES: "percentile sampler",
}


def _check_text(what: str, text: object, limit: int) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if len(text) > limit:
        raise ValueError(f"{what} has {len(text):,} characters; the limit is {limit:,}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} is not valid UTF-8: {text!a}") from None
