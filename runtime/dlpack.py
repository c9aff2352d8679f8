"""DLPack, as under `tf.experimental.dlpack`. Values are copied both ways, since a tensor never changes.

Tensors and variables speak DLPack, so `torch.from_dlpack(x)`, `jax.numpy.from_dlpack(x)` and
`numpy.from_dlpack(x)` take them. The values must be in the host's memory. Cast bfloat16 to float32 before it goes
either way.
"""

from typing import Any

import numpy as np

from .core._tensor import Tensor
from .core.conversion import TensorLike, convert_to_tensor
from .errors import ConversionError

__all__ = ["from_dlpack", "to_dlpack"]

_CPU = (1, 0)


class _Capsule:
    """A bare capsule, in the form that NumPy reads."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def from_dlpack(dlcapsule: Any) -> Tensor:
    """A tensor with the values of a capsule, or of anything that has `__dlpack__`, in the host's memory."""
    source = dlcapsule if hasattr(dlcapsule, "__dlpack__") else _Capsule(dlcapsule)
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ConversionError(
            f"cannot read a {type(dlcapsule).__name__} through DLPack: {error}. It must be in the host's memory, "
            "of a dtype that NumPy has and detached from any gradient, and a capsule can be read only once."
        ) from None
    return convert_to_tensor(array)


def to_dlpack(tf_tensor: TensorLike) -> Any:
    """A capsule. Libraries that take objects with `__dlpack__` can be given the tensor itself."""
    return convert_to_tensor(tf_tensor).__dlpack__()
