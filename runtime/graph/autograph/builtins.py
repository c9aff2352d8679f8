"""Python's built-in functions, for the traced tensors on which they would fail."""

import functools
from collections.abc import Callable
from typing import Any

from ... import dtypes as dt
from ...ops.assertions import assert_equal
from ...ops.elementwise.arithmetic import cast
from ...ops.elementwise.selection import maximum, minimum
from ...ops.lookup.ranges import arange
from ...ops.shaping import shape
from ..streams import Stream, Zipped
from .iterables import Rows, has_traced_length, is_traced


def _range(*bounds: Any) -> Any:
    return arange(*bounds) if any(map(is_traced, bounds)) else range(*bounds)


def _len(value: Any, /) -> Any:
    return shape(value)[0] if is_traced(value) and has_traced_length(value) else len(value)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if isinstance(iterable, Stream):
        return Zipped(iterable._counter(start), iterable)
    if not has_traced_length(iterable):
        return enumerate(iterable, start)
    rows = Rows.of(iterable)
    return Rows(rows.length, lambda at: (at + start, rows.row(at)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if iterables and all(isinstance(each, Stream) for each in iterables):
        return Zipped(*iterables)
    if not any(map(has_traced_length, iterables)):
        return zip(*iterables, strict=strict)
    columns = [Rows.of(each) for each in iterables]
    for each in columns[1:] if strict else ():
        assert_equal(each.length, columns[0].length, "zip(strict=True): the lengths differ")
    length = functools.reduce(minimum, [each.length for each in columns])
    return Rows(length, lambda at: tuple(each.row(at) for each in columns))


def _reversed(sequence: Any, /) -> Any:
    if not has_traced_length(sequence):
        return reversed(sequence)
    rows = Rows.of(sequence)
    return Rows(rows.length, lambda at: rows.row(rows.length - 1 - at))


def _number(python: type, dtype: dt.DType) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        return cast(args[0], dtype) if len(args) == 1 and is_traced(args[0]) else python(*args, **kwargs)

    return convert


def _extreme(python: Callable[..., Any], op: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and not kwargs and any(map(is_traced, args)):
            return functools.reduce(op, args)
        return python(*args, **kwargs)

    return extreme


OVERLOADS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(len): _len,
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(int): _number(int, dt.int32),
    id(float): _number(float, dt.float32),
    id(bool): _number(bool, dt.bool),
    id(min): _extreme(min, minimum),
    id(max): _extreme(max, maximum),
}
"""By the identity of the built-in, since what a program calls need not be hashable."""
