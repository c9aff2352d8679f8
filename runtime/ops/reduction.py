"""Reductions over axes."""

import math
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..eager._dispatch import Op
from ..eager._tape import Record
from ..eager._tensor import Tensor
from ..eager.conversion import TensorLike, static
from ..eager.opdef import REQUIRED, Array, Kernel
from ..eager.registry import define
from ..errors import InvalidArgumentError
from ..shapes import Dims, TensorSpec
from .arithmetic import divide_no_nan
from .families import linear, total

REDUCTION_ATTRS = {"axis": None, "keepdims": False}


def reduced(x: TensorSpec, axis: Any, keepdims: bool) -> TensorSpec:
    """The shape rule of every reduction."""
    if x.dims is None:
        return x.with_dims(() if axis is None and not keepdims else None)
    axes = shapes.normalize_axes(axis, x.dims)
    return x.with_dims(
        1 if at in axes else size for at, size in enumerate(x.dims) if keepdims or at not in axes
    )


def _sum(x: Array, axis: Any, keepdims: Any) -> Any:
    if not x.ndim:
        shapes.normalize_axes(axis, ())  # NumPy takes axis 0 of a scalar.
    return np.add.reduce(x, axis, x.dtype, keepdims=keepdims)


def _mean(x: Array, axis: Any, keepdims: bool) -> Any:
    if x.dtype.kind in "fc":
        sums = _sum(x, axis, keepdims)
        return sums / (x.size // max(sums.size, 1))
    # Integers are summed wide, and divided toward zero as TensorFlow does.
    sums = _sum(x.astype(f"{x.dtype.kind}8"), axis, keepdims)
    count = max(x.size // max(sums.size, 1), 1)
    return ((sums - np.fmod(sums, count)) // count).astype(x.dtype)


def _spread_spec(g: TensorSpec, shape: Dims, axis: Any, keepdims: bool) -> TensorSpec:
    result = g.with_dims(shapes.checked_sizes(shape))
    shapes.merge(reduced(result, axis, keepdims).dims, g.dims, "the reduced shape and the gradient's")
    return result


def _spread(g: Array, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Array:
    if axis is None and not g.ndim and not keepdims:
        return np.full(shape, g)
    _spread_spec(TensorSpec.of(g.shape, dt.float32), shape, axis, keepdims)
    return np.full(shape, g if keepdims else np.expand_dims(g, axis))


def _spread_mean(g: Array, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Array:
    return _spread(g / (math.prod(shape) // max(g.size, 1)), shape, axis, keepdims)


def _linear_reduction(name: str, kernel: Kernel, spread_kernel: Kernel) -> tuple[Op, Op]:
    """A reduction and its transpose, each the other's gradient."""
    forward: Op = linear(
        name,
        dtypes=dt.NUMBERS,
        attrs=REDUCTION_ATTRS,
        kernel=kernel,
        infer=reduced,
        transpose=lambda op, g: backward(g, shape=op.shape(), **op.attrs),
        kernel_checks_shapes=True,
    )
    backward: Op = linear(
        f"{name}Grad",
        dtypes=dt.INEXACT,
        attrs={"shape": REQUIRED, **REDUCTION_ATTRS},
        fed_attrs=("shape",),
        kernel=spread_kernel,
        infer=_spread_spec,
        transpose=lambda op, g: forward(g, axis=op.attrs["axis"], keepdims=op.attrs["keepdims"]),
        kernel_checks_shapes=True,
    )
    return forward, backward


SUM, SUM_GRAD = _linear_reduction("Sum", _sum, _spread)
MEAN, MEAN_GRAD = _linear_reduction("Mean", _mean, _spread_mean)


def reduce_sum(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return SUM(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def reduce_mean(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return MEAN(input_tensor, axis=static(axis), keepdims=bool(keepdims), name=name)


def _index_spec(x: TensorSpec, axis: int, output_type: dt.DType) -> TensorSpec:
    if output_type not in dt.INDICES:
        raise InvalidArgumentError(f"output_type must be int32 or int64, got {output_type.name}")
    if x.dims is not None and x.dims[shapes.normalize_axis(axis, x.dims)] == 0:
        raise InvalidArgumentError(f"axis {axis} of shape {x.dims} is empty")
    return reduced(x, axis, False).with_dtype(output_type)


ARG_MAX = define(
    "ArgMax",
    inputs={"x": "T"},
    dtypes=dt.REALS | dt.BOOLS,
    attrs={"axis": 0, "output_type": dt.int64},
    kernel=lambda x, axis, output_type: x.argmax(axis).astype(output_type.dtype),
    infer=_index_spec,
    differentiable=False,
)


def argmax(
    input: TensorLike, axis: int | None = None, output_type: dt.DTypeLike = dt.int64, name: str | None = None
) -> Tensor:
    """The first index of the largest value along `axis`, which is 0 by default."""
    return ARG_MAX(
        input, axis=0 if axis is None else static(axis), output_type=dt.as_dtype(output_type), name=name
    )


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
