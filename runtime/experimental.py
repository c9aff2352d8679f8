"""The names that TensorFlow has under `tf.experimental`."""

from . import dlpack
from .execution.context import sync_devices

__all__ = ["dlpack", "sync_devices"]
