"""A table as a problem to learn: what becomes of each column. What is left out or filled in is logged."""

import dataclasses
import logging
import re
import unicodedata
from collections.abc import Sequence
from io import BufferedIOBase

import numpy as np

from ...core.opdef import Array
from ...errors import InvalidArgumentError, ResourceExhaustedError
from .columns import Feature, side_by_side
from .dataset import REGRESSION_HINT, Dataset, split, warn_if_continuous
from .table_numbers import MISSING, Readings, read_numbers
from .table_rows import Column, Table, parse_table

MAX_TABLE_BYTES = 2**29
MAX_CATEGORIES = 100

_NO_CATEGORY = MISSING - {"none", "-"}  # Those two can well be classes or categories.
_IDENTIFIER = re.compile(
    r"(?i:|#|unnamed: \d+|(.*[ _.-])?(id|index|idx|no\.?|nr\.?)|row( ?names?)?)|.*[a-z]I[dD]"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{1,2}}\.?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})"
    rf"([t ]{_CLOCK})?|{_CLOCK}",
    re.IGNORECASE,
)

_log = logging.getLogger("tapewatch")


def read_table(
    stream: BufferedIOBase, label: str | None, ignore: Sequence[str], drop_missing_labels: bool, task: str
) -> Dataset:
    notes: list[str] = []
    missing = MISSING if task == "regression" else _NO_CATEGORY
    table = _labelled_rows(parse_table(text_of(stream), label, ignore), missing, drop_missing_labels, notes)
    readings = {column: read_numbers(column) for column in table.others if not _is_dates(column)}
    marks = {mark for each in readings.values() if each for mark in each.certain_marks}
    if task == "regression":
        labels, names = _quantities(table, marks), None
    else:
        labels, names = _classes(table, marks)
        notes += _single_row_classes(table.label, labels, names)
    training_rows, _ = split(len(labels))
    encoded: list[tuple[Column, Array]] = []
    features = []
    for column in table.others:
        numbers = readings.get(column)
        if why := _why_left_out(column, column not in readings, numbers):
            if column.name or any(column.texts):
                notes.append(f"{column} is left out: {why}")
        elif numbers:
            values, mean = _with_gaps_filled(
                column, numbers.values(marks, table.separator), training_rows, notes
            )
            encoded.append((column, values))
            features.append(Feature(column.name, None, mean, next(iter(marks)) if len(marks) == 1 else None))
        else:
            encoded.append((column, _one_hot(column, notes)))
            features.append(Feature(column.name, sorted(column.texts)))
    if not encoded:
        raise InvalidArgumentError(
            "; ".join([f"nothing but {table.label} is left to learn from", *notes[:5]])
        )
    dataset = Dataset.from_arrays(side_by_side(encoded), labels, task=task)
    for note in (
        notes if len(notes) <= 20 else [*notes[:19], f"and likewise for {len(notes) - 19} more columns"]
    ):
        _log.warning("%s", note)
    return dataclasses.replace(dataset, class_names=names, _label=table.label.name, _features=tuple(features))


def text_of(stream: BufferedIOBase) -> str:
    size = 0
    while chunk := stream.read(2**20):  # Measured first, as a small gzip file can unpack to any size.
        check_table_size(size := size + len(chunk))
    stream.seek(0)
    try:
        return stream.read(size).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(f"line {line} is not UTF-8 text; save the table as CSV UTF-8") from None


