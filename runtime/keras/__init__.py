"""tapewatch's layers, optimizers and the rest under the names that `tf.keras` gives them. There is no `fit`.

A `Model` is a layer with `layers`, `get_layer` and `summary`. Unlike a `tw.nn.Layer`, a `keras.layers.Layer`
casts floats to its own dtype, takes lists and dicts of tensors, and gives `build` a shape. It has `add_weight`,
`weights`, `trainable_weights`, `non_trainable_weights`, `get_weights`, `set_weights` and `count_params`. A
`Sequential` that begins with an `Input` or an `input_shape=` makes its variables at once.

A schedule of your own may subclass `keras.optimizers.schedules.LearningRateSchedule`. It is called in Python with
the step.

- `layers`, with weights: `Dense`, `Embedding`, `Conv1D`, `Conv2D`, `Conv2DTranspose`, `DepthwiseConv2D`, `LSTM`,
  `GRU`, `LSTMCell`, `GRUCell`, `Bidirectional`, `MultiHeadAttention`, `BatchNormalization`, `LayerNormalization`,
  `RMSNormalization`.
- `layers`, without: `Activation`, `ReLU`, `LeakyReLU`, `ELU`, `Softmax`, `Dropout`, `Flatten`, `Reshape`,
  `Rescaling`, `Lambda`, `Add`, `Multiply` and `Concatenate` (also as the functions `add`, `multiply` and
  `concatenate`), `MaxPooling2D` (`MaxPool2D`), `AveragePooling2D` (`AvgPool2D`), `UpSampling2D`,
  `GlobalAveragePooling1D`, `GlobalAveragePooling2D`, `GlobalMaxPooling1D`, `GlobalMaxPooling2D`, `InputLayer`.
- `optimizers`, `losses`, `metrics`, `initializers`: The modules of those names under `tw`.
- `activations`: The activations of `tw.nn`, `linear`, `exponential` and `get`.
- `regularizers`: `L1`, `L2` and `L1L2`, also as `l1`, `l2` and `l1_l2`. A layer's `losses` has their penalties.
- `utils`, `backend`: `set_random_seed`, `to_categorical`; `floatx`, `set_floatx`, `epsilon`, `clear_session`.
"""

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
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
sys.modules[f"{__name__}.optimizers.schedules"] = optimizers.schedules
for _module in (sys.modules[__name__], activations, backend, layers, models, regularizers, utils):
    missing.explain_in(_module.__name__)
