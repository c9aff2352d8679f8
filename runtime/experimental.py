"""The names that TensorFlow has under `tf.experimental`."""

from . import dlpack

__all__ = ["dlpack"]
