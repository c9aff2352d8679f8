"""Rounding, and division with a remainder."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core._dispatch import Op
from ...core.opdef import Array, Kernel
from ...dtypes import FLOATS, REALS
from ...errors import InvalidArgumentError
from ..families import elementwise

floor = elementwise("Floor", np.floor, dtypes=FLOATS)
ceil = elementwise("Ceil", np.ceil, dtypes=FLOATS)
round_half_even = elementwise("Round", lambda x: np.rint(x) if x.dtype.kind == "f" else x, dtypes=REALS)


def _division(of_integers: Callable[..., Any], of_floats: Callable[..., Any]) -> Kernel:
    def kernel(x: Array, y: Array) -> Any:
        if x.dtype.kind == "f":
            return of_floats(x, y)
        result = of_integers(x, y)
        if result.size and not y.all():
            raise InvalidArgumentError(f"integer division by zero, in a divisor of shape {y.shape}")
        return result

    return kernel


# TensorFlow floors the rounded quotient, so 1 // 0.1 is 10. NumPy's floor_divide gives 9.
floordiv: Op = elementwise(
    "FloorDiv", _division(np.floor_divide, lambda x, y: np.floor(x / y)), dtypes=REALS, arity=2
)
floormod: Op = elementwise(
    "FloorMod",
    _division(np.mod, np.mod),
    dtypes=REALS,
    saves=("x", "y"),
    partials=[lambda t, x, y: t, lambda t, x, y: -t * floordiv(x, y)],
)
