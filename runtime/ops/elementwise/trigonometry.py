"""Circular and hyperbolic functions."""

import numpy as np

from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...core.conversion import TensorLike
from ...dtypes import FLOATS, INEXACT
from ..families import elementwise
from .arithmetic import divide_no_nan
from .components import COMPLEX, COMPLEX_ABS
from .powers import rsqrt

sin: Op = elementwise("Sin", np.sin, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: t * cos(x)])
cos: Op = elementwise("Cos", np.cos, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: -t * sin(x)])
tan = elementwise("Tan", np.tan, dtypes=INEXACT, saves=("y",), partials=[lambda t, y: t * (1 + y * y)])
sinh: Op = elementwise("Sinh", np.sinh, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: t * cosh(x)])
cosh: Op = elementwise("Cosh", np.cosh, dtypes=INEXACT, saves=("x",), partials=[lambda t, x: t * sinh(x)])

# `1 - x * x` would cancel near the ends of the domain.
asin = elementwise(
    "Asin", np.arcsin, dtypes=FLOATS, saves=("x",), partials=[lambda t, x: t * rsqrt((1 - x) * (1 + x))]
)
acos = elementwise(
    "Acos", np.arccos, dtypes=FLOATS, saves=("x",), partials=[lambda t, x: -t * rsqrt((1 - x) * (1 + x))]
)
atan = elementwise("Atan", np.arctan, dtypes=FLOATS, saves=("x",), partials=[lambda t, x: t / (1 + x * x)])


def _over_squared_radius(a: Tensor, b: Tensor) -> Tensor:
    """`a / (a * a + b * b)`, without the squares, which overflow or vanish long before it does. 0 at the origin."""
    radius = COMPLEX_ABS(COMPLEX(a, b))
    return divide_no_nan(divide_no_nan(a, radius), radius)


ATAN2 = elementwise(
    "Atan2",
    np.arctan2,
    dtypes=FLOATS,
    saves=("x", "y"),
    partials=[
        lambda t, a, b: t * _over_squared_radius(b, a),
        lambda t, a, b: -t * _over_squared_radius(a, b),
    ],
)


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), from -π to π."""
    return ATAN2(y, x, name=name)
