"""From a CSV or TSV file's text to its columns of cells. The `csv` module does the reading."""

import csv
import itertools
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO

import numpy as np

from ...core.opdef import Array
from ...core.registry import did_you_mean
from ...errors import DataLossError, InvalidArgumentError, NotFoundError

USUAL_LABELS = ("label", "class", "target", "y")
_SEPARATORS = "\t;|, "
"""In order of preference: a decimal comma can put as many commas in each row as a separator would."""
_SAMPLE_ROWS = 100
_CELLS_AT_ONCE = 2**16
_LINE_BREAK = re.compile(r"\r\n?|\n")
_INVISIBLE = re.compile(r"[\0\xad\u200b\u200e\u200f\ufeff]|\x1b\[[0-9;]*m")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)

_Row = tuple[int, list[str]]


@dataclass(frozen=True, eq=False)
class Column:
    """Each distinct cell is held, and so interpreted, once. Row `i` holds `texts[codes[i]]`."""

    name: str
    number: int
    texts: list[str]
    codes: Array
    lines: Array

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.number}"

    def line(self, text: int) -> int:
        """The first line that holds `texts[text]`."""
        return int(self.lines[(self.codes == text).argmax()])

    def error(self, text: int, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"line {self.line(text)}, {self}: {cause}")

    def select(self, rows: Array) -> "Column":
        """The column as it would be if the table had only these rows."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Column(self.name, self.number, [self.texts[at] for at in used], codes, self.lines[rows])


@dataclass(frozen=True)
class Table:
    label: Column
    others: list[Column]
    separator: str


@dataclass(frozen=True)
class Rows:
    """A table without a label."""

    columns: list[Column]
    separator: str
    header_line: int

    def named(self, name: str, occurrence: int) -> Column:
        names = [column.name for column in self.columns]
        if len(found := _matches(names, name, {_folded(name)})) <= occurrence:
            raise _no_such_column(names, self.header_line, name)
        return self.columns[found[occurrence]]


def parse_rows(text: str, names: Sequence[str]) -> Rows:
    """The header is the first line that has one of these names."""
    source, wanted = StringIO(text.rstrip("\x1a"), newline=""), set(map(_folded, names))
    first = _sample(source, "\t")[:1]
    # One column needs no separator.
    if len(names) == 1 and first and set(map(_folded, first[0][1])) == wanted:
        rows = _rows(source, "\t")
        line, header = next(rows)
        return Rows(_columns(header, rows), "," if "," not in text else "\t", line)
    separator, line, header, rows = _split(source, wanted)
    return Rows(_columns(header, rows), separator, line)


def _split(source: StringIO, wanted: set[str]) -> tuple[str, int, list[str], Iterator[_Row]]:
    """The separator, the header's line, the header, and the rows below it."""
    # CleverCSV is not used, since a title line can make it split at the bars or spaces inside cells.
    separator = max(_SEPARATORS, key=lambda each: _lines_that_agree(_sample(source, each)))
    sample = _sample(source, separator)
    header_line = _header_line(sample, wanted)
    rows = itertools.dropwhile(lambda row: row[0] < header_line, _rows(source, separator))
    _, header = next(rows)
    if header[0] == "#" and separator == " " and _width(sample[-1][1]) == _width(header) - 1:
        header = header[1:]  # As np.savetxt marks it.
    return separator, header_line, header, rows


def parse_table(text: str, label: str | None, ignore: Sequence[str] = ()) -> Table:
    wanted = set(USUAL_LABELS) if label is None else {_folded(label)}
    separator, header_line, header, rows = _split(StringIO(text.rstrip("\x1a"), newline=""), wanted)
    names = [normalized(cell) for cell in header]
    ignored = _ignored(names, header_line, ignore)
    at = _label_index(names, header_line, label, wanted, ignored)
    columns = _columns(header, rows)
    _check_header_is_no_row(header_line, columns[at], columns)
    others = [column for index, column in enumerate(columns) if index != at and index not in ignored]
    return Table(columns[at], others, separator)


def normalized(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())


def _folded(name: str) -> str:
    return normalized(name.replace("_", " ").replace("-", " ")).casefold().removeprefix("# ")


def _rows(source: StringIO, separator: str) -> Iterator[_Row]:
    """Rows with the line on which each begins, less blank rows and comments."""
    source.seek(0)
    reader, line = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (cells[0].startswith("#") and _count_filled(cells) == 1):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataLossError(f"line {line}: {error}; look for a stray or unclosed quote") from None


def _sample(source: StringIO, separator: str) -> list[_Row]:
    rows = []
    with suppress(DataLossError):  # Quotes look misplaced under the wrong separator.
        for row in itertools.islice(_rows(source, separator), _SAMPLE_ROWS):
            rows.append(row)
    return rows


