"""Powers and roots, and `expm1`."""

import numpy as np

from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...dtypes import FLOATS, INEXACT, NUMBERS, SIGNED_INTEGERS
from ..families import elementwise
from .arithmetic import exp, log, power_rule
from .selection import SELECT

square = elementwise("Square", np.square, dtypes=NUMBERS, saves=("x",), partials=[lambda t, x: 2 * (t * x)])
squared_difference = elementwise(
    "SquaredDifference",
    lambda x, y: np.square(x - y),
    dtypes=FLOATS | SIGNED_INTEGERS,
    saves=("x", "y"),
    partials=[lambda t, x, y: t * (2 * (x - y)), lambda t, x, y: t * (2 * (y - x))],
)
RECIPROCAL_GRAD, RSQRT_GRAD = power_rule("ReciprocalGrad", 2), power_rule("RsqrtGrad", 3)
reciprocal = elementwise(
    "Reciprocal", lambda x: 1 / x, dtypes=INEXACT, saves=("y",), partials=[lambda t, y: RECIPROCAL_GRAD(y, t)]
)
rsqrt = elementwise(
    "Rsqrt", lambda x: 1 / np.sqrt(x), dtypes=INEXACT, saves=("y",), partials=[lambda t, y: RSQRT_GRAD(y, t)]
)
# `y + 1` would lose the small derivative at a very negative x.
expm1 = elementwise("Expm1", np.expm1, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: t * exp(x)])


def _by_base(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    # The derivative of x**0 is 0 everywhere, but at 0 the plain formula is 0 * inf.
    return t * (y * power(x, SELECT((x == 0) & (y == 0), 0, y - 1)))


def _by_exponent(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    # A base that has no logarithm contributes nothing, as in TensorFlow.
    return t * (z * log(SELECT(x != 0 if x.dtype.is_complex else x > 0, x, 1)))


power: Op = elementwise(
    "Pow", dtypes=INEXACT | SIGNED_INTEGERS, saves=("x", "y", "z"), partials=[_by_base, _by_exponent]
)
