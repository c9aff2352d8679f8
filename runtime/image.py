"""Images, as under `tf.image`."""

from .ops.resizing import ResizeMethod, resize

__all__ = ["ResizeMethod", "resize"]