def _lines_that_agree(rows: list[_Row]) -> int:
    """How many lines are in rows with the commonest number of cells, that being two or more.

    Rows would be the wrong unit, as a wrong separator makes several rows of one that has a quoted line break.
    """
    lines: Counter[int] = Counter()
    for _, cells in rows:
        if len(cells) > 1:
            lines[len(cells)] += 1 + sum(len(_LINE_BREAK.findall(cell)) for cell in cells)
    return max(lines.values(), default=0)


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _width(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _header_line(sample: list[_Row], wanted: set[str]) -> int:
    """A title, or a note such as `Target:,species`, is narrower than the table below it."""
    rows = [(line, cells) for line, cells in sample if _width(cells) > 1]
    if not rows:
        raise InvalidArgumentError(
            "there is no table here: it needs a header and rows of two or more cells, "
            "separated by commas, semicolons or tabs"
        )
    usual = Counter(_width(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    wide = [row for row in rows if _width(row[1]) >= usual]
    # A row with a number in it is data, and what follows data is no header, whatever words it holds.
    data = next((line for line, cells in wide if any(map(_is_number, cells))), rows[-1][0])
    named = (line for line, cells in wide + rows if line <= data and wanted & set(map(_folded, cells)))
    return next(named, wide[0][0])


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?", cell.strip()) is not None


def _matches(names: list[str], exact: str | None, folded: set[str]) -> list[int]:
    found = [at for at, name in enumerate(names) if name == exact]
    return found or [at for at, name in enumerate(names) if _folded(name) in folded]


def _ignored(names: list[str], line: int, ignore: Sequence[str]) -> set[int]:
    ignored: set[int] = set()
    for name in ignore:
        if not (found := _matches(names, name, {_folded(name)})):
            raise _no_such_column(names, line, name, " Name each column on its own." if "," in name else "")
        ignored.update(found)
    return ignored


def _label_index(names: list[str], line: int, label: str | None, wanted: set[str], ignored: set[int]) -> int:
    named = _matches(names, label, wanted)
    found = [at for at in named if at not in ignored]
    if label is not None and named and not found:
        raise InvalidArgumentError(f"column {names[named[0]]!r} holds the label, so it cannot be ignored")
    numbers = _stray_numbers(names)
    if numbers and (names[found[0]] in numbers if found else 2 * len(numbers) >= _count_filled(names)):
        raise InvalidArgumentError(
            f"line {line} holds numbers where the columns' names should be; add a header row"
        )
    if len(found) == 1:
        return found[0]
    if found:
        which = " and ".join(f"{at + 1} ({names[at]!r})" for at in found[:5])
        raise InvalidArgumentError(
            f"line {line}: columns {which} could each be the label; rename one, or give --label"
        )
    if label is None:
        raise InvalidArgumentError(
            f"say which column holds the label, with --label or label=; there are {_listed(names)}"
        )
    raise _no_such_column(names, line, label)


def _stray_numbers(names: list[str]) -> list[str]:
    """The names that are numbers, unless they count up from 0, as pandas names columns."""
    numbers = [name for name in names if _is_number(name)]
    return [] if len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))] else numbers


def _check_header_is_no_row(line: int, label: Column, columns: list[Column]) -> None:
    """A column `spam` may well hold the label `spam`, so the other names must look like data too."""
    if label.name not in label.texts or _is_number(label.name):
        return
    others = [column for column in columns if column is not label]
    repeated = sum(column.name in column.texts for column in others)
    if _stray_numbers([column.name for column in others]) or 2 * repeated >= len(others):
        raise InvalidArgumentError(
            f"line {line} looks like the rows below it, and {label.name!r} is one of the labels; add a header row"
        )


def _no_such_column(names: list[str], line: int, name: str, advice: str = "") -> NotFoundError:
    return NotFoundError(
        f"line {line} names no column {name!r}, only {_listed(names)}.{advice or did_you_mean(name, names)}"
    )


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 20 else [*names[:15], "…", *names[-4:]]
    return ", ".join(repr(name[:40]) for name in shown)


def _columns(header: list[str], rows: Iterator[_Row]) -> list[Column]:
    width, lines = _width(header), array("i")
    numbering: list[dict[str, int]] = [defaultdict(itertools.count().__next__) for _ in range(width)]
    codes = [array("i") for _ in range(width)]
    last: _Row = (0, [])
    while chunk := list(itertools.islice(rows, max(_CELLS_AT_ONCE // width, 16))):
        chunk = [row for row in chunk if row[1] != header]  # Files that were joined repeat it.
        for line, cells in chunk:
            if len(cells) != width and (len(cells) < width or _width(cells) > width):
                raise _wrong_cell_count(line, cells, width)
            lines.append(line)
            last = line, cells
        by_column = zip(*(cells for _, cells in chunk), strict=False)
        for numbers, so_far, texts in zip(numbering, codes, by_column, strict=False):
            so_far.extend(map(numbers.__getitem__, texts))
    if not lines:
        raise InvalidArgumentError("the table has a header but no rows")
    columns = [
        _column(normalized(header[at]), at + 1, list(numbering[at]), np.asarray(codes[at]), np.asarray(lines))
        for at in range(width)
    ]
    for column, cell in zip(columns, last[1], strict=False):
        if _SUMMARY.fullmatch(normalized(cell)) and (column.codes == column.codes[-1]).sum() == 1:
            raise column.error(
                column.codes[-1], f"{cell!r} looks like a summary of the rows above; delete that row"
            )
    return columns


def _wrong_cell_count(line: int, cells: list[str], width: int) -> InvalidArgumentError:
    if len(cells) < width:
        count, hint = len(cells), "if it is a note, delete it; otherwise the row is cut short"
    else:
        count, hint = _width(cells), "name every column, and quote a cell that holds the separator"
    return InvalidArgumentError(
        f"line {line} has {count} cell{'s' * (count > 1)}, but the header has {width}; {hint}"
    )


def _column(name: str, number: int, cells: list[str], codes: Array, lines: Array) -> Column:
    """Cells that differ only in spaces or invisible marks become one."""
    distinct: dict[str, int] = {}
    merged = np.array([distinct.setdefault(normalized(cell), len(distinct)) for cell in cells], np.int32)
    return Column(name, number, list(distinct), merged[codes], lines)
