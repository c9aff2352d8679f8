"""An op, as a custom device is asked to run it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

from ...core._tensor import Operand, Tensor
from ...core.attributes import map_attr, operands_in
from ...core.conversion import static
from ...core.registry import find_op


@dataclasses.dataclass(frozen=True)
class OpCall:
    type: str
    inputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    in_scope: bool
    """Whether `tw.device` asked for the device. If not, the op came because its inputs are there."""

    def operands(self) -> list[Operand]:
        """The inputs, and the variables and tensors among the attributes."""
        return [*self.inputs, *operands_in(self.attrs)]

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The same call, with `function(operand)` in place of each of its operands."""

        def convert(value: Any) -> Any:
            return function(value) if isinstance(value, Operand) else value

        attrs = {name: map_attr(value, convert) for name, value in self.attrs.items()}
        return dataclasses.replace(self, inputs=tuple(map(function, self.inputs)), attrs=attrs)

    def run(self) -> list[Tensor]:
        """Runs the op, on whichever device the current scope names."""
        op = find_op(self.type)
        attrs = {
            k: map_attr(v, lambda x: static(x) if type(x) is Tensor else x) for k, v in self.attrs.items()
        }
        result = op(*self.inputs, **attrs)
        return list(result) if op.multiple else [result]
