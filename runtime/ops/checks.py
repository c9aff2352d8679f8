"""Ops that give their input back if it is finite, or of the expected shape, and else raise."""

from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import TensorLike
from ..core.opdef import Array
from ..errors import ArgumentValueError
from ..shapes import Dims, TensorSpec
from .families import linear, unchanged


def what_is_not_finite(*arrays: Array) -> str:
    """`Inf`, `NaN` or `Inf and NaN`, in TensorFlow's words."""
    tests = {"Inf": np.isinf, "NaN": np.isnan}
    return " and ".join(word for word, test in tests.items() if any(test(x).any() for x in arrays))


CHECK_NUMERICS: Op = linear(
    "CheckNumerics",
    cost=costs.per_input(),
    dtypes=dt.FLOATS | dt.HALVES,
    attrs={"message": attr.text()},
    infer=unchanged,
    transpose=lambda op, g: CHECK_NUMERICS(g, message=f"the gradient of {op.attrs['message']}"),
    stateful=True,
    kernel_checks_shapes=True,
)


def check_numerics(tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """The tensor, unless it or, later, its gradient holds NaN or infinity. No pass removes the check."""
    return CHECK_NUMERICS(tensor, message=str(message), name=name)


def _ensured(x: TensorSpec, shape: Dims) -> TensorSpec:
    if not shapes.compatible(x.dims, shape):
        raise ArgumentValueError(f"expected a tensor of shape {shape}, got {x.dims}")
    return x.with_dims(shapes.merge(x.dims, shapes.checked_sizes(shape)))


ENSURE_SHAPE: Op = linear(
    "EnsureShape",
    attrs={"shape": attr.ints()},
    kernel=lambda x, shape: x,
    infer=_ensured,
    cost=costs.FREE,
    transpose=lambda op, g: g,
)


def ensure_shape(x: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """The tensor, with a shape that tracing may rely on and that is checked when it runs. None is any size."""
    return ENSURE_SHAPE(x, shape=shapes.as_dims(shape), name=name)
