"""Matrix products and einsum."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import find_kernel, kernel_of, set_kernel
from ...ops.algebra import equations
from ...ops.algebra.einsum import EINSUM, EINSUM_GRAD, inserted, without
from ...ops.algebra.linalg import BATCH_MATMUL, MATMUL
from ...ops.nn.fused_matmul import ACTIVATIONS, FUSED_MATMUL
from .native import _channels
from .native._products import matmul, product
from .summation import total

# Below this many products, NumPy's plain loop is done before a matrix product is set up.
_SMALL = 4096

set_kernel(MATMUL, matmul)


@kernel_of(BATCH_MATMUL)
def _batch_matmul(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Any:
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError
    return product(a.mT if transpose_a else a, b.mT if transpose_b else b)


@kernel_of(FUSED_MATMUL)
def _fused_matmul(
    a: Array, b: Array, bias: Array, transpose_a: bool, transpose_b: bool, activation: str | None
) -> Any:
    y = matmul(a, b, transpose_a, transpose_b)
    if bias.shape != y.shape[1:] or (activation is not None and activation not in ACTIVATIONS):
        raise ValueError
    _channels.add_bias_in_place(y, bias, activation == "Relu")
    return y if activation is None or activation == "Relu" else find_kernel(activation, "CPU")(y)


def _arranged(x: Array, term: str, kept: str) -> Any:
    """Takes the diagonals of repeated letters, sums over those not kept, and puts the rest in order."""
    summed = "".join(c for c in dict.fromkeys(term) if c not in kept)
    view = np.einsum(f"{term}->{summed}{kept}", x)
    return total(view, tuple(range(len(summed)))) if summed else view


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

    def matrices(x: Array, term: str, *groups: str) -> Array:
        return _arranged(x, term, "".join(groups)).reshape(
            [math.prod(map(sizes.__getitem__, g)) for g in groups]
        )

    result = product(matrices(a, left, batch, rows, inner), matrices(b, right, batch, inner, columns))
    letters = batch + rows + columns
    return result.reshape([sizes[c] for c in letters]), letters


def _contract(operands: Sequence[Array], terms: Sequence[str], output: str, sizes: Mapping[str, int]) -> Any:
    """Works from left to right."""
    if len(operands) <= 2 and math.prod(sizes.values()) < _SMALL:
        return np.einsum(f"{','.join(terms)}->{output}", *operands)
    result, letters = operands[0], terms[0]
    for at in range(1, len(operands)):
        wanted = output + "".join(terms[at + 1 :])
        result, letters = _contract_pair(result, letters, operands[at], terms[at], wanted, sizes)
    return _arranged(result, letters, output)


@kernel_of(EINSUM)
def _einsum(*operands: Array, equation: str) -> Any:
    return _contract(operands, *equations.plan(equation, tuple([x.shape for x in operands])))


@kernel_of(EINSUM_GRAD)
def _einsum_gradient(g: Array, *others: Array, equation: str, index: int, shape: tuple[int, ...]) -> Any:
    terms, output, sizes = equations.plan(equation, inserted([x.shape for x in others], index, shape))
    if g.shape != tuple([sizes[c] for c in output]):
        raise ValueError
    own, sources = terms[index], (output, *without(terms, index))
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
