"""Norms and spreads, and clipping by norm."""

import math
from typing import Any

import numpy as np

from .. import dtypes as dt
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, static
from ..core.opdef import Array
from ..core.registry import define
from ..errors import ConversionError, InvalidArgumentError
from ..shapes import TensorSpec
from .elementwise.arithmetic import cast, divide_no_nan, realdiv, sqrt
from .elementwise.components import IMAG, REAL, absolute
from .elementwise.powers import power, square
from .elementwise.selection import SELECT
from .extremes import reduce_max
from .families import total
from .reduction import SUM, reduce_mean, reduce_sum


def _inexact(value: TensorLike, function: str) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype not in dt.INEXACT:
        raise ConversionError(
            f"{function} takes {dt.describe(dt.INEXACT)}, got {tensor.dtype.name}; use tw.cast"
        )
    return tensor


def _squared_magnitude(x: Tensor) -> Tensor:
    return square(REAL(x)) + square(IMAG(x)) if x.dtype.is_complex else square(x)


def reduce_variance(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean, with no correction for a sample."""
    x = _inexact(input_tensor, "reduce_variance")
    return reduce_mean(_squared_magnitude(x - reduce_mean(x, axis, keepdims=True)), axis, keepdims, name)


def reduce_std(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return sqrt(reduce_variance(input_tensor, axis, keepdims), name=name)


def norm(
    tensor: TensorLike,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The p-norm of vectors along one axis, or of all the values. With two axes, the norm of matrices.

    A matrix has the norms "fro" (or "euclidean"), 1 and infinity.
    """
    x, ord, axis, keep = _inexact(tensor, "norm"), static(ord), static(axis), bool(keepdims)
    matrix = isinstance(axis, tuple) and len(axis) == 2
    if isinstance(axis, tuple) and len(axis) not in (1, 2):
        raise InvalidArgumentError(f"norm takes one axis, two or None, got {axis}")
    if ord == "euclidean" or ord == ("fro" if matrix else 2):
        result = sqrt(reduce_sum(_squared_magnitude(x), axis, keep), name=name)
    elif matrix and ord in (1, math.inf):
        summed = axis[0 if ord == 1 else 1]
        result = reduce_max(reduce_sum(absolute(x), summed, keepdims=True), axis, keep, name)
    elif matrix or not isinstance(ord, int | float) or not ord > 0:
        allowed = "'fro', 1 or inf for matrices" if matrix else "'euclidean' or a positive number for vectors"
        raise InvalidArgumentError(f"norm takes an ord of {allowed}, got {ord!r}")
    elif ord in (1, math.inf):
        result = (reduce_sum if ord == 1 else reduce_max)(absolute(x), axis, keep, name)
    else:
        result = power(reduce_sum(absolute(x) ** ord, axis, keep), 1 / ord, name=name)
    return cast(result, x.dtype)


def clip_by_norm(t: TensorLike, clip_norm: TensorLike, axes: Any = None, name: str | None = None) -> Tensor:
    """Scales down whatever has an L2 norm over `axes` above `clip_norm`."""
    x = convert_to_tensor(t)
    squares = reduce_sum(square(x), axes, keepdims=True)
    nonzero = squares != 0
    excess = SELECT(nonzero, sqrt(SELECT(nonzero, squares, 1)), 0) / clip_norm  # The root has no slope at 0.
    return realdiv(x, SELECT(excess < 1, 1, excess), name=name)


def _global_norm(*values: Array) -> Any:
    flat = [value.ravel("K") for value in values]
    squares = sum(float(x.dot(x)) for x in flat)
    if squares == math.inf:  # The squares of float32 overflow long before their root does.
        squares = sum(float(np.square(x, dtype=np.float64).sum()) for x in flat)
    return values[0].dtype.type(math.sqrt(squares))


def _global_norm_spec(*values: TensorSpec) -> TensorSpec:
    if not values:
        raise InvalidArgumentError("takes at least one tensor")
    return values[0].with_dims(())


def _global_norm_jvp(op: Record, *tangents: Tensor | None) -> Tensor | None:
    dots = total([SUM(t * x) for t, x in zip(tangents, op.inputs, strict=True) if t is not None])
    return divide_no_nan(dots, op.outputs[0])


GLOBAL_NORM = define(
    "GlobalNorm",
    inputs={"*values": "T"},
    dtypes=dt.FLOATS,
    kernel=_global_norm,
    infer=_global_norm_spec,
    vjp=lambda op, g: [x * divide_no_nan(g, op.outputs[0]) for x in op.inputs],
    jvp=_global_norm_jvp,
    kernel_checks_shapes=True,
)


def global_norm(t_list: Any, name: str | None = None) -> Tensor:
    """The L2 norm of all the tensors together. Any None among them is left out."""
    return GLOBAL_NORM(*[t for t in t_list if t is not None] or [0.0], name=name)


def clip_by_global_norm(
    t_list: Any, clip_norm: TensorLike, use_norm: TensorLike = None, name: str | None = None
) -> tuple[list[Tensor | None], Tensor]:
    """Scales all the tensors alike, so that their global norm is at most `clip_norm`. Also gives the norm before.

    None stays None. If the norm is not finite, every value becomes NaN.
    """
    tensors = [None if t is None else convert_to_tensor(t) for t in t_list]
    length = global_norm(tensors, name) if use_norm is None else convert_to_tensor(use_norm)
    excess = length / clip_norm
    divisor = SELECT(excess <= 1, 1, excess) + (length - length)
    return [None if t is None else t / divisor for t in tensors], length