def check_table_size(size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise ResourceExhaustedError(
            f"a table may have {MAX_TABLE_BYTES >> 20} MiB of text; save more as an .npz"
        )


def _labelled_rows(table: Table, missing: frozenset[str], drop_others: bool, notes: list[str]) -> Table:
    column = table.label
    is_missing = np.array([text.casefold() in missing for text in column.texts])
    if not is_missing.any():
        return table
    keep, first = ~is_missing[column.codes], int(is_missing.argmax())
    share = f"{len(keep) - keep.sum():,} of {len(keep):,} rows"
    if not keep.any():
        raise InvalidArgumentError(f"{column} holds no label in any row")
    if not drop_others:
        raise column.error(
            first,
            f"the label is {repr(column.texts[first]) if column.texts[first] else 'empty'}; give one, or leave "
            f"out the {share} that have none with --drop-missing-labels or drop_missing_labels=True",
        )
    notes.append(f"{column} has no label in {share}, first on line {column.line(first)}; they are left out")
    return Table(column.select(keep), [other.select(keep) for other in table.others], table.separator)


def _quantities(table: Table, marks: set[str]) -> Array:
    column = table.label
    if (numbers := read_numbers(column)) is None:
        raise InvalidArgumentError(
            f"a regression needs numbers, but {column} holds text such as {column.texts[0][:40]!r}"
        )
    return numbers.values(marks, table.separator)[column.codes]


def _classes(table: Table, marks: set[str]) -> tuple[Array, tuple[str, ...]]:
    """Each row's class, and the classes' names in order."""
    column = table.label
    try:
        numbers = read_numbers(column)
    except InvalidArgumentError:  # Names that are mostly digits, as of playing cards.
        numbers = None
    # Past 2**53, as codes of 16 digits are, different numbers can read as one float. NaN fails this too.
    if numbers and (np.abs(values := numbers.values(marks, table.separator)) < 2**53).all():
        if (fractional := values != np.floor(values)).any():
            text = column.texts[at := int(fractional.argmax())]
            raise column.error(
                at, f"{text!r} is not a whole number; only classes can be learned, so {REGRESSION_HINT}"
            )
        distinct, classes = np.unique(values, return_inverse=True)
        names = tuple(str(int(value)) for value in distinct)
    else:
        _check_letter_case(column)
        names, classes = tuple(sorted(column.texts)), _ranks(column.texts)
    if len(names) < 2:
        raise InvalidArgumentError(
            f"every row of {column} holds {names[0]!r}; two classes or more are needed"
        )
    if len(names) > max(len(column.codes) // 2, 10):
        raise InvalidArgumentError(
            f"{column} has {len(names):,} different values in {len(column.codes):,} rows, so they are not classes"
            + f"; {REGRESSION_HINT}" * bool(numbers)
        )
    if numbers:
        warn_if_continuous(str(column), len(names), len(column.codes))
    return classes[column.codes], names


def _single_row_classes(column: Column, labels: Array, names: tuple[str, ...]) -> list[str]:
    """Among classes of ten rows or more, one with a single row is likely a typing mistake."""
    counts = np.bincount(labels)
    lone = np.flatnonzero((counts[labels] == 1) & (np.median(counts) >= 10))[:5]
    return [
        f"line {column.lines[row]}, {column}: no other row has the label {names[labels[row]]!r}; is it misspelled?"
        for row in lone
    ]


def _check_letter_case(column: Column) -> None:
    first: dict[str, int] = {}
    for at, text in enumerate(column.texts):
        earlier = first.setdefault(text.casefold(), at)
        if earlier != at and len(text) > 1:  # Single letters are classes of their own, as in handwriting.
            other = f"{column.texts[earlier]!r} on line {column.line(earlier)}"
            raise column.error(at, f"{text!r} differs from {other} only in letter case; spell them alike")


def _ranks(texts: list[str]) -> Array:
    return np.argsort(sorted(range(len(texts)), key=texts.__getitem__))


def _is_dates(column: Column) -> bool:
    present = (text for text in column.texts if text.casefold() not in MISSING)
    return all(_DATE.fullmatch(text) for text in present)


def _why_left_out(column: Column, is_dates: bool, numbers: Readings | None) -> str | None:
    rows, distinct = len(column.codes), len(column.texts)
    if all(text.casefold() in MISSING for text in column.texts):
        return "it is empty"
    if is_dates:
        return "it holds dates or times; turn them into numbers to use them"
    if numbers:
        values = next(iter(numbers.by_mark.values()))
        is_identifier = (
            distinct == rows and _IDENTIFIER.fullmatch(column.name) and (values == np.floor(values)).all()
        )
        return "it numbers the rows" if is_identifier else None
    if distinct > min(MAX_CATEGORIES, max(rows // 2, 2)):
        return f"it holds {distinct:,} different texts, such as {column.texts[0][:40]!r}, too many for categories"
    return None


def _with_gaps_filled(
    column: Column, values: Array, training_rows: Array, notes: list[str]
) -> tuple[Array, float]:
    known = values[column.codes[training_rows]]
    known = known[~np.isnan(known)]
    mean = float((known / max(len(known), 1)).sum())
    if (missing := np.isnan(values)).any():
        count, line = int(missing[column.codes].sum()), column.line(int(missing.argmax()))
        notes.append(
            f"{column} has no value in {count:,} of its rows, first on line {line}; its mean, {mean:.6g}, is used there"
        )
        values = np.where(missing, mean, values)
    return values[:, None], mean


def _one_hot(column: Column, notes: list[str]) -> Array:
    if numeric := [text for text in column.texts if re.match(r"\W*\d", text)]:
        notes.append(f"{column} is read as categories, not as numbers, although it holds {numeric[0][:40]!r}")
    first: dict[str, int] = {}
    for at, text in enumerate(column.texts):
        if (earlier := first.setdefault(_bare_spelling(text), at)) != at:
            notes.append(
                f"line {column.line(at)}, {column}: {text!r} and {column.texts[earlier]!r} on line "
                f"{column.line(earlier)} are read as two categories; spell them alike if they are one"
            )
    return np.eye(len(column.texts))[_ranks(column.texts)]


def _bare_spelling(text: str) -> str:
    """Without letter case, accents, a last full stop, or what stands between words. Empty for a missing value."""
    if text.casefold() in _NO_CATEGORY:
        return ""
    return re.sub(
        r"[\u0300-\u036f]|(?<=\w)([ _-](?=[^\W\d])|\.$)", "", unicodedata.normalize("NFD", text.casefold())
    )
