"""Convolution over sequences, and transposed convolution. Both run as the ops of `conv2d`."""

from typing import Any

from ... import shapes
from ...core._tensor import Tensor
from ...core.conversion import TensorLike, convert_together, static, static_ints
from ...errors import InvalidArgumentError, UnimplementedError
from ..shaping import expand_dims, squeeze
from .convolution import BACKPROP_INPUT, conv2d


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
    return BACKPROP_INPUT(
        filters,
        x,
        input_sizes=static_ints(output_shape),
        strides=static_ints(1 if strides is None else strides),
        padding=static(padding),
        data_format=data_format or "NHWC",
        dilations=static_ints(1 if dilations is None else dilations),
        name=name,
    )
