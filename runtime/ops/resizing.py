"""Resizing images, one axis after the other. Pixels are sampled at their centers, as in TensorFlow 2."""

import math
from collections.abc import Callable
from typing import Any

from .. import dtypes as dt
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..core.registry import did_you_mean
from ..errors import InvalidArgumentError
from .algebra.einsum import einsum
from .elementwise.arithmetic import cast, divide_no_nan, exp
from .elementwise.components import absolute
from .elementwise.rounding import ceil, floor, round_half_even
from .elementwise.selection import SELECT, maximum, minimum
from .elementwise.trigonometry import sin
from .lookup.gathering import gather
from .lookup.ranges import arange
from .reduction import reduce_sum
from .sizes import as_size, as_sizes, size_of


class ResizeMethod:
    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


def _cubic(b: float, c: float) -> Callable[[Tensor], Tensor]:
    """One of Mitchell and Netravali's family."""

    def weight(x: Tensor) -> Tensor:
        near = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b)
        far = (((-b - 6 * c) * x + (6 * b + 30 * c)) * x - (12 * b + 48 * c)) * x + (8 * b + 24 * c)
        return SELECT(x < 1, near, SELECT(x < 2, far, 0))

    return weight


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    def weight(x: Tensor) -> Tensor:
        angle = maximum(x, 1e-4) * math.pi
        return SELECT(x < radius, radius * sin(angle) * sin(angle / radius) / (angle * angle), 0)

    return weight


# A pixel's weight by its distance, up to a constant factor.
_FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "bilinear": lambda x: maximum(1 - x, 0),
    "bicubic": _cubic(0, 1 / 2),
    "mitchellcubic": _cubic(1 / 3, 1 / 3),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": lambda x: SELECT(x < 1.5, exp(-2 * x * x), 0),
}
_METHODS = (*_FILTERS, "nearest", "area")


def _resize_axis(x: Tensor, axis: int, size: Any, method: str, antialias: bool) -> Tensor:
    given = size_of(x, axis)
    scale = cast(given, dt.float32) / cast(size, dt.float32)
    centers = (cast(arange(size), dt.float32) + 0.5) * scale

    def pixels(positions: Tensor) -> Tensor:
        return gather(x, minimum(maximum(cast(positions, dt.int32), 0), given - 1), axis=axis)

    if method == "nearest":
        return pixels(centers)
    if method == "bilinear" and not antialias:
        below = pixels(floor(places := centers - 0.5))
        return below + (pixels(ceil(places)) - below) * (places - floor(places))[(..., *[None] * (-1 - axis))]
    if method == "bicubic" and not antialias:  # TensorFlow looks these weights up in a table of 1024 steps.
        centers = round_half_even(centers * 1024) / 1024
    distances = absolute(cast(arange(given), dt.float32) + 0.5 - centers[:, None])
    if method == "area":
        weights = maximum(minimum((scale + 1) / 2 - distances, minimum(scale, 1)), 0)
    else:
        weights = _FILTERS[method](distances / maximum(scale, 1) if antialias else distances)
    weights = divide_no_nan(weights, reduce_sum(weights, 1, keepdims=True))
    return einsum("...hwc,oh->...owc" if axis == -3 else "...hwc,ow->...hoc", x, weights)


def resize(
    images: TensorLike,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """An image, or a batch of them, at a new (height, width). The result is float32, unless `method` is "nearest".

    Apart from "nearest" and plain "bilinear", the methods multiply by dense matrices, so a NaN or an infinity in one
    pixel spreads over its whole channel.
    """
    x, sizes = convert_to_tensor(images), as_sizes(size)
    if x.shape.rank not in (3, 4) or 0 in x.shape[-3:-1]:
        raise InvalidArgumentError(f"resize: takes an image or a batch of them, got shape {x.shape}")
    if len(sizes) != 2 or not all(isinstance(n, Tensor) or (type(n) is int and n > 0) for n in sizes):
        raise InvalidArgumentError(f"resize: size must be a height and a width above 0, got {sizes}")
    if method not in _METHODS:
        raise InvalidArgumentError(f"resize: there is no method {method!r}.{did_you_mean(method, _METHODS)}")
    if preserve_aspect_ratio:
        old = [size_of(x, axis) for axis in (-3, -2)]
        if all(type(n) is int for n in old + sizes):
            factor = min(new / n for new, n in zip(sizes, old, strict=True))
            sizes = [max(round(factor * n), 1) for n in old]
        else:
            factor = minimum(
                *(cast(new, dt.float64) / cast(n, dt.float64) for new, n in zip(sizes, old, strict=True))
            )
            sizes = [as_size(maximum(round_half_even(factor * cast(n, dt.float64)), 1)) for n in old]
    x = x if method == "nearest" else cast(x, dt.float32)
    for axis, new in zip((-3, -2), sizes, strict=True):
        x = _resize_axis(x, axis, new, method, antialias)
    return x
