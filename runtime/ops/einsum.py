"""Sums of products in Einstein's notation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike
from ..core.opdef import Array
from ..core.registry import define
from ..shapes import Dims, TensorSpec
from . import equations
from .families import safe_conj, total

_DTYPES = dt.INEXACT | dt.INDICES
# Below this many products, NumPy's plain loop is done before a matrix product is set up.
_SMALL = 4096


def _contract_pair(
    a: Array, left: str, b: Array, right: str, wanted: str, sizes: Mapping[str, int]
) -> tuple[Array, str]:
    """One batched matrix product that sums over every letter that is not wanted. Also gives the result's letters."""
    unique = dict.fromkeys(left + right)
    batch, inner = (
        "".join(c for c in unique if c in left and c in right and (c in wanted) == kept)
        for kept in (True, False)
    )
    rows, columns = ("".join(c for c in unique if c in wanted and c not in other) for other in (right, left))

    def arranged(x: Array, term: str, *groups: str) -> Array:
        moved = np.einsum(f"{term}->{''.join(groups)}", x)
        return moved.reshape([math.prod(sizes[c] for c in group) for group in groups])

    product = arranged(a, left, batch, rows, inner) @ arranged(b, right, batch, inner, columns)
    letters = batch + rows + columns
    return product.reshape([sizes[c] for c in letters]), letters


def _contract(operands: Sequence[Array], terms: Sequence[str], output: str, sizes: Mapping[str, int]) -> Any:
    """Works from left to right."""
    if len(operands) <= 2 and math.prod(sizes.values()) < _SMALL:
        return np.einsum(f"{','.join(terms)}->{output}", *operands)
    result, letters = operands[0], terms[0]
    for at in range(1, len(operands)):
        wanted = output + "".join(terms[at + 1 :])
        result, letters = _contract_pair(result, letters, operands[at], terms[at], wanted, sizes)
    return np.einsum(f"{letters}->{output}", result)


def _einsum(*operands: Array, equation: str) -> Any:
    return _contract(operands, *equations.plan(equation, tuple([x.shape for x in operands])))


def _einsum_spec(*operands: TensorSpec, equation: str) -> TensorSpec:
    return TensorSpec.of(equations.output_dims(equation, [x.dims for x in operands]), operands[0].dtype)


def _inserted(others: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*others[:index], item, *others[index:])


def _without(items: Sequence[Any], index: int) -> tuple[Any, ...]:
    return (*items[:index], *items[index + 1 :])


def _gradient(g: Array, *others: Array, equation: str, index: int, shape: tuple[int, ...]) -> Any:
    terms, output, sizes = equations.plan(equation, _inserted([x.shape for x in others], index, shape))
    if g.shape != tuple([sizes[c] for c in output]):
        raise ValueError
    own, sources = terms[index], (output, *_without(terms, index))
    unique = "".join(dict.fromkeys(own))
    reached = "".join(c for c in unique if any(c in source for source in sources))
    values = _contract((g, *others), sources, reached, sizes)
    if reached == own:
        return values
    # A repeated letter took a diagonal, and one that is nowhere else was summed over.
    result = np.zeros(shape, g.dtype)
    np.einsum(f"{own}->{unique}", result)[...] = values.reshape(
        [sizes[c] if c in reached else 1 for c in unique]
    )
    return result


def _gradient_spec(g: TensorSpec, *others: TensorSpec, equation: str, index: int, shape: Dims) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    forward = _einsum_spec(*_inserted(others, index, result), equation=equation)
    shapes.merge(forward.dims, g.dims, "the output's shape and the gradient's")
    return result


def _by_operand(g: Tensor, operands: Sequence[Tensor], index: int, shape: Any, equation: str) -> Tensor:
    others = map(safe_conj, _without(operands, index))
    return EINSUM_GRAD(g, *others, equation=equation, index=index, shape=shape)


def _einsum_vjp(op: Record, g: Tensor) -> list[Tensor | None]:
    return [
        _by_operand(g, op.inputs, at, op.shape(at), op.attrs["equation"]) if needed else None
        for at, needed in enumerate(op.needs)
    ]


def _gradient_vjp(op: Record, h: Tensor) -> list[Tensor | None]:
    """`h` takes the place of the operand that was left out."""
    (g, *others), equation, index = op.inputs, op.attrs["equation"], op.attrs["index"]
    conjugates = _inserted([safe_conj(x) for x in others], index, h)
    results = [EINSUM(*conjugates, equation=equation) if op.needs[0] else None]
    for at, needed in enumerate(op.needs[1:]):
        slot = at + (at >= index)
        attrs = {"equation": equation, "index": slot, "shape": op.shape(at + 1)}
        results.append(EINSUM_GRAD(safe_conj(g), *_without(conjugates, slot), **attrs) if needed else None)
    return results


def _multilinear_jvp(op: Record, *tangents: Tensor | None) -> Tensor | None:
    moved = [_inserted(_without(op.inputs, at), at, t) for at, t in enumerate(tangents) if t is not None]
    return total([op.op(*inputs, **op.attrs) for inputs in moved])


EINSUM: Op = define(
    "Einsum",
    inputs={"*operands": "T"},
    dtypes=_DTYPES,
    attrs={"equation": attr.text()},
    kernel=_einsum,
    infer=_einsum_spec,
    vjp=_einsum_vjp,
    jvp=_multilinear_jvp,
    kernel_checks_shapes=True,
)
# The gradient of operand `index`, which has the shape `shape`, from the output's and the other operands.
EINSUM_GRAD: Op = define(
    "EinsumGrad",
    inputs={"g": "T", "*others": "T"},
    dtypes=dt.INEXACT,
    attrs={"equation": attr.text(), "index": attr.ints(), "shape": attr.ints(fed=True)},
    kernel=_gradient,
    infer=_gradient_spec,
    vjp=_gradient_vjp,
    jvp=_multilinear_jvp,
    kernel_checks_shapes=True,
)


def einsum(equation: str, *inputs: TensorLike, optimize: Any = None, name: str | None = None) -> Tensor:
    """Only the axes under an ellipsis broadcast. Operands are contracted from left to right, whatever `optimize`."""
    return EINSUM(*inputs, equation=equation, name=name)
