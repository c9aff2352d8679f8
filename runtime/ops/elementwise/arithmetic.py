"""Elementwise arithmetic, and casts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import dtypes as dt
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, convert_to_tensor, convert_together
from ...core.opdef import Array
from ...core.registry import define
from ...dtypes import COMPLEX, INEXACT, NUMBERS, SIGNED_INTEGERS
from ..families import alike, elementwise, linear, unchanged
from .selection import SELECT

add: Op = elementwise("AddV2", np.add, dtypes=NUMBERS, partials=[lambda t: t, lambda t: t])
subtract: Op = elementwise("Sub", np.subtract, dtypes=NUMBERS, partials=[lambda t: t, lambda t: -t])
negative: Op = elementwise("Neg", np.negative, dtypes=INEXACT | SIGNED_INTEGERS, partials=[lambda t: -t])
multiply: Op = elementwise(
    "Mul",
    np.multiply,
    dtypes=NUMBERS,
    saves=("x", "y"),
    partials=[lambda t, x, y: t * y, lambda t, x, y: t * x],
)
realdiv = elementwise(
    "RealDiv",
    np.divide,
    dtypes=INEXACT,
    saves=("y", "z"),
    partials=[lambda t, y, z: t / y, lambda t, y, z: -t * (z / y)],
)
divide_no_nan: Op = elementwise(
    "DivNoNan",
    lambda x, y: np.where(y == 0, 0, x / y),
    dtypes=INEXACT,
    saves=("y", "z"),
    partials=[lambda t, y, z: divide_no_nan(t, y), lambda t, y, z: -t * divide_no_nan(z, y)],
)
exp = elementwise("Exp", dtypes=INEXACT, saves=("y",), partials=[lambda t, y: t * y])
log = elementwise("Log", np.log, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: t / x])
log1p = elementwise("Log1p", np.log1p, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: t / (1 + x)])


def power_rule(name: str, exponent: float) -> Op:
    """The op that gives `g` times the slope of a power whose value is `y`, where the slope goes as `y ** exponent`.

    It gives 0 wherever `g` is 0, even if `y` is NaN or infinite, as in a branch that `where` did not take.
    """
    op: Op = elementwise(
        name,
        dtypes=INEXACT,
        saves=("x", "z"),
        partials=[lambda t, y, z: SQRT_GRAD(y, 2 * exponent * t * z), lambda t, y, z: op(y, t)],
    )
    return op


SQRT_GRAD = power_rule("SqrtGrad", -1)


def _sqrt_partial(t: Tensor, y: Tensor) -> Tensor:
    """What SqrtGrad gives, but by a division, since users' tests know RealDiv as the origin of a NaN here."""
    if y.dtype in COMPLEX:
        return SQRT_GRAD(y, t)
    return t / SELECT((t != 0) | (y > 0), 2 * y, 1)


sqrt = elementwise("Sqrt", np.sqrt, dtypes=INEXACT, saves=("y",), partials=[_sqrt_partial])

ADD_N: Op = define(
    "AddN",
    cost=costs.per_operand(),
    inputs={"*inputs": "T"},
    dtypes=NUMBERS,
    infer=alike,
    saves=(),
    vjp=lambda op, g: [g] * len(op.needs),
    jvp=lambda op, *tangents: ADD_N(*[t for t in tangents if t is not None]),
)
CONJ: Op = linear(
    "Conj",
    cost=costs.per_output(),
    dtypes=COMPLEX,
    kernel=np.conjugate,
    infer=unchanged,
    transpose=lambda op, g: CONJ(g),
    kernel_checks_shapes=True,
)


def _cast(x: Array, dtype: dt.DType) -> Array:
    return (x if dtype.is_complex or dtype.is_bool else x.real).astype(dtype.dtype)


CAST: Op = linear(
    "Cast",
    cost=costs.COPY,
    attrs={"dtype": attr.dtype()},
    kernel=_cast,
    infer=lambda x, dtype: x.with_dtype(dtype),
    transpose=lambda op, g: CAST(g, dtype=op.dtype()),
    kernel_checks_shapes=True,
)


def cast(x: TensorLike, dtype: dt.DTypeLike, name: str | None = None) -> Tensor:
    """Floats are truncated toward zero, and complex numbers lose their imaginary part."""
    tensor, target = convert_to_tensor(x), dt.as_dtype(dtype)
    return tensor if tensor.dtype is target else CAST(tensor, dtype=target, name=name)


def add_n(inputs: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    return ADD_N(*inputs, name=name)


def conj(x: TensorLike, name: str | None = None) -> Tensor:
    """The complex conjugate. Real numbers come back as they are."""
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype in dt.REALS else CONJ(tensor, name=name)


def divide(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x / y`. Integers are first made floats that can hold them: float32 up to 16 bits, else float64."""
    dtype: Any = getattr(x, "dtype", None) if isinstance(x, Operand) else getattr(y, "dtype", None)
    if isinstance(dtype, dt.DType) and not dtype.is_integer:
        return realdiv(x, y, name=name)
    x, y = convert_together(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        wide = dt.float32 if x.dtype.size <= 2 else dt.float64
        x, y = cast(x, wide), cast(y, wide)
    return realdiv(x, y, name=name)


def xlogy(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0."""
    x, y = convert_together(x, y)
    return x * log(SELECT(x == 0, 1, y))
