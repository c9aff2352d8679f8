"""The op that the elementwise fusion pass puts in place of a chain of ops. Optimized graphs are never differentiated.

`steps` names each op with the numbers of its operands: first come the inputs, and then the results of the steps. So
`(("Mul", (0, 0)), ("AddV2", (2, 1)))` is `x * x + y`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ... import dtypes as dt
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core.registry import define, find_op
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec

T = TypeVar("T")
Steps: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]

MAX_STEPS = 16
# Ops that the chain's kernel can run although their own kernels are no ufuncs.
_LOOPS: dict[str, np.ufunc | str] = {"Relu": "Relu", "ReluGrad": "ReluGrad"}


def loop_of(op: Op) -> np.ufunc | str | None:
    """What runs the op within a chain, or None if it cannot be in one."""
    kernel, arity = op.definition.kernel, len(op.definition.inputs)
    if not isinstance(kernel, np.ufunc):
        return _LOOPS.get(op.name)
    plain = op.definition.kernel_checks_shapes and not op.definition.attrs and kernel.signature is None
    return kernel if plain and arity <= 2 and all(f"{c * arity}->{c}" in kernel.types for c in "fd") else None


def follow(steps: Steps, inputs: tuple[T, ...], apply: Callable[[int, Op, list[T]], T]) -> T:
    """Calls `apply(number, op, operands)` for each step, and gives the last result."""
    values = list(inputs)
    for number, (name, operands) in enumerate(steps):
        values.append(apply(number, find_op(name), [values[at] for at in operands]))
    return values[-1]


def _chain_spec(*inputs: TensorSpec, steps: Steps) -> TensorSpec:
    if not 0 < len(steps) <= MAX_STEPS:
        raise InvalidArgumentError(f"a chain has from 1 to {MAX_STEPS} steps, got {len(steps)}")
    for known, (name, operands) in enumerate(steps, len(inputs)):
        op = find_op(name)
        if loop_of(op) is None:
            raise InvalidArgumentError(f"{name} cannot be part of a chain")
        if len(operands) != len(op.definition.inputs) or not all(0 <= at < known for at in operands):
            raise InvalidArgumentError(f"{name} cannot take the values {operands} of the {known} before it")
    # Then the result has the shape to which all inputs broadcast.
    if len({at for _, operands in steps for at in operands}) != len(inputs) + len(steps) - 1:
        raise InvalidArgumentError("every input and every step but the last must be used")
    return follow(steps, inputs, lambda _, op, specs: op.definition._output_specs(specs, {})[0])


def _flops(call: costs.Call) -> float:
    total = 0.0

    def count(number: int, op: Op, specs: list[TensorSpec]) -> TensorSpec:
        nonlocal total
        outputs = op.definition._output_specs(specs, {})
        total += op.definition._cost.flops(costs.Call(specs, outputs, {}))
        return outputs[0]

    follow(call.attrs["steps"], tuple(call.inputs), count)
    return total


def _composed(*inputs: Any, steps: Steps) -> Any:
    return follow(steps, inputs, lambda _, op, operands: op(*operands))


FUSED_ELEMENTWISE = define(
    "_FusedElementwise",
    cost=costs.Cost(_flops, key=operator.itemgetter("steps")),
    inputs={"*values": "T"},
    dtypes=frozenset({dt.float32, dt.float64}),
    attrs={"steps": attr.nested(str, int)()},
    infer=_chain_spec,
    parts=lambda attrs: [name for name, _ in attrs["steps"]],
    _composed=_composed,
    differentiable=False,
    kernel_checks_shapes=True,
    _overwrites=True,
)
