"""`tw.print`, and the text of a tensor."""

import pprint
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import nest
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tensor import Operand
from ..core.opdef import Array
from ..core.registry import define
from ..errors import ArgumentValueError

_STREAMS = ("stdout", "stderr")


class _Gap:
    """Marks the place of a tensor in the text of a structure. The repr of a string never has this character."""

    def __repr__(self) -> str:
        return "\0"


def template_of(values: Sequence[Any], separator: str) -> tuple[list[str], list[Operand]]:
    """The tensors among the values, and the pieces of text before, between and after them."""
    pieces, tensors = [""], []
    for at, value in enumerate(values):
        tensors += [x for x in nest.flatten(value) if isinstance(x, Operand)]
        marked = nest.map_structure(lambda x: _Gap() if isinstance(x, Operand) else x, value)
        first, *rest = [value] if isinstance(value, str) else pprint.pformat(marked).split("\0")
        pieces[-1] += separator * bool(at) + first
        pieces += rest
    return pieces, tensors


def fill_template(template: Sequence[str], arrays: Sequence[Array], summarize: int) -> str:
    return (
        "".join(text + _text(x, summarize) for text, x in zip(template, arrays, strict=False)) + template[-1]
    )


def _text(array: Array, summarize: int, depth: int = 1) -> str:
    """In TensorFlow's format, with `summarize` entries from each end of an axis, or all if it is negative."""
    if not array.ndim:
        return _number(array[()])
    count = len(array)
    shown = (
        range(count)
        if summarize < 0 or count <= 2 * summarize
        else [*range(summarize), None, *range(-summarize, 0)]
    )
    separator = " " if array.ndim == 1 else "\n" * (array.ndim - 1) + " " * depth
    return f"[{separator.join('...' if at is None else _text(array[at, ...], summarize, depth + 1) for at in shown)}]"


def _number(value: Any) -> str:
    """A float gets few digits if they identify it, and else all that its type can need."""
    if value.dtype.kind in "biu":
        return str(int(value))
    if value.dtype.kind == "c":
        return f"({value.real:g},{value.imag:g})"
    few, many = (15, 17) if value.dtype == np.float64 else (6, 9)
    short = f"{float(value):.{few}g}"
    return short if value.dtype.type(float(short)) == value else f"{float(value):.{many}g}"


def check_template(template: Any, count: int) -> None:
    if not isinstance(template, tuple) or len(template) != count + 1:
        raise ArgumentValueError(
            f"a template for {count} tensor(s) has {count + 1} pieces, got {template!r:.80}"
        )


def _no_outputs(*values: Any, template: tuple[str, ...], summarize: int, stream: str) -> list[Any]:
    check_template(template, len(values))
    if stream not in _STREAMS:
        raise ArgumentValueError(f"output_stream must be sys.stdout or sys.stderr, got {stream!r}")
    return []


def _write(*values: Array, template: tuple[str, ...], summarize: int, stream: str) -> tuple[()]:
    getattr(sys, stream).write(fill_template(template, values, summarize))
    return ()


PRINT: Op = define(
    "PrintV2",
    inputs={"*values": dt.ALL},
    attrs={"template": attr.nested(str)(), "summarize": attr.instance(int)(), "stream": attr.text()},
    multiple=True,
    kernel=_write,
    infer=_no_outputs,
    cost=costs.COPY,
    differentiable=False,
    stateful=True,
)


def print_tensors(
    *inputs: Any,
    output_stream: Any = "stderr",
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> None:
    """Writes values to standard error, at every call of a traced function and in order with its other effects."""
    template, tensors = template_of(inputs, sep)
    template[-1] += end
    stream = next((each for each in _STREAMS if output_stream is getattr(sys, each)), output_stream)
    PRINT(
        *tensors,
        template=tuple(template),
        summarize=3 if summarize is None else summarize,
        stream=stream,
        name=name,
    )
