"""How Keras's conventions for a layer differ from those of `tw.nn.Layer`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import missing, nest, nn
from ..core._tensor import Tensor
from ..core.conversion import convert_to_tensor
from ..core.opdef import Array
from ..errors import ArgumentValueError, UnimplementedError
from ..nn.layers import weight
from ..nn.members import members, members_of
from ..ops.elementwise.arithmetic import cast
from ..shapes import TensorSpec
from ..variables import Variable
from . import backend, regularizers


class _Penalty:
    """Not a tuple, in which the search for a layer's variables would find the variable under another path."""

    def __init__(self, regularizer: Callable[[Variable], Tensor], variable: Variable) -> None:
        self.regularizer, self.variable = regularizer, variable


class Layer(nn.Layer):
    """`build` gets a shape, the input may be a structure, and floats are cast to the layer's dtype."""

    dtype: Any = "float32"
    _input_shape: tuple[int | None, ...] | None = None
    _own_penalties: tuple[_Penalty, ...] = ()
    add_loss = missing.Absent("Layer")

    def __init__(
        self,
        *,
        trainable: bool = True,
        dtype: dt.DTypeLike = None,
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        nn.Module.__init__(self, name)
        self._configure(trainable, dtype, input_shape)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(build := vars(cls).get("build")):
            cls.build = _marking_built(build)  # type: ignore[method-assign]

    def _configure(
        self, trainable: bool, dtype: dt.DTypeLike, input_shape: Sequence[int | None] | None
    ) -> None:
        self.dtype = dt.as_dtype(dtype or backend.floatx()).name
        self._input_shape = None if input_shape is None else tuple(input_shape)
        if not trainable:
            self.trainable = False

    def _as_input(self, inputs: Any) -> Any:
        if type(inputs) is not Tensor and nest.is_nested(inputs):
            leaves = nest.flatten(inputs)
            if any(hasattr(x, "shape") and not isinstance(x, np.generic) for x in leaves):
                return nest.rebuild(inputs, (None if x is None else self._as_input(x) for x in leaves))
        return self._cast(convert_to_tensor(inputs))

    def _cast(self, x: Tensor) -> Tensor:
        return cast(x, self.dtype) if x.dtype.is_floating and x.dtype.name != self.dtype else x

    def _described(self, inputs: Any) -> Any:
        return nest.map_structure(lambda x: None if x is None else x.shape, inputs)

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: Any = None,
        dtype: dt.DTypeLike = None,
        trainable: bool = True,
        regularizer: Any = None,
        name: str | None = None,
    ) -> Variable:
        dtype = dt.as_dtype(dtype or self.dtype)
        initializer = initializer or ("glorot_uniform" if dtype.is_floating else "zeros")
        variable = weight(name or "variable", initializer, tuple(shape or ()), dtype, trainable)
        if regularizer is not None:
            self._own_penalties += (_Penalty(regularizers.get(regularizer), variable),)
        # The layer has it even if no attribute is given it.
        super().__setattr__("_added_weights", [*vars(self).get("_added_weights", ()), variable])
        return variable

    def __setattr__(self, name: str, value: object) -> None:
        """A weight that is given an attribute, alone or in a list or dict, goes by that name in checkpoints."""
        if added := vars(self).get("_added_weights"):
            named = {id(value), *(id(member) for _, member in members(value) or ())}
            added[:] = [variable for variable in added if id(variable) not in named]
        super().__setattr__(name, value)

    weights = nn.Layer.variables
    trainable_weights = nn.Layer.trainable_variables
    non_trainable_weights = nn.Layer.non_trainable_variables

    @property
    def losses(self) -> list[Tensor]:
        """The penalties of the regularizers on trainable weights, in this layer and the layers in it."""
        layers = [each for each in members_of(self).values() if isinstance(each, Layer)]
        penalties = [each for layer in layers for each in layer._penalties()]
        return [each.regularizer(each.variable) for each in penalties if each.variable.trainable]

    def _penalties(self) -> Sequence[_Penalty]:
        return self._own_penalties

    def get_weights(self) -> list[Array]:
        return [np.array(variable) for variable in self.variables]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Sets all of the variables or, if a shape is wrong, none."""
        variables = self.variables
        wanted, given = [tuple(v.shape) for v in variables], [np.shape(x) for x in weights]
        if wanted != given:
            raise ArgumentValueError(f"{self.name} has weights of shapes {wanted}, got {given}")
        for variable, value in zip(variables, weights, strict=True):
            variable.assign(np.asarray(value, variable.dtype.dtype))

    def count_params(self) -> int:
        return sum(variable.shape.num_elements() or 0 for variable in self.variables)


def _marking_built(build: Callable[..., None]) -> Callable[..., None]:
    """A program may call `build` itself, after which the first call must not build again."""

    @functools.wraps(build)
    def marking(self: Layer, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        self.built = True

    return marking


class Adapted(Layer):
    """Comes before a layer of `tw.nn` among the bases of a class, and gives it Keras's common arguments."""

    def __init__(
        self,
        *args: Any,
        input_shape: Sequence[int | None] | None = None,
        trainable: bool = True,
        dtype: dt.DTypeLike = None,
        **kwargs: Any,
    ) -> None:
        # Our layers always have their channels last.
        for key, usual in (("axis", ([-1], -1)), ("data_format", (None, "channels_last"))):
            if key in kwargs and (value := kwargs.pop(key)) not in usual:
                raise UnimplementedError(
                    f"{type(self).__name__} takes only {key}={usual[-1]!r}, got {value!r}"
                )
        given = {name: kwargs.pop(f"{name}_regularizer", None) for name in ("kernel", "bias", "embeddings")}
        super(Layer, self).__init__(*args, **kwargs)
        self._regularizers = {name: regularizers.get(x) for name, x in given.items() if x is not None}
        self._configure(trainable, dtype, input_shape)

    def _cast(self, x: Tensor) -> Tensor:
        return x if x.dtype.name == self.dtype else cast(x, self.dtype)

    def build(self, input_shape: Any) -> None:
        super().build(TensorSpec(input_shape, self.dtype))

    def _penalties(self) -> Sequence[_Penalty]:
        """Found at each use, since attention makes its variables only in its first call."""
        found = list(self._own_penalties)
        for path, variable in self.named_variables().items() if self._regularizers else ():
            if regularizer := self._regularizers.get(path.rpartition("/")[2]):
                found.append(_Penalty(regularizer, variable))
        return found
