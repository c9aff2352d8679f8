from typing import Any

from ....core.opdef import Array

def apply(
    groups: tuple[tuple[Any, ...], ...],
    gradients: tuple[Array, ...],
    iterations: Any,
    keep: float,
    rate: float,
    *rest: float,
) -> None: ...
