"""Objects that own variables."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from ..eager._tensor import Tensor
from ..eager.conversion import TensorLike, convert_to_tensor
from ..variables import Variable
from .members import Holder, parts_of, unwrapped

IN_TRAINING: ContextVar[Any] = ContextVar("tapewatch_in_training", default=False)
"""The `training` of the enclosing call, for a layer that is called without one."""


class Module(Holder):
    """Finds the variables in its attributes, through other modules, lists, tuples, dicts and dataclasses."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()

    def named_variables(self) -> dict[str, Variable]:
        """Each variable once, in the order of assignment, under a path such as `layers/0/kernel`."""
        return {path: part for path, part in parts_of(self).items() if isinstance(part, Variable)}

    @property
    def variables(self) -> list[Variable]:
        return list(self.named_variables().values())

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if not variable.trainable]


class Layer(Module):
    """A module that makes its variables in `build`, from its first input, and computes in `call`."""

    built = False
    _trainable = True

    def __call__(self, inputs: TensorLike, *args: Any, training: bool | None = None, **kwargs: Any) -> Tensor:
        x = convert_to_tensor(inputs)
        if not self.built:
            self.build(x._spec)
            self.built = True
            if not self._trainable:
                self.trainable = False
        outer, position = IN_TRAINING.get(), self._training_position
        if position is not None and 0 < position <= len(args) and training is None:
            training = args[position - 1]
        else:
            training = outer if training is None else training
            if position is not None:
                kwargs["training"] = training
        if training is outer:
            return self.call(x, *args, **kwargs)
        token = IN_TRAINING.set(training)
        try:
            return self.call(x, *args, **kwargs)
        finally:
            IN_TRAINING.reset(token)

    def build(self, spec: Any) -> None:
        """`spec` is the TensorSpec of the first input."""

    call: Callable[..., Tensor]
    """`call(x, training=False)`, or without `training`."""

    @functools.cached_property
    def _training_position(self) -> int | None:
        return _training_position(self.call)

    @property
    def trainable(self) -> bool:
        """Set it to freeze or thaw the layer, with all that is in it, built or not."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for part in parts_of(self).values():
            if isinstance(part, Layer):
                part._trainable = bool(value)
            elif isinstance(part, Variable) and (part.trainable or part._frozen):
                part.trainable, part._frozen = bool(value), not value


class Sequential(Layer):
    """Applies layers, or plain functions of one tensor, in order."""

    def __init__(self, layers: Sequence[Callable[..., Tensor]], name: str | None = None) -> None:
        super().__init__(name)
        self.layers = list(layers)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        for layer in self.layers:
            x = apply(layer, x, training)
        return x


def apply(layer: Callable[..., Tensor], x: Tensor, training: bool) -> Tensor:
    """Passes `training` to a layer, module or function that names it, unless a partial has fixed it."""
    if isinstance(layer, Layer) or (
        _names_training(layer) and "training" not in getattr(layer, "keywords", ())
    ):
        return layer(x, training=training)
    return layer(x)


def _names_training(layer: Any) -> bool:
    """From the code object, since `inspect.signature` takes longer than a small op."""
    inner = unwrapped(layer)
    if isinstance(inner, Layer):
        return True
    function = unwrapped(inner if inspect.isroutine(inner) else type(inner).__call__)
    code = getattr(function, "__code__", None)
    return code is not None and "training" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _training_position(call: Callable[..., Any]) -> int | None:
    """Where `call` takes `training`: its place after the input, 0 for a keyword alone, or None for nowhere."""
    for at, parameter in enumerate(inspect.signature(call).parameters.values()):
        if parameter.name == "training" or parameter.kind is parameter.VAR_KEYWORD:
            return at if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else 0
    return None
