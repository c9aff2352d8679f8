"""What one execution of an op costs, in floating-point operations and in bytes read and written.

A product of an m by k and a k by n matrix counts 2mnk, and a function such as `exp` counts one for each element.
The figures follow from shapes alone, so they are the same on every backend and in every run.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..shapes import TensorSpec, is_known


class Call(NamedTuple):
    """An execution, as a cost rule sees it."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    attrs: Mapping[str, Any]


def size(spec: TensorSpec) -> int:
    return math.prod(spec.shape)


def size_in_bytes(specs: Sequence[TensorSpec]) -> int:
    return sum(size(spec) * spec.dtype.size for spec in specs)


@dataclass(frozen=True)
class Cost:
    flops: Callable[[Call], float] = lambda call: 0
    bytes: Callable[[Call], float] = lambda call: size_in_bytes([*call.inputs, *call.outputs])
    key: Callable[[Mapping[str, Any]], Hashable] | None = None
    """A cost is worked out once for each set of shapes. If attributes matter too, this gives those that do."""

    def of(self, call: Call) -> tuple[float, float]:
        """FLOPs and bytes. Both are 0 where a size is not known, as for a parallel tensor whose components differ."""
        if not all(is_known(spec.dims) for spec in (*call.inputs, *call.outputs)):
            return 0.0, 0.0
        return float(self.flops(call)), float(self.bytes(call))


def per_output(flops: float = 1) -> Cost:
    """That many for each element of the first output."""
    return Cost(lambda call: flops * size(call.outputs[0]))


def per_input(flops: float = 1) -> Cost:
    """That many for each element of the first input."""
    return Cost(lambda call: flops * size(call.inputs[0]))


def per_operand(flops: float = 1, passes: int = 1) -> Cost:
    """That many for each element of every input, and that many passes over memory of the inputs' size."""
    return Cost(
        lambda call: flops * sum(map(size, call.inputs)),
        lambda call: passes * size_in_bytes(call.inputs) + size_in_bytes(call.outputs),
    )


def product_flops(call: Call) -> float:
    """Of a product of the first two inputs' last two axes, whichever of them is transposed."""
    a, product = call.inputs[0].shape, call.outputs[0]
    rows = product.shape[-2]
    return 2 * size(product) * (a[-1] if a[-2] == rows else a[-2])


PRODUCT = Cost(product_flops)
COPY = Cost()
"""Reads its inputs and writes its outputs, with no arithmetic."""
SELECTION = Cost(bytes=lambda call: 2 * size_in_bytes(call.outputs))
"""Reads only the elements that it writes."""
FREE = Cost(bytes=lambda call: 0)
"""Touches no element, like a reshape."""
