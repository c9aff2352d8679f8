"""The product over axes. Its derivatives never divide, so they are right at zeros, in any order."""

import math
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, static
from ..core.opdef import Array
from ..core.registry import define
from ..shapes import TensorSpec
from .families import alike, safe_conj, total
from .reduction import REDUCTION_ATTRS, SUM, SUM_GRAD, check_scalar_axis, reduced


def _prod(x: Array, axis: Any, keepdims: Any) -> Any:
    check_scalar_axis(x, axis)
    return np.multiply.reduce(x, axis, x.dtype, keepdims=keepdims)


def _times(a: Array, b: Array) -> Array:
    """Multiplies numbers that have a coefficient, along the first axis, for each subset of some infinitesimals."""
    return np.array([sum(a[s] * b[m ^ s] for s in range(m + 1) if s & m == s) for m in range(len(a))])


def _products_before(terms: Array) -> Array:
    """For each place along the last axis, the product of the terms before it."""
    result = np.zeros_like(terms)
    result[0, ..., :1] = 1
    result[..., 1:] = terms[..., :-1]
    if len(terms) == 1:
        return result.cumprod(-1)
    for power in range((terms.shape[-1] - 1).bit_length()):
        step = 1 << power
        result[..., step:] = _times(result[..., step:], result[..., :-step])
    return result


def _product_of_others(x: Array, *directions: Array, axis: Any) -> Array:
    if not x.size:
        return x
    axes = shapes.normalize_axes(axis, x.shape)
    order = [*(at for at in range(x.ndim) if at not in axes), *axes]
    length = math.prod(x.shape[at] for at in axes)
    terms = np.zeros((1 << len(directions), x.size // length, length), x.dtype)
    for at, value in enumerate((x, *directions)):
        terms[(1 << at) >> 1] = value.transpose(order).reshape(-1, length)
    others = _times(_products_before(terms), _products_before(terms[..., ::-1])[..., ::-1])[-1]
    return others.reshape([x.shape[at] for at in order]).transpose([order.index(at) for at in range(x.ndim)])


def _others_spec(x: TensorSpec, *directions: TensorSpec, axis: Any) -> TensorSpec:
    reduced(x, axis, False)
    return alike(x, *directions)


def _moved(inputs: list[Tensor], at: int, t: Tensor, axis: Any) -> Tensor:
    """The derivative of ProdGrad as input `at` moves along `t`. It is symmetric, so it serves both modes."""
    x, *directions = inputs
    return PROD_GRAD(x, t, *[d for index, d in enumerate(directions, 1) if index != at], axis=axis)


def _others_vjp(op: Record, g: Tensor) -> list[Tensor | None]:
    inputs = [safe_conj(x) for x in op.inputs]
    return [_moved(inputs, at, g, **op.attrs) if needed else None for at, needed in enumerate(op.needs)]


def _others_jvp(op: Record, *tangents: Tensor | None) -> Tensor | None:
    return total([_moved([*op.inputs], at, t, **op.attrs) for at, t in enumerate(tangents) if t is not None])


# For each element, the product of the others that are reduced with it, differentiated along each direction.
PROD_GRAD: Op = define(
    "ProdGrad",
    inputs={"x": "T", "*directions": "T"},
    dtypes=dt.INEXACT,
    attrs={"axis": attr.ints(None)},
    kernel=_product_of_others,
    infer=_others_spec,
    vjp=_others_vjp,
    jvp=_others_jvp,
)


def _slopes(op: Record) -> Tensor:
    return PROD_GRAD(op.saved[0], axis=op.attrs["axis"])


PROD = define(
    "Prod",
    inputs={"x": "T"},
    dtypes=dt.NUMBERS,
    attrs=REDUCTION_ATTRS,
    kernel=_prod,
    infer=reduced,
    saves=("x",),
    vjp=lambda op, g: SUM_GRAD(g, shape=op.shape(), **op.attrs) * safe_conj(_slopes(op)),
    jvp=lambda op, t: SUM(t * _slopes(op), **op.attrs),
    kernel_checks_shapes=True,
)


def reduce_prod(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return PROD(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)
