"""Einsum equations: what they say of shapes, and the plan that a kernel follows."""

import functools
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from ... import shapes
from ...errors import InvalidArgumentError
from ...shapes import Dims

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


@functools.lru_cache(maxsize=256)
def parse(equation: str) -> tuple[tuple[str, ...], str]:
    """The inputs' terms and the output's, with `.` for an ellipsis."""
    match = _EQUATION.fullmatch("".join(equation.split())) if isinstance(equation, str) else None
    if match is None:
        raise InvalidArgumentError(f"{equation!r} is not an equation such as 'bij,bjk->bik'")
    inputs = match[1].replace("...", ".")
    if match[2] is None:
        once = sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
        return tuple(inputs.split(",")), "." * ("." in inputs) + "".join(once)
    output = match[2].replace("...", ".")
    for label in output.replace(".", ""):
        if output.count(label) > 1 or label not in inputs:
            raise InvalidArgumentError(f"the output of {equation!r} repeats {label!r}, or no input has it")
    return tuple(inputs.split(",")), output


def _divided(term: str, dims: Dims) -> tuple[tuple[int | None, ...], Dims]:
    """The sizes that the letters stand for, and those that the ellipsis does."""
    head, dot, tail = term.partition(".")
    if dims is None:
        return (None,) * len(head + tail), None if dot else ()
    if len(dims) < len(head + tail) or (not dot and len(dims) > len(head)):
        raise InvalidArgumentError(f"the term {term.replace('.', '...')!r} does not fit shape {dims}")
    end = len(dims) - len(tail)
    return dims[: len(head)] + dims[end:], dims[len(head) : end]


def output_dims(equation: str, operands: Sequence[Dims]) -> Dims:
    terms, output = parse(equation)
    if len(terms) != len(operands):
        raise InvalidArgumentError(f"{equation!r} takes {len(terms)} operand(s), got {len(operands)}")
    sizes: dict[str, int | None] = {}
    batch: Dims = ()
    for term, dims in zip(terms, operands, strict=True):
        named, rest = _divided(term, dims)
        batch = shapes.broadcast(batch, rest)
        for label, size in zip(term.replace(".", ""), named, strict=True):
            if not shapes.same_size(sizes.get(label), size):
                got = " and ".join(map(str, operands))
                raise InvalidArgumentError(
                    f"in {equation!r}, {label!r} is both {sizes[label]} and {size}, for {got}"
                )
            sizes[label] = sizes.get(label) if size is None else size
    head, dot, tail = output.partition(".")
    if not dot and batch:
        raise InvalidArgumentError(f"the output of {equation!r} needs an ellipsis for the axes {batch}")
    if dot and batch is None:
        return None
    return shapes.checked_sizes((*map(sizes.get, head), *(batch or ()), *map(sizes.get, tail)))


class Plan(NamedTuple):
    """An equation in which every axis has a letter, and every letter one size."""

    terms: tuple[str, ...]
    output: str
    sizes: dict[str, int]


@functools.lru_cache(maxsize=256)
def plan(equation: str, operands: tuple[tuple[int, ...], ...]) -> Plan:
    """An axis that broadcasts gets a letter of its own, so that it is summed away like any other."""
    dims = output_dims(equation, operands) or ()
    terms, output = parse(equation)
    spare = [letter for letter in string.ascii_letters if letter not in equation]

    def fresh() -> str:
        if not spare:
            raise InvalidArgumentError(f"{equation!r} needs more than {len(string.ascii_letters)} letters")
        return spare.pop()

    start = output.find(".")
    batch = (
        [(fresh(), size) for size in dims[start : start + len(dims) - len(output) + 1]] if start >= 0 else []
    )
    spelled = []
    for term, shape in zip(terms, operands, strict=True):
        rest = _divided(term, shape)[1] or ()
        pairs = zip(rest, batch[len(batch) - len(rest) :], strict=True)
        spelled.append(
            term.replace(".", "".join(letter if n == size else fresh() for n, (letter, size) in pairs))
        )
    sizes = {label: n for pair in zip(spelled, operands, strict=True) for label, n in zip(*pair, strict=True)}
    return Plan(tuple(spelled), output.replace(".", "".join(letter for letter, _ in batch)), sizes)
