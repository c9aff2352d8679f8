"""Objects that own variables."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

from ..core import scopes
from ..core._dispatch import current_scope
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..core.hooks import HOOKS
from ..core.locks import BUILDING
from ..shapes import TensorSpec
from ..variables import Variable
from .members import Holder, members_of
from .weights import WeightsReport, load_weights

_OURS = __name__.rpartition(".")[0]


def _inside_module(method: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(method) or inspect.iscoroutinefunction(method):
        return method

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not args or not isinstance(args[0], Module):
            return method(*args, **kwargs)
        with scopes.inside(args[0]):
            return (method if current_scope().tracer is None else HOOKS.autograph(method))(*args, **kwargs)

    return wrapper


class Module(Holder):
    """Finds the variables in its attributes, through other modules, lists, tuples, dicts and dataclasses."""

    _CALLED_FROM_INSIDE: ClassVar[tuple[str, ...]] = ()

    # A module's methods already run under its path, so these two of TensorFlow's have nothing to add.
    name_scope = nullcontext()
    with_name_scope = staticmethod(lambda method: method)

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """The ops of a module's public methods count under the module's path."""
        super().__init_subclass__(**kwargs)
        for name, method in list(vars(cls).items()):
            wanted = name == "__call__" or not (name.startswith("_") or name in cls._CALLED_FROM_INSIDE)
            if wanted and inspect.isfunction(method) and not (method.__module__ or "").startswith(_OURS):
                setattr(cls, name, _inside_module(method))

    def named_variables(self) -> dict[str, Variable]:
        """Each variable once, in the order of assignment, under a path such as `layers/0/kernel`."""
        return {path: part for path, part in members_of(self).items() if isinstance(part, Variable)}

    def load_weights(self, weights: Mapping[str, Any], *, strict: bool = True) -> WeightsReport:
        """Sets variables by their paths, in which dots may stand for slashes, and says what did not fit.

        If anything is missing, unused or misshapen, `strict` raises that before any variable is set.
        """
        is_built = all(part.built for part in members_of(self).values() if isinstance(part, Layer))
        return load_weights(self.named_variables(), weights, strict, is_built)

    @property
    def submodules(self) -> tuple["Module", ...]:
        """Each module under this one once, at any depth, in the order of assignment."""
        return tuple(
            part for part in members_of(self).values() if isinstance(part, Module) and part is not self
        )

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

    _CALLED_FROM_INSIDE = ("build", "call")
    built = False
    _trainable = True

    def __call__(self, inputs: TensorLike, *args: Any, training: bool | None = None, **kwargs: Any) -> Tensor:
        x = self._as_input(inputs)
        if not self.built:
            BUILDING.run(lambda: self._build_once(self._described(x)))
        outer, position = current_scope().training, self._training_position
        if position is not None and 0 < position <= len(args) and not training:
            training = args[position - 1]
        else:
            training = outer if training is None else training
            if position is not None:
                kwargs["training"] = training
        call = self.call if current_scope().tracer is None else HOOKS.autograph(self.call)
        with scopes.inside(self, bool(training)):
            return call(x, *args, **kwargs)

    def _as_input(self, inputs: TensorLike) -> Any:
        return convert_to_tensor(inputs)

    def _described(self, inputs: Any) -> Any:
        """What `build` is told of the first input."""
        return inputs._spec

    def _build_once(self, spec: TensorSpec) -> None:
        if not self.built:  # Another thread may have been first.
            with self._freezing_additions():
                self.build(spec)
            self.built = True

    def __setattr__(self, name: str, value: object) -> None:
        if self._trainable or name in ("trainable", "_trainable"):
            super().__setattr__(name, value)
        else:
            with self._freezing_additions():
                super().__setattr__(name, value)

    @contextmanager
    def _freezing_additions(self) -> Iterator[None]:
        """What a frozen layer gains is frozen too. What it had may have been thawed, and stays so."""
        before = {} if self._trainable else {id(part): part for part in members_of(self).values()}
        yield
        if not self._trainable:
            _set_trainable([part for part in members_of(self).values() if id(part) not in before], False)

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
        _set_trainable(members_of(self).values(), bool(value))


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
    call = layer if current_scope().tracer is None else HOOKS.autograph(layer)
    return call(x, training=training) if _wants_training(layer) else call(x)


def _wants_training(layer: Any) -> bool:
    """From code objects, since `inspect.signature` takes longer than a small op."""
    if isinstance(layer, Layer):
        return True
    if isinstance(layer, functools.partial):
        return not layer.args and "training" not in layer.keywords and _wants_training(layer.func)
    function: Any = layer if inspect.isfunction(layer) or inspect.ismethod(layer) else type(layer).__call__
    if hasattr(layer, "python_function") or hasattr(function, "python_function"):  # Traced.
        return _wants_training((layer if hasattr(layer, "python_function") else function).python_function)
    if (code := getattr(function, "__code__", None)) is None:
        return False
    if "training" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        return True
    passes_on = code.co_flags & inspect.CO_VARKEYWORDS and hasattr(function, "__wrapped__")
    return bool(passes_on) and _wants_training(function.__wrapped__)


def _set_trainable(parts: Iterable[object], value: bool) -> None:
    for part in parts:
        if isinstance(part, Layer):
            part._trainable = value
        elif isinstance(part, Variable) and (part.trainable or part._frozen):
            part.trainable, part._frozen = value, not value


def _training_position(call: Callable[..., Any]) -> int | None:
    """Where `call` takes `training`: its place after the input, 0 for a keyword alone, or None for nowhere."""
    for at, parameter in enumerate(inspect.signature(call).parameters.values()):
        if parameter.name == "training" or parameter.kind is parameter.VAR_KEYWORD:
            return at if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else 0
    return None
