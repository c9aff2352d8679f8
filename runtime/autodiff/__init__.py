"""Automatic differentiation, in both modes and to any order."""

from ..core._tape import Record
from ..core.registry import GradientRegistry
from . import composition as _composition  # noqa: F401
from . import pull_back as _pull_back  # noqa: F401
from .checker import GradientCheckError, check_gradients, numerical_gradient
from .custom import custom_gradient
from .forward import ForwardAccumulator
from .tape import GradientTape, UnconnectedGradients

__all__ = [
    "ForwardAccumulator", "GradientCheckError", "GradientRegistry", "GradientTape", "Record",
    "UnconnectedGradients", "check_gradients", "custom_gradient", "numerical_gradient",
]  # fmt: skip
