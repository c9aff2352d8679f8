"""As under `tf.keras.regularizers`. A layer's `losses` has their penalties, to be added to the loss."""

from collections.abc import Callable
from typing import Any

from ..core._tensor import Tensor
from ..core.conversion import TensorLike
from ..errors import ArgumentValueError
from ..ops.reduction import reduce_sum

__all__ = ["L1", "L1L2", "L2", "get", "l1", "l1_l2", "l2"]


class L1L2:
    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = float(l1), float(l2)

    def __call__(self, x: TensorLike) -> Tensor:
        squares = self.l2 * reduce_sum(x * x)
        return squares + self.l1 * reduce_sum(abs(x)) if self.l1 else squares


class L1(L1L2):
    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1, l2, l1_l2 = L1, L2, L1L2


def get(identifier: Any) -> Callable[[TensorLike], Tensor]:
    if callable(identifier):
        return identifier
    if identifier not in ("l1", "l2"):
        raise ArgumentValueError(f"a regularizer is a function, 'l1' or 'l2', got {identifier!r}")
    return L1() if identifier == "l1" else L2()
