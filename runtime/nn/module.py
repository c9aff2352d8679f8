"""Objects that own variables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..eager._tensor import Tensor
from ..eager.conversion import TensorLike, convert_to_tensor
from ..variables import Variable


class Module:
    """Finds the variables in its attributes, through other modules, lists, tuples and dicts."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()

    def named_variables(self) -> dict[str, Variable]:
        """Each variable once, in the order of assignment, under a path such as `layers/0/kernel`."""
        return dict(_walk(self, "", set()))

    @property
    def variables(self) -> list[Variable]:
        return list(self.named_variables().values())

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if not variable.trainable]


def _walk(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Variable]]:
    if not isinstance(value, Variable | Module | list | tuple | dict) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Variable):
        yield path[1:], value
        return
    members = vars(value) if isinstance(value, Module) else value
    for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
        yield from _walk(member, f"{path}/{key}", seen)


class Layer(Module):
    """A module that makes its variables in `build`, from its first input, and computes in `call`."""

    built = False

    def __call__(self, inputs: TensorLike, *args: Any, training: bool = False, **kwargs: Any) -> Tensor:
        x = convert_to_tensor(inputs)
        if not self.built:
            self.build(x._spec)
            self.built = True
        return self.call(x, *args, training=training, **kwargs)

    def build(self, spec: Any) -> None:
        """`spec` is the TensorSpec of the first input."""

    call: Callable[..., Tensor]
    """`call(x, training=False)`"""


class Sequential(Layer):
    """Applies layers, or plain functions of one tensor, in order."""

    def __init__(self, layers: Sequence[Callable[..., Tensor]], name: str | None = None) -> None:
        super().__init__(name)
        self.layers = list(layers)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        for layer in self.layers:
            x = layer(x, training=training) if isinstance(layer, Layer) else layer(x)
        return x
