"""The product over axes. Its derivatives never divide, so they are right at zeros, in any order."""

from typing import Any

from .. import dtypes as dt
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, static
from ..core.registry import define
from ..shapes import TensorSpec
from .families import add_present, alike, safe_conj
from .reduction import SUM, SUM_GRAD, reduced, reduction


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
    return add_present(
        [_moved([*op.inputs], at, t, **op.attrs) for at, t in enumerate(tangents) if t is not None]
    )


# For each element, the product of the others that are reduced with it, differentiated along each direction.
PROD_GRAD: Op = define(
    "ProdGrad",
    cost=costs.per_output(3),
    inputs={"x": "T", "*directions": "T"},
    dtypes=dt.INEXACT,
    attrs={"axis": attr.ints(None)},
    infer=_others_spec,
    vjp=_others_vjp,
    jvp=_others_jvp,
)


def _slopes(op: Record) -> Tensor:
    return PROD_GRAD(op.saved[0], axis=op.attrs["axis"])


PROD = reduction(
    "Prod",
    dtypes=dt.NUMBERS,
    saves=("x",),
    vjp=lambda op, g: SUM_GRAD(g, shape=op.shape(), **op.attrs) * safe_conj(_slopes(op)),
    jvp=lambda op, t: SUM(t * _slopes(op), **op.attrs),
)


def reduce_prod(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return PROD(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)
