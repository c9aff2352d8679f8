"""How a table's columns became features, and the same encoding for new rows."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.opdef import Array
from ...core.registry import did_you_mean
from ...errors import ResourceExhaustedError
from .table_numbers import MISSING, read_numbers
from .table_rows import Column, Rows

MAX_BYTES = 2**34
"""Of one array, uncompressed."""


@dataclass(frozen=True)
class Feature:
    name: str
    categories: Sequence[str] | None = None
    """In the order of their one-hot places. None for a column of numbers."""
    mean: float = 0.0
    """What stands in for a missing number."""
    decimal_mark: str | None = None
    """The training table's, where it showed one."""


def encode_rows(rows: Rows, features: Sequence[Feature]) -> Array:
    seen: Counter[str] = Counter()
    columns = []
    for feature in features:  # Columns of one name keep their order.
        columns.append(rows.named(feature.name, seen[feature.name]))
        seen[feature.name] += 1
    pairs = list(zip(columns, features, strict=True))
    readings = {column: read_numbers(column) for column, feature in pairs if feature.categories is None}
    marks = {mark for each in readings.values() if each for mark in each.certain_marks}
    encoded = []
    for column, feature in pairs:
        if feature.categories is not None:
            encoded.append((column, _one_hot(column, feature.categories)))
            continue
        if numbers := readings[column]:
            values = numbers.values(marks or set(feature.decimal_mark or ""), rows.separator)
        else:
            values = _all_missing(column)
        if (missing := np.isnan(values)).any():
            logging.getLogger("tapewatch").warning(
                "%s has no value on line %d; the training mean, %.6g, is used for such rows",
                *(column, column.line(int(missing.argmax())), feature.mean),
            )
        encoded.append((column, np.where(missing, feature.mean, values)[:, None]))
    return side_by_side(encoded)


def _all_missing(column: Column) -> Array:
    """For a column that `read_numbers` took for text. The error names a cell that is surely no number."""
    present = [at for at, text in enumerate(column.texts) if text.casefold() not in MISSING]
    if present:
        at = min(present, key=lambda at: column.texts[at][-1].isdigit())
        raise column.error(at, f"{column.texts[at][:60]!r} is not a number, as this column was in training")
    return np.full(len(column.texts), np.nan)


def _one_hot(column: Column, categories: Sequence[str]) -> Array:
    places = {text: at for at, text in enumerate(categories)}
    for at, text in enumerate(column.texts):
        if text not in places:
            known = ", ".join(repr(each[:40]) for each in categories[:10]) + ", …" * (len(categories) > 10)
            raise column.error(
                at, f"training saw no {text[:60]!r}, only {known}.{did_you_mean(text, categories)}"
            )
    return np.eye(len(categories))[[places[text] for text in column.texts]]


def side_by_side(encoded: Sequence[tuple[Column, Array]]) -> Array:
    """Each array has a row of features for each of its column's distinct cells."""
    rows, width = len(encoded[0][0].codes), sum(lookup.shape[1] for _, lookup in encoded)
    if rows * width * 8 > MAX_BYTES:
        raise ResourceExhaustedError(
            f"{rows:,} rows of {width:,} features are above the limit of {MAX_BYTES >> 30} GiB"
        )
    features, at = np.empty((rows, width)), 0
    for column, lookup in encoded:
        features[:, at : at + lookup.shape[1]] = lookup[column.codes]
        at += lookup.shape[1]
    return features
