"""tapewatch's layers, optimizers and the rest under the names that `tf.keras` gives them. There is no `fit`."""

import sys

from .. import initializers, missing, optimizers
from . import activations, layers, models, utils
from .base import Layer
from .models import Input, Model, Sequential

__all__ = [
    "Input", "Layer", "Model", "Sequential", "activations", "initializers", "layers", "models", "optimizers", "utils",
]  # fmt: skip

# So that `from tapewatch.runtime.keras.optimizers import Adam` works.
for _module in (initializers, optimizers):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
sys.modules[f"{__name__}.optimizers.schedules"] = optimizers.schedules
for _module in (sys.modules[__name__], activations, layers, models, utils):
    missing.explain_in(_module)
