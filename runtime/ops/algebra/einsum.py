"""Sums of products in Einstein's notation."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike
from ...core.registry import define
from ...shapes import Dims, TensorSpec
from ..families import add_present, safe_conj
from . import equations

_DTYPES = dt.INEXACT | dt.INDICES


def _einsum_spec(*operands: TensorSpec, equation: str) -> TensorSpec:
    return TensorSpec.of(equations.output_dims(equation, [x.dims for x in operands]), operands[0].dtype)


def inserted(others: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*others[:index], item, *others[index:])


def without(items: Sequence[Any], index: int) -> tuple[Any, ...]:
    return (*items[:index], *items[index + 1 :])


def _gradient_spec(g: TensorSpec, *others: TensorSpec, equation: str, index: int, shape: Dims) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    forward = _einsum_spec(*inserted(others, index, result), equation=equation)
    shapes.merge(forward.dims, g.dims, "the output's shape and the gradient's")
    return result


def _by_operand(g: Tensor, operands: Sequence[Tensor], index: int, shape: Any, equation: str) -> Tensor:
    others = map(safe_conj, without(operands, index))
    return EINSUM_GRAD(g, *others, equation=equation, index=index, shape=shape)


def _einsum_vjp(op: Record, g: Tensor) -> list[Tensor | None]:
    return [
        _by_operand(g, op.inputs, at, op.shape(at), op.attrs["equation"]) if needed else None
        for at, needed in enumerate(op.needs)
    ]


def _gradient_vjp(op: Record, h: Tensor) -> list[Tensor | None]:
    """`h` takes the place of the operand that was left out."""
    (g, *others), equation, index = op.inputs, op.attrs["equation"], op.attrs["index"]
    conjugates = inserted([safe_conj(x) for x in others], index, h)
    results = [EINSUM(*conjugates, equation=equation) if op.needs[0] else None]
    for at, needed in enumerate(op.needs[1:]):
        slot = at + (at >= index)
        attrs = {"equation": equation, "index": slot, "shape": op.shape(at + 1)}
        results.append(EINSUM_GRAD(safe_conj(g), *without(conjugates, slot), **attrs) if needed else None)
    return results


def _multilinear_jvp(op: Record, *tangents: Tensor | None) -> Tensor | None:
    moved = [inserted(without(op.inputs, at), at, t) for at, t in enumerate(tangents) if t is not None]
    return add_present([op.op(*inputs, **op.attrs) for inputs in moved])


def _flops(equation: str, operands: Sequence[TensorSpec]) -> float:
    """Of contracting from left to right, as the kernel does."""
    terms, output, sizes = equations.plan(equation, tuple(tuple(x.shape) for x in operands))[:3]
    held, flops = set(terms[0]), 0
    for at, term in enumerate(terms[1:], 2):
        met = held | set(term)
        held = met & set("".join((output, *terms[at:])))
        flops += math.prod(sizes[letter] for letter in met) * (1 if held == met else 2)
    return flops if len(terms) > 1 else costs.size(operands[0])


def _gradient_flops(call: costs.Call) -> float:
    others, index = call.inputs[1:], call.attrs["index"]
    return _flops(call.attrs["equation"], [*others[:index], call.outputs[0], *others[index:]])


EINSUM: Op = define(
    "Einsum",
    cost=costs.Cost(
        lambda call: _flops(call.attrs["equation"], call.inputs), key=operator.itemgetter("equation")
    ),
    inputs={"*operands": "T"},
    dtypes=_DTYPES,
    attrs={"equation": attr.text()},
    infer=_einsum_spec,
    vjp=_einsum_vjp,
    jvp=_multilinear_jvp,
    kernel_checks_shapes=True,
)
# The gradient of operand `index`, which has the shape `shape`, from the output's and the other operands.
EINSUM_GRAD: Op = define(
    "EinsumGrad",
    cost=costs.Cost(_gradient_flops, key=operator.itemgetter("equation", "index")),
    inputs={"g": "T", "*others": "T"},
    dtypes=dt.INEXACT,
    attrs={"equation": attr.text(), "index": attr.ints(), "shape": attr.ints(fed=True)},
    infer=_gradient_spec,
    vjp=_gradient_vjp,
    jvp=_multilinear_jvp,
    kernel_checks_shapes=True,
)


def einsum(equation: str, *inputs: TensorLike, optimize: Any = None, name: str | None = None) -> Tensor:
    """Only the axes under an ellipsis broadcast. Operands are contracted from left to right, whatever `optimize`."""
    return EINSUM(*inputs, equation=equation, name=name)
