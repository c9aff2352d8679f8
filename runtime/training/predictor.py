"""A trained model with all that it takes to predict from raw rows: scaling, categories and class names.

It is stored as a saved function with one more variable, which holds a JSON description. So it is a single file that
is replaced at once and checked when read, and it needs none of the model's source.
"""

import dataclasses
import json
import math
import os
from typing import Any, NamedTuple

import numpy as np

from .. import io
from ..core._tensor import Tensor
from ..core.conversion import from_array
from ..core.opdef import Array
from ..data.labelled.columns import Feature, encode_rows
from ..data.labelled.dataset import Dataset, scaled
from ..data.labelled.loading import load_rows
from ..dtypes import as_dtype
from ..errors import DataLossError, InvalidArgumentError, OpError, UnimplementedError
from ..graph import function
from ..io.paths import named
from ..nn import Module
from ..shapes import TensorSpec
from ..storage import saved_model
from ..variables import Variable
from .inventory import Inventory
from .resuming import check_writable

FORMAT_VERSION = 1
_BATCH_SIZE = 256


class Predictions(NamedTuple):
    values: Array
    """A class's name or number, or a number in the label's unit, for each row."""
    columns: list[tuple[str, list[str]]]
    """A table's other columns, each with its name and cells."""


def traced_for(model: Module, data: Dataset) -> Any:
    """The model as a function of scaled features. Raises if it cannot be traced."""
    inventory, spec = Inventory(model), TensorSpec((None, *data.example_shape), data.train._dtype)

    def predict(features: Tensor) -> Tensor:
        return inventory.logits(features, training=False)

    traced = function(predict, [spec])
    traced.get_concrete_function()
    return traced


def check_fit(model: Module, data: Dataset) -> None:
    """Builds the model on two examples, and raises unless it gives what their labels need."""
    x, y = data.train.take(np.arange(min(2, len(data.train))))
    shape = tuple(Inventory(model).logits(x, training=False).shape)
    if data.task == "regression":
        fits, wanted = shape in ((len(x),), (len(x), 1)), "one number"
    else:
        fits, wanted = shape[:-1] == y._dims and shape[-1] >= data.classes, f"{data.classes} logits"
    if not fits:
        raise InvalidArgumentError(
            f"the model must give {wanted} for each label, but gave shape {shape} for {len(x)} examples"
        )


def check_storable(directory: io.PathLike, model: Module, data: Dataset) -> None:
    """Finds out before training what would keep `save_predictor` from working after it."""
    traced_for(model, data)
    check_writable(os.path.expanduser(named(directory, "the model's directory")), "the model")


def save_predictor(directory: io.PathLike, model: Module, data: Dataset) -> None:
    """Stores a model with the scaling, categories and class names of the data that it was trained on."""
    examples = data.train
    description = {
        "version": FORMAT_VERSION,
        "label": data._label,
        "classes": data.classes,
        "class_names": data.class_names,
        "shape": data.example_shape,
        "dtype": examples._dtype.name,
        "shift": np.asarray(examples.shift).tolist(),
        "scale": np.asarray(examples.scale).tolist(),
        "label_scaling": examples._label_scaling,
        "features": data._features and [dataclasses.asdict(each) for each in data._features],
    }
    stored: Any = Module()
    stored.predict = traced_for(model, data)
    stored.description = Variable(np.frombuffer(json.dumps(description).encode(), np.uint8), False)
    saved_model.save(stored, os.path.expanduser(named(directory, "the model's directory")))


class Predictor:
    """What `save_predictor`, or `tapewatch train --save`, stored in a directory.

    It has `predict` for an array and `predict_file` for a file, with the `label` and `class_names`. On disk it is
    a saved function with one more variable, `description`, which holds JSON of version 1.
    """

    def __init__(self, directory: io.PathLike) -> None:
        stored: Any = saved_model.load(directory)
        if not isinstance(getattr(stored, "description", None), Variable):
            raise InvalidArgumentError(
                f"{directory} holds a saved function without its data's scaling; save it with --save or save_predictor"
            )
        try:
            self._function, fields = stored.predict, json.loads(stored.description.numpy().tobytes())
            if fields["version"] != FORMAT_VERSION:
                raise UnimplementedError(
                    f"{directory} has format {fields['version']}, which needs a newer tapewatch"
                )
            self.label: str = fields["label"]
            self.class_names: tuple[str, ...] | None = fields["class_names"] and tuple(fields["class_names"])
            self._shape, self._dtype = tuple(fields["shape"]), as_dtype(fields["dtype"])
            self._shift, self._scale = (
                None if x is None else np.array(x) for x in (fields["shift"], fields["scale"])
            )
            self._classes, self._label_scaling = int(fields["classes"]), fields["label_scaling"]
            self._features = fields["features"] and [Feature(**each) for each in fields["features"]]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataLossError(f"{directory}: the description of the data is damaged: {error!r}") from None

    def predict(self, features: Any) -> Array:
        """For an array of examples as they were before scaling, each one's class or number."""
        x = np.asarray(features)
        x = x[:, None] if x.ndim == 1 and self._shape == (1,) else x
        if x.dtype.kind not in ("iu" if self._dtype.is_integer else "buif") or x.shape[1:] != self._shape:
            raise InvalidArgumentError(
                f"the model takes {'whole ' * self._dtype.is_integer}numbers of shape {(None, *self._shape)}, "
                f"got {x.dtype} of shape {x.shape}"
            )
        outputs = np.concatenate(
            [self._outputs(x[at : at + _BATCH_SIZE]) for at in range(0, len(x) or 1, _BATCH_SIZE)]
        )
        finite = np.isfinite(outputs).reshape(len(x), math.prod(outputs.shape[1:])).all(1)
        if not finite.all():
            raise InvalidArgumentError(f"the model gives NaN or infinity for example {finite.argmin()}")
        if self._label_scaling is not None:
            mean, deviation = self._label_scaling
            return outputs.reshape(len(x)).astype(np.float64) * deviation + mean
        classes = outputs[..., : self._classes].argmax(
            -1
        )  # A model may have more logits than there are classes.
        return classes if self.class_names is None else np.array(self.class_names)[classes]

    def predict_file(self, path: io.PathLike) -> Array:
        """Likewise for a table with the training table's columns, in any order, or for an `.npz` of examples."""
        return self._predictions(path).values

    def _predictions(self, path: io.PathLike) -> Predictions:
        def predict(rows: Any) -> Predictions:
            if isinstance(rows, np.ndarray):
                return Predictions(self.predict(rows), [])
            others = [(c.name, [c.texts[at] for at in c.codes]) for c in rows.columns if c.name != self.label]
            return Predictions(self.predict(encode_rows(rows, self._features)), others)

        try:
            return predict(load_rows(path, self._features and [each.name for each in self._features]))
        except OpError as error:
            raise type(error)(error.message if str(path) in error.message else f"{path}: {error}") from None

    def _outputs(self, x: Array) -> Array:
        return self._function(
            from_array(scaled(x, self._shift, self._scale).astype(self._dtype.dtype))
        )._value()
