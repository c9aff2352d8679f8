"""As under `tf.keras.utils`, which fixes this module's name."""

import random

import numpy as np

from ..core.conversion import TensorLike
from ..core.opdef import Array
from ..ops.random import set_seed

__all__ = ["set_random_seed", "to_categorical"]


def set_random_seed(seed: int) -> None:
    """Seeds Python, NumPy and tapewatch."""
    random.seed(seed)
    np.random.seed(seed)
    set_seed(seed)


def to_categorical(x: TensorLike, num_classes: int | None = None) -> Array:
    """One-hot rows. Labels in a column lose their last axis."""
    labels = np.asarray(x).astype(np.int64)
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    rows = np.zeros((*labels.shape, num_classes or labels.max() + 1))
    np.put_along_axis(rows, labels[..., None], 1, -1)
    return rows
