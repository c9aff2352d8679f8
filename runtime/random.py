"""Random numbers, as under `tf.random`. The values differ from TensorFlow's for the same seed."""

from .ops.random import categorical, normal, set_seed, shuffle, truncated_normal, uniform

__all__ = [
    "categorical", "normal", "set_seed", "shuffle", "truncated_normal", "uniform",
]  # fmt: skip
