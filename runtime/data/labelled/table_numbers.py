"""Numbers as tables spell them: with a decimal point or comma, grouped digits, a currency or a per cent sign."""

import math
import re
from dataclasses import dataclass

import numpy as np

from ...core.opdef import Array
from .table_rows import Column

MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\u2013", "\u2014", ".", "\\n"}
)

_SIGN = r"[-+\u2212]"
_NUMBER = {
    mark: re.compile(
        rf"(?P<sign>{_SIGN}?)(?P<before>[$€£¥]?) ?(?P<late_sign>{_SIGN}?)(?=[{mark}]?[0-9])"
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{other} '\u2019])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]+)? ?(?P<after>[$€£¥%]?)"
    )
    for mark, other in (".,", ",.")
}
_INFINITE = re.compile(rf"{_SIGN}?inf(inity)?", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"[-+\u2212(<>=~'$€£¥ ]*[0-9.,][0-9.,' ]*[-)%$€£¥ ]*")


@dataclass(frozen=True, eq=False)
class Readings:
    """A column's distinct cells, under each decimal mark that fits them all. A missing one is NaN."""

    column: Column
    by_mark: dict[str, Array]

    @property
    def certain_marks(self) -> set[str]:
        """The decimal mark, if only one fits."""
        return set(self.by_mark) if len(self.by_mark) == 1 else set()

    def values(self, marks_elsewhere: set[str], separator: str) -> Array:
        """Where both marks fit, as in 1,234, the table's other columns decide."""
        first, *others = self.by_mark.values()
        if not others or not (differs := (first != others[0]) & ~np.isnan(first)).any():
            return first
        text = self.column.texts[at := int(differs.argmax())]
        if len(marks_elsewhere) == 1:
            return self.by_mark[next(iter(marks_elsewhere))]
        if separator == "," and not any("," in each for each in self.column.texts):
            return self.by_mark["."]
        raise self.column.error(
            at,
            f"{text!r} could be {first[at]:g} or {others[0][at]:g}, and nothing else in the table says which; "
            "save it with commas between cells, decimal points and no thousands separators",
        )


def read_numbers(column: Column) -> Readings | None:
    """None for a column of text. One that is mostly numbers must be wholly numbers."""
    present = np.array([text.casefold() not in MISSING for text in column.texts])
    rows = np.bincount(column.codes, minlength=len(present))
    parsed = {mark: [_parse(text, mark) for text in column.texts] for mark in _NUMBER}
    values = {mark: np.array([value for value, _ in each]) for mark, each in parsed.items()}
    fits = {mark: ~np.isnan(each) for mark, each in values.items()}
    doubtful = np.flatnonzero(present & ~fits["."] & ~fits[","])
    words = [at for at in doubtful if not _LIKE_A_NUMBER.fullmatch(column.texts[at])]
    if not (fits["."] | fits[","]).any() or 2 * rows[words].sum() >= rows[present].sum():
        return None
    if len(doubtful):
        cause = f"{column.texts[doubtful[0]][:60]!r} is not a number, as most of the column is"
        remedy = "correct or empty the cell, or leave the column out with --ignore or ignore="
        raise column.error(doubtful[0], f"{cause}; {remedy}")
    by_mark = {mark: values[mark] for mark in values if fits[mark][present].all()}
    if not by_mark:
        one, other = sorted(int((present & ~fit).argmax()) for fit in fits.values())
        raise _clash(column, other, one, "decimal marks")
    mark = next(iter(by_mark))
    if (infinite := np.isinf(by_mark[mark])).any():
        raise column.error(at := int(infinite.argmax()), f"{column.texts[at][:60]!r} is not a finite number")
    units = {parsed[mark][at][1]: at for at in np.flatnonzero(present & (by_mark[mark] != 0))[::-1]}
    if len(units) > 1:
        one, other, *_ = sorted(units.values())
        raise _clash(column, other, one, "units")
    return Readings(column, by_mark)


def _clash(column: Column, at: int, earlier: int, what: str) -> Exception:
    this, that = column.texts[at], column.texts[earlier]
    return column.error(at, f"{this!r} and {that!r} on line {column.line(earlier)} have different {what}")


def _parse(text: str, mark: str) -> tuple[float, str]:
    """The value, NaN if there is none, and the unit."""
    match = _NUMBER[mark].fullmatch(text)
    if match is None or (match["sign"] and match["late_sign"]):
        return math.inf if _INFINITE.fullmatch(text) else math.nan, ""
    whole = match["whole"].replace(match["group"], "") if match["group"] else match["whole"]
    value = float(f"0{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    negative = (match["sign"] or match["late_sign"]) not in ("", "+")
    return -value if negative else value, match["before"] + match["after"]
