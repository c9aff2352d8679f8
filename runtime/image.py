"""Images, as under `tf.image`."""

from .ops.pixels import convert_image_dtype, flip_left_right, flip_up_down, random_flip_left_right
from .ops.resizing import ResizeMethod, resize

__all__ = [
    "ResizeMethod", "convert_image_dtype", "flip_left_right", "flip_up_down", "random_flip_left_right", "resize",
]  # fmt: skip
