"""Convolution. The forms for sequences, for single channels and in transpose all run as the ops of `conv2d`.

A convolution and its two gradients are each bilinear, and the gradients of any one are the other two.
"""

import math
from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_to_tensor, convert_together, static, static_ints
from ...errors import InvalidArgumentError, UnimplementedError
from ...shapes import Dims, TensorSpec
from ..families import bilinear
from ..shaping import RESHAPE, expand_dims, squeeze
from .windows import Axes, check_format, output_dims, slide

_ATTRS = {
    "strides": attr.ints((1,)),
    "padding": attr.padding(),
    "data_format": attr.text("NHWC"),
    "dilations": attr.ints((1,)),
}


def geometry(
    x: Dims, filters: Dims, strides: Any, padding: Any, data_format: str, dilations: Any
) -> tuple[Axes, Any]:
    """Checks the shapes and attributes, and gives the window's axes and the output's shape."""
    check_format(data_format)
    channels = shapes.with_rank(x, 4, "input")[3]
    *taps, taken, given = shapes.with_rank(filters, 4, "filters")
    if channels is not None and taken is not None and channels != taken:
        problem = (
            f"an input of shape {x} has {channels} channels, but filters of shape {filters} take {taken}"
        )
        if not (channels and taken and channels % taken == 0):
            raise InvalidArgumentError(problem)
        if given is not None and given % (groups := channels // taken):
            raise InvalidArgumentError(f"{problem}, and {groups} groups cannot share {given} outputs evenly")
    if 0 in taps:
        raise InvalidArgumentError(f"filters need a height and a width of 1 or more, got shape {filters}")
    axes = slide(x, taps, strides, padding, dilations)
    return axes, output_dims(x, axes, given)


def gradient_axes(x: Dims, filters: Dims, g: Dims, **attrs: Any) -> Axes:
    axes, output = geometry(shapes.checked_sizes(x), shapes.checked_sizes(filters), **attrs)
    shapes.merge(output, g, "the shapes of the output and its gradient")
    return axes


def _backprop_input_spec(filters: TensorSpec, g: TensorSpec, input_sizes: Dims, **attrs: Any) -> TensorSpec:
    gradient_axes(input_sizes, filters.dims, g.dims, **attrs)
    return g.with_dims(shapes.merge(input_sizes, (shapes.with_rank(g.dims, 4, "g")[0], None, None, None)))


def _backprop_filter_spec(x: TensorSpec, g: TensorSpec, filter_sizes: Dims, **attrs: Any) -> TensorSpec:
    gradient_axes(x.dims, filter_sizes, g.dims, **attrs)
    return g.with_dims(shapes.with_rank(filter_sizes, 4, "filters"))


def _window(op: Record) -> dict[str, Any]:
    return {name: op.attrs[name] for name in _ATTRS}


def _flops(filters: TensorSpec, result: TensorSpec) -> int:
    """Each element of the result takes a multiplication and an addition for each weight of its filter."""
    return 2 * costs.size(result) * math.prod(filters.shape[:-1])


CONV_2D: Op = bilinear(
    "Conv2D",
    cost=costs.Cost(lambda call: _flops(filters=call.inputs[1], result=call.outputs[0])),
    inputs={"input": "T", "filters": "T"},
    dtypes=dt.FLOATS,
    attrs=_ATTRS,
    infer=lambda x, filters, **attrs: x.with_dims(geometry(x.dims, filters.dims, **attrs)[1]),
    transposes=(
        lambda op, g, filters: BACKPROP_INPUT(filters, g, input_sizes=op.shape(0), **op.attrs),
        lambda op, g, x: BACKPROP_FILTER(x, g, filter_sizes=op.shape(1), **op.attrs),
    ),
    kernel_checks_shapes=True,
)
BACKPROP_INPUT: Op = bilinear(
    "Conv2DBackpropInput",
    cost=costs.Cost(lambda call: _flops(filters=call.inputs[0], result=call.inputs[1])),
    inputs={"filters": "T", "g": "T"},
    dtypes=dt.FLOATS,
    attrs={"input_sizes": attr.ints(fed=True), **_ATTRS},
    infer=_backprop_input_spec,
    transposes=(
        lambda op, t, g: BACKPROP_FILTER(t, g, filter_sizes=op.shape(0), **_window(op)),
        lambda op, t, filters: CONV_2D(t, filters, **_window(op)),
    ),
    kernel_checks_shapes=True,
)
BACKPROP_FILTER: Op = bilinear(
    "Conv2DBackpropFilter",
    cost=costs.Cost(lambda call: _flops(filters=call.outputs[0], result=call.inputs[1])),
    inputs={"input": "T", "g": "T"},
    dtypes=dt.FLOATS,
    attrs={"filter_sizes": attr.ints(fed=True), **_ATTRS},
    infer=_backprop_filter_spec,
    transposes=(
        lambda op, t, g: BACKPROP_INPUT(t, g, input_sizes=op.shape(0), **_window(op)),
        lambda op, t, x: CONV_2D(x, t, **_window(op)),
    ),
    kernel_checks_shapes=True,
)


def _window_attrs(strides: Any, padding: Any, data_format: str | None, dilations: Any) -> dict[str, Any]:
    return {
        "strides": static_ints(1 if strides is None else strides),
        "padding": static(padding),
        "data_format": data_format or "NHWC",
        "dilations": static_ints(1 if dilations is None else dilations),
    }


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides `filters`, of shape (height, width, in, out), over a batch of images, without flipping them.

    `padding` is "SAME", "VALID" or `[[0, 0], [top, bottom], [left, right], [0, 0]]`. If `in` is a fraction of the
    images' channels, those are cut into groups of `in`, and each group gives its own share of the `out` channels.
    """
    return CONV_2D(input, filters, name=name, **_window_attrs(strides, padding, data_format, dilations))


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolves each channel by itself. `filter` has the shape (height, width, channels, multiplier).

    Output channel `c * multiplier + m` comes from input channel `c`. It runs as a Conv2D with a group for each.
    """
    images = convert_to_tensor(input)
    filters = convert_to_tensor(filter, dtype_hint=images.dtype)
    height, width, taken, _ = shapes.with_rank(filters._dims, 4, "depthwise_conv2d: filter")
    if height is None or width is None:
        raise InvalidArgumentError(f"depthwise_conv2d: the filter's size must be known, got {filters.shape}")
    check_format(data_format or "NHWC")
    if not shapes.same_size(shapes.with_rank(images._dims, 4, "depthwise_conv2d: input")[3], taken):
        raise InvalidArgumentError(
            f"depthwise_conv2d: an input of shape {images.shape} and a filter of shape {filters.shape} "
            "differ in their channels"
        )
    grouped = RESHAPE(filters, shape=(height, width, 1, -1))
    return conv2d(images, grouped, strides, padding, dilations=dilations, name=name)


def _along_width(name: str, value: Any) -> tuple[int, ...]:
    numbers = static_ints(1 if value is None else value)
    if not isinstance(numbers, tuple) or len(numbers) not in (1, 3):
        raise InvalidArgumentError(f"conv1d: {name} must be 1 or 3 numbers, got {value}")
    return (1, *numbers) if len(numbers) == 1 else (numbers[0], 1, *numbers[1:])


def conv1d(
    input: TensorLike,
    filters: TensorLike,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides `filters`, of shape (width, in, out), over sequences of shape (batch, width, in)."""
    if data_format not in (None, "NWC", "NHWC"):
        raise UnimplementedError(
            f"conv1d: only NWC is implemented, got {data_format}. Use tw.transpose(x, [0, 2, 1])."
        )
    x, filters = convert_together(input, filters)
    shapes.with_rank(x._dims, 3, "conv1d: input")
    shapes.with_rank(filters._dims, 3, "conv1d: filters")
    padding = static(padding)
    y = conv2d(
        expand_dims(x, 1),
        expand_dims(filters, 0),
        _along_width("stride", stride),
        ((0, 0), *padding) if isinstance(padding, tuple) else padding,
        dilations=_along_width("dilations", dilations),
        name=name,
    )
    return squeeze(y, 1)


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of a `conv2d` of images of `output_shape`. `filters` has the shape (height, width, out, in)."""
    x, filters = convert_together(input, filters)
    attrs = _window_attrs(strides, padding, data_format, dilations)
    return BACKPROP_INPUT(filters, x, input_sizes=static_ints(output_shape), name=name, **attrs)
