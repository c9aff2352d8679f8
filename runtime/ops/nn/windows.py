"""The geometry of a window that slides over NHWC images, which convolution and pooling share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ... import shapes
from ...errors import InvalidArgumentError, UnimplementedError
from ...shapes import Dims

LIMIT = 2**31 - 1
"""The largest number in a window's geometry. Below it, no position overflows 64 bits."""


class Axis(NamedTuple):
    """Output `i` sees the inputs `i * stride - before + tap * dilation`. A number not yet known is -1."""

    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    def margins(self, size: int) -> tuple[int, int]:
        """How far the windows reach past the start and the end of an input of that size."""
        reach = (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return self.before, max(reach - self.before - size, 0)


Axes: TypeAlias = tuple[Axis, Axis]


def spatial_pair(name: str, values: Any) -> tuple[int, int]:
    """The numbers for height and width, from one for both, two, or one for each axis of NHWC."""
    if not isinstance(values, tuple) or len(values) not in (1, 2, 4) or not _whole(values, 1):
        raise InvalidArgumentError(f"{name} must be 1, 2 or 4 whole numbers from 1 to {LIMIT}, got {values}")
    if len(values) < 4:
        return values[0], values[-1]
    if values[0] != 1 or values[3] != 1:
        raise UnimplementedError(f"{name} along the batch and the channels can only be 1, got {values}")
    return values[1], values[2]


def check_format(data_format: Any) -> None:
    if data_format == "NCHW":
        raise UnimplementedError("only NHWC is implemented, got NCHW. Use tw.transpose(x, [0, 2, 3, 1]).")
    if data_format != "NHWC":
        raise InvalidArgumentError(f"data_format must be NHWC, got {data_format!r}")


def slide(dims: Dims, taps: Sequence[int | None], strides: Any, padding: Any, dilations: Any = (1,)) -> Axes:
    """How a window of `taps` moves down and across an input of shape `dims`."""
    sizes = shapes.with_rank(dims, 4, "input")[1:3]
    steps, gaps = spatial_pair("strides", strides), spatial_pair("dilations", dilations)
    axes = []
    for size, count, stride, dilation, pads in zip(sizes, taps, steps, gaps, _pads(padding), strict=True):
        if size is None or count is None:
            outputs = -(-size // stride) if size is not None and pads is None else -1
            axes.append(Axis(count or -1, stride, dilation, -1, outputs))
            continue
        reach = (count - 1) * dilation + 1
        if pads is None:  # SAME pads evenly, and puts an odd one at the end.
            outputs = -(-size // stride)
            before = max((outputs - 1) * stride + reach - size, 0) // 2
        else:
            before, outputs = pads[0], (size + sum(pads) - reach) // stride + 1
            if outputs < 1:
                spread = f" with dilations {gaps}" if dilation > 1 else ""
                raise InvalidArgumentError(
                    f"a window of {tuple(taps)}{spread} does not fit in an input of shape {dims} "
                    f"with padding {padding}"
                )
        if max(size, reach, outputs) > LIMIT:
            raise InvalidArgumentError(
                f"heights and widths can be at most {LIMIT}, got an input of shape {dims}, "
                f"a window that spans {reach} and {outputs} outputs"
            )
        axes.append(Axis(count, stride, dilation, before, outputs))
    return axes[0], axes[1]


def output_dims(dims: Dims, axes: Axes, channels: int | None) -> tuple[int | None, ...]:
    height, width = (None if axis.outputs < 0 else axis.outputs for axis in axes)
    return None if dims is None else dims[0], height, width, channels


def overlap(axes: Axes) -> int:
    """The most windows that can hold one pixel."""
    down, across = axes
    return min(down.taps, down.outputs) * min(across.taps, across.outputs)


def _pads(padding: Any) -> Sequence[tuple[int, int] | None]:
    """What is added before and after the height and the width. None stands for SAME."""
    if padding == "SAME":
        return None, None
    if padding == "VALID":
        return (0, 0), (0, 0)
    if (
        isinstance(padding, tuple)
        and len(padding) == 4
        and all(isinstance(pair, tuple) and len(pair) == 2 and _whole(pair, 0) for pair in padding)
        and padding[0] == padding[3] == (0, 0)
    ):
        return padding[1:3]
    raise InvalidArgumentError(
        f"padding must be 'SAME', 'VALID' or [[0, 0], [top, bottom], [left, right], [0, 0]], got {padding!r}"
    )


def _whole(values: tuple[Any, ...], least: int) -> bool:
    return all(type(value) is int and least <= value <= LIMIT for value in values)
