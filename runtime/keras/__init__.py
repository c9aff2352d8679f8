"""tapewatch's layers, optimizers and the rest under the names that `tf.keras` gives them. There is no `fit`."""

import sys

from .. import initializers, losses, metrics, missing, optimizers
from . import activations, backend, layers, models, regularizers, utils
from .base import Layer
from .models import Input, Model, Sequential

__all__ = [
    "Input", "Layer", "Model", "Sequential", "activations", "backend", "initializers", "layers", "losses", "metrics",
    "models", "optimizers", "regularizers", "utils",
]  # fmt: skip

# So that `from tapewatch.runtime.keras.optimizers import Adam` works.
for _module in (initializers, losses, metrics, optimizers):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = missing.explain_in(_module)
sys.modules[f"{__name__}.optimizers.schedules"] = missing.explain_in(optimizers.schedules)
for _module in (sys.modules[__name__], activations, backend, layers, models, regularizers, utils):
    missing.explain_in(_module)
