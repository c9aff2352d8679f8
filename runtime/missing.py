"""What to tell a script that asks for a name of TensorFlow's which tapewatch lacks."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from .core.registry import did_you_mean

_ROOT = __name__.rpartition(".")[0]

_TEXT = "Tensors hold only numbers. Process text in Python, and pass token ids."
_LOOP = "Write the loop with tw.GradientTape and an optimizer, or use tw.training.Trainer."
_NUMPY = "Compute it with NumPy or SciPy, through tw.numpy_function inside a trace."
_FILES = "Read the files in Python, and use tw.data.Dataset.from_tensor_slices or from_generator."
_VERSION_1 = "Only TensorFlow 2's style is supported: use tw.function and tw.GradientTape."
_SAVING = "Use tw.train.Checkpoint for weights, and tw.saved_model for functions."
_METRICS = "Record values with tapewatch.monitoring, and view them with `tapewatch top` or Grafana."
_OTHERWISE = "Compose it from the ops that exist, or add it with tw.register_op or tw.py_function."

# By the path under `tw`, or under `tw.keras` for a class. A path that ends in `*` stands for the rest of a module.
_REMEDIES = {
    "string strings as_string lookup": _TEXT,
    "ragged RaggedTensor RaggedTensorSpec": "Pad the rows, as Dataset.padded_batch does, and keep a mask.",
    "sparse SparseTensor SparseTensorSpec IndexedSlices": "Use dense tensors, with tw.gather and tw.scatter_nd.",
    "compat Session placeholder get_variable variable_scope gradients hessians contrib layers": _VERSION_1,
    "estimator feature_column": _LOOP,
    "summary": _METRICS,
    "signal audio sets bitwise quantization experimental.*": _NUMPY,
    "lite tpu": "Export the graph of a concrete function, and convert that with TensorFlow.",
    "raw_ops": "tw.registered_ops() gives every op by its type.",
    "test": "Use pytest with tapewatch.monitoring.testing, and tw.config.list_physical_devices to look for a GPU.",
    "image.* linalg.*": _NUMPY,
    "io.* data.* data.Dataset.list_files train.Example train.Feature train.Features": _FILES,
    "data.Dataset.*": "Do this step in a Python generator, and pass that to Dataset.from_generator.",
    "distribute.*": "There are no strategies. Start ranks with mpiexec, and average with tw.distribute.all_reduce.",
    "optimizers.*": "Use SGD, Adam, AdamW or RMSprop, or update the variables yourself with assign_sub.",
    "schedules.*": "Any function from the step to a float can be an optimizer's learning_rate.",
    "profiler.*": "Every op is always measured. Run the script under `tapewatch run --record DIR` for a report.",
    "io.gfile.*": "Use pathlib for local files, and fsspec for others.",
    "random.*": "Seed tw.random with set_seed, or draw with NumPy.",
    "config.*": "tw.Context sets the devices, and a tw.function that runs on an XLA device is compiled.",
    "debugging.*": "tw.debugging.NumericsWatch finds where NaN begins, and Assert checks any condition.",
    "train.* saved_model.*": _SAVING,
    "keras.* keras.callbacks": "tw.keras has only layers, losses, metrics, optimizers and initializers. "
    + _LOOP,
    "keras.datasets keras.preprocessing keras.applications keras.utils.*": _FILES,
    "Layer.add_loss": "Return the term from `call`, and add it to the loss in your step.",
    "keras.constraints": "Assign the constrained value to the variable after each step.",
    "keras.activations.* keras.backend.* keras.regularizers.*": _OTHERWISE,
    "keras.layers.*": "Write it as a subclass of tw.keras.layers.Layer.",
    "Model.compile Model.fit Model.train_on_batch Model.evaluate Model.test_on_batch": _LOOP,
    "Model.predict Model.predict_on_batch": "Call the model: model(x, training=False).numpy().",
    "Model.save Model.save_weights Model.load_weights keras.models.*": _SAVING,
}
_BY_PATH = {path: remedy for paths, remedy in _REMEDIES.items() for path in paths.split()}


def error(owner: str, name: str, known: Any = ()) -> AttributeError:
    """`owner` is a path under `tw`, or empty."""
    path = f"{owner}.{name}".lstrip(".")
    shown = f"Keras's {path}" if owner in ("Layer", "Model") else f"TensorFlow's tf.{path}"
    if path in _BY_PATH or not known:
        path = path if path in _BY_PATH else f"{owner}.*"
        return AttributeError(f"tapewatch does not have {shown}. {_BY_PATH[path]}")
    hint = did_you_mean(name, [each for each in known if not each.startswith("_")])
    remedy = _BY_PATH.get(f"{owner}.*") or _BY_PATH.get(f"{owner.partition('.')[0]}.*", _OTHERWISE)
    return AttributeError(
        f"tw.{path} does not exist.{hint} If TensorFlow has it, tapewatch does not. {remedy}"
    )


def getattr_of(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for the module of that name."""

    def explain(name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        raise error(
            module.removeprefix(_ROOT).removeprefix(".storage").lstrip("."), name, dir(sys.modules[module])
        )

    return explain


def explain_in(module: str) -> None:
    """Unlike an assignment to `__getattr__`, this leaves mypy able to find a misspelled name of the module."""
    vars(sys.modules[module])["__getattr__"] = getattr_of(module)


class Namespace(SimpleNamespace):
    """A module of TensorFlow's that is too small for a file. `_path` is its path under `tw`."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise error(self._path, name, vars(self))


class Absent:
    """A method that a class lacks. A subclass or an instance can still define one of that name."""

    def __init__(self, owner: str) -> None:
        self._owner = owner

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, kind: type | None = None) -> NoReturn:
        raise error(self._owner, self._name)
