"""Max and average pooling over images. Padding counts toward neither."""

from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, static, static_ints
from ...core.opdef import Rule
from ...core.registry import define
from ...errors import UnimplementedError
from ...shapes import Dims, TensorSpec
from ..families import linear
from .windows import Axes, check_format, output_dims, slide, spatial_pair

_ATTRS = {
    "ksize": attr.ints(),
    "strides": attr.ints(),
    "padding": attr.padding(),
    "data_format": attr.text("NHWC"),
}


def pooling_axes(x: Dims, ksize: Any, strides: Any, padding: Any, data_format: str) -> Axes:
    check_format(data_format)
    axes = slide(x, spatial_pair("ksize", ksize), strides, padding)
    if not isinstance(padding, str):
        raise UnimplementedError(f"pooling takes the padding 'SAME' or 'VALID', got {padding}")
    return axes


def _pooled(x: TensorSpec, **attrs: Any) -> TensorSpec:
    return x.with_dims(
        output_dims(x.dims, pooling_axes(x.dims, **attrs), shapes.with_rank(x.dims, 4, "input")[3])
    )


def _unpooled(x: TensorSpec, g: TensorSpec, **attrs: Any) -> TensorSpec:
    shapes.merge(_pooled(x, **attrs).dims, g.dims, "the shapes of the output and its gradient")
    return x.with_dims(shapes.with_rank(x.dims, 4, "input"))


def _picked(x: TensorSpec, t: TensorSpec, **attrs: Any) -> TensorSpec:
    return _pooled(
        x.with_dims(shapes.merge(x.dims, t.dims, "the shapes of the input and its tangent")), **attrs
    )


def _by_winners(name: str, infer: Rule, transpose: Rule) -> Op:
    """An op that moves `g` to or from the places where `x` wins. It is linear in `g`, and flat in `x`."""
    return define(
        name,
        cost=costs.per_input(),
        inputs={"x": "T", "g": "T"},
        dtypes=dt.FLOATS,
        attrs=_ATTRS,
        infer=infer,
        saves=("x",),
        vjp=lambda op, g: (None, transpose(op.saved[0], g, **op.attrs) if op.needs[1] else None),
        jvp=lambda op, _, t: None if t is None else op.op(op.saved[0], t, **op.attrs),
        kernel_checks_shapes=True,
    )


MAX_POOL = define(
    "MaxPool",
    cost=costs.per_input(),
    inputs={"x": "T"},
    dtypes=dt.FLOATS,
    attrs=_ATTRS,
    infer=_pooled,
    saves=("x",),
    vjp=lambda op, g: MAX_POOL_GRAD(op.saved[0], g, **op.attrs),
    jvp=lambda op, t: MAX_POOL_GRAD_GRAD(op.saved[0], t, **op.attrs),
    kernel_checks_shapes=True,
)
MAX_POOL_GRAD: Op = _by_winners(
    "MaxPoolGrad", _unpooled, lambda x, t, **attrs: MAX_POOL_GRAD_GRAD(x, t, **attrs)
)
MAX_POOL_GRAD_GRAD: Op = _by_winners("MaxPoolGradGrad", _picked, MAX_POOL_GRAD)

AVG_POOL: Op = linear(
    "AvgPool",
    cost=costs.per_input(),
    dtypes=dt.FLOATS,
    attrs=_ATTRS,
    infer=_pooled,
    transpose=lambda op, g: AVG_POOL_GRAD(g, shape=op.shape(), **op.attrs),
    kernel_checks_shapes=True,
)
AVG_POOL_GRAD: Op = linear(
    "AvgPoolGrad",
    cost=costs.per_output(),
    dtypes=dt.FLOATS,
    attrs={"shape": attr.ints(fed=True), **_ATTRS},
    infer=lambda g, shape, **attrs: _unpooled(g.with_dims(shapes.checked_sizes(shape)), g, **attrs),
    transpose=lambda op, t: AVG_POOL(t, **{name: op.attrs[name] for name in _ATTRS}),
)


def _pool(
    op: Op, x: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str | None, name: str | None
) -> Tensor:
    return op(
        x,
        ksize=static_ints(ksize),
        strides=static_ints(1 if strides is None else strides),
        padding=static(padding),
        data_format=data_format or "NHWC",
        name=name,
    )


def max_pool2d(
    input: TensorLike,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The largest value of each window, or NaN if it holds one. Of equal values, the first takes the gradient."""
    return _pool(MAX_POOL, input, ksize, strides, padding, data_format, name)


def avg_pool2d(
    input: TensorLike,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The mean of the part of each window that lies inside the image."""
    return _pool(AVG_POOL, input, ksize, strides, padding, data_format, name)
