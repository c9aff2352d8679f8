"""Images, as under `tf.image`.

Images have their channels last. `resize` takes one image or a batch. `method` is `"bilinear"`, `"nearest"`,
`"bicubic"`, `"area"`, `"lanczos3"`, `"lanczos5"`, `"gaussian"` or `"mitchellcubic"`, which are also the members
of `tw.image.ResizeMethod`. Except with `"nearest"`, the result is float32. `tw.image` also has `flip_left_right`,
`flip_up_down`, `random_flip_left_right` and `convert_image_dtype`.
"""

from . import missing
from .ops.images import convert_image_dtype, flip_left_right, flip_up_down, random_flip_left_right
from .ops.resizing import ResizeMethod, resize

__all__ = [
    "ResizeMethod", "convert_image_dtype", "flip_left_right", "flip_up_down", "random_flip_left_right", "resize",
]  # fmt: skip


missing.explain_in(__name__)
