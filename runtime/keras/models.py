"""As under `tf.keras.models`. A model is a layer."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from .. import missing, nest, nn
from ..core._tensor import Tensor
from ..errors import ArgumentValueError, UnimplementedError
from ..graph.tracer import trace
from ..nn.members import members_of
from ..shapes import TensorSpec
from . import backend
from .base import Layer

__all__ = ["Model", "Sequential"]

_NO_FUNCTIONAL_MODELS = (
    "tapewatch does not have Keras's functional models. Use Sequential, or subclass Model and write `call`."
)


class InputLayer:
    """As the first layer of a Sequential, it makes the model build itself at once."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: dt.DTypeLike = None,
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        self.shape = (batch_size, *(shape or input_shape or ()))
        self.dtype = dt.as_dtype(dtype or backend.floatx())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise UnimplementedError(_NO_FUNCTIONAL_MODELS)


Input = InputLayer


class _Sublayers:
    """Not a property, since a model may have an attribute of the same name."""

    def __get__(self, model: "Model | None", kind: type | None = None) -> list[nn.Layer]:
        found = {} if model is None else members_of(model)
        paths = [path for path, part in found.items() if path and isinstance(part, nn.Layer)]
        return [found[path] for path in paths if not any(path.startswith(f"{outer}/") for outer in paths)]  # type: ignore[misc]


class Model(Layer):
    """Subclass it, and write `call`."""

    layers: Any = _Sublayers()
    compile, fit, evaluate, predict = (missing.Absent("Model") for _ in range(4))
    train_on_batch, test_on_batch, predict_on_batch = (missing.Absent("Model") for _ in range(3))
    save, save_weights, load_weights = (missing.Absent("Model") for _ in range(3))

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        if inputs is not None or outputs is not None:
            raise UnimplementedError(_NO_FUNCTIONAL_MODELS)
        super().__init__(**kwargs)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        for at, layer in enumerate(self.layers):
            if at == index or (name is not None and getattr(layer, "name", None) == name):
                return layer
        raise ArgumentValueError(f"{self.name} has no layer {name if index is None else index!r}")

    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints the path and shape of each variable."""
        print_fn(f'Model: "{self.name}"')
        for path, variable in self.named_variables().items():
            print_fn(f"  {path:<50} {variable.shape}")
        print_fn(f"Total params: {self.count_params():,}")


class Sequential(Model, nn.Sequential):
    def __init__(
        self, layers: Sequence[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(trainable=trainable, name=name)
        self.layers = []
        self._input: InputLayer | None = None
        for layer in layers or ():
            self._append(layer)
        self._build_from_input()

    def add(self, layer: Any) -> None:
        self._append(layer)
        self._build_from_input()

    def build(self, input_shape: Any = None) -> None:
        if input_shape is not None:
            self._input = InputLayer(input_shape[1:], input_shape[0])
        self._build_from_input()

    def _build_once(self, spec: Any) -> None:
        """Each layer builds itself when the call reaches it."""
        self.built = True

    def _cast(self, x: Tensor) -> Tensor:
        """Each layer casts to its own dtype."""
        return x

    def _append(self, layer: Any) -> None:
        if isinstance(layer, InputLayer):
            self._input = layer
            return
        if not self.layers and (shape := getattr(layer, "_input_shape", None)) is not None:
            self._input = InputLayer(shape)
        self.layers = [*self.layers, layer]

    def _build_from_input(self) -> None:
        """Traces a call, which makes the variables and computes nothing."""
        if self._input is not None and self.layers:
            spec = TensorSpec(self._input.shape, self._input.dtype)
            result = trace(self.name, lambda x: self(x, training=False), [spec]).result
            self.input_shape, self.output_shape = spec.shape, nest.map_structure(lambda y: y.shape, result)
