"""Random numbers, as under `tf.random`. The values differ from TensorFlow's for the same seed."""

from .ops.random import normal, set_seed, truncated_normal, uniform

__all__ = ["normal", "set_seed", "truncated_normal", "uniform"]
