"""The names that TensorFlow has under `tf.experimental`."""

from . import dlpack, missing
from .execution.context import sync_devices

__all__ = ["dlpack", "sync_devices"]


missing.explain_in(__name__)
