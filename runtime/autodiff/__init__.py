"""Automatic differentiation, in both modes and to any order.

A gradient uses the values that were read, even if a variable has been assigned since. None passes through
integers. Complex gradients are conjugated, as TensorFlow's are. A tape keeps only the tensors that its rules
read. It frees them during the backward pass or, if persistent, when it is dropped. Forward mode uses a
`custom_gradient`'s rule too. Backward ops are counted like any others.

The gradient of a loop over `x[t]`, `x[:, t]`, `x[i][j]` or `tw.gather(x, t)` takes time and memory in proportion
to the number of steps, eagerly and in a `tw.function`. The tape keeps the gradient of each slice as it comes, and
one `AddSlices` op puts them all in their places.

A large gradient that is mostly zeros, as an embedding's is, comes back as an ordinary tensor whose zeros are
written only when something first reads it. Its op is counted then. Under another tape, an executor, a fault or
the numerics watch, and in a `tw.function`, it is written at once.

At kinks, and in branches that `where` did not take, the gradient is this:

- `abs`, `norm` and `atan2` at zero, and `reduce_std` of a constant: 0.
- A tie in `maximum`, `minimum`, `reduce_max` or `reduce_min`: Shared evenly.
- `sqrt`, `rsqrt` or `reciprocal` in a branch that `where` did not take: 0, as in TensorFlow.
- Any other op whose slope is infinite or NaN in such a branch, such as `log` at 0: NaN, as in TensorFlow.
"""

from ..core._tape import Record
from ..core.registry import GradientRegistry
from . import composition as _composition  # noqa: F401
from .checker import GradientCheckError, check_gradients, numerical_gradient
from .custom import custom_gradient
from .forward import ForwardAccumulator
from .tape import GradientTape, UnconnectedGradients

__all__ = [
    "ForwardAccumulator", "GradientCheckError", "GradientRegistry", "GradientTape", "Record",
    "UnconnectedGradients", "check_gradients", "custom_gradient", "numerical_gradient",
]  # fmt: skip
