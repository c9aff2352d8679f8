"""Flipping images, and changing the range of their values."""

import math

from .. import dtypes as dt
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..errors import InvalidArgumentError
from .elementwise.arithmetic import cast
from .elementwise.selection import SELECT, clip_by_value
from .random import uniform
from .sizes import sizes_of


def _images(value: TensorLike, function: str) -> Tensor:
    x = convert_to_tensor(value)
    if x.shape.rank not in (None, 3, 4):
        raise InvalidArgumentError(f"{function}: takes an image or a batch of them, got shape {x.shape}")
    return x


def flip_left_right(image: TensorLike) -> Tensor:
    return _images(image, "flip_left_right")[..., ::-1, :]


def flip_up_down(image: TensorLike) -> Tensor:
    return _images(image, "flip_up_down")[..., ::-1, :, :]


def random_flip_left_right(image: TensorLike, seed: int | None = None) -> Tensor:
    """Each image of a batch is flipped or not by itself."""
    x = _images(image, "random_flip_left_right")
    flips = uniform((*sizes_of(x, "random_flip_left_right")[:-3], 1, 1, 1), seed=seed) < 0.5
    return SELECT(flips, flip_left_right(x), x)


def convert_image_dtype(
    image: TensorLike, dtype: dt.DTypeLike, saturate: bool = False, name: str | None = None
) -> Tensor:
    """Floats run from 0 to 1, and integers to their dtype's largest. Floats beyond the range are always clipped."""
    x, target = convert_to_tensor(image), dt.as_dtype(dtype)
    if x.dtype.is_integer and target.is_integer:
        given, wanted = x.dtype.max + 1, target.max + 1
        return cast(x // (given // wanted), target) if given > wanted else cast(x, target) * (wanted // given)
    if x.dtype.is_integer:
        return cast(
            cast(x, dt.float64 if target is dt.float64 else dt.float32) * (1 / x.dtype.max), target, name
        )
    if target.is_integer:
        highest = math.nextafter(target.max + 1, 0)  # As a float, the largest 64-bit integer is out of range.
        scaled = cast(x, dt.float64) * (target.max + 0.5)
        return cast(clip_by_value(scaled, target.min, highest), target, name)
    return cast(x, target, name)
