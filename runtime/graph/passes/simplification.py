"""Algebra that leaves every bit of the result as it was.

So `x * 0` stays, which is NaN for some `x`, and so does a float's `x + 0`, which turns -0.0 into 0.0.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ..graph import Graph
from ..node import Node, Output

Rule = Callable[[Node], Sequence[Output] | None]


def simplify(graph: Graph) -> None:
    colocated = graph.colocated()

    def visit(node: Node) -> Sequence[Output] | None:
        if node.type not in _RULES or node.device or node in colocated:
            return None
        return _RULES[node.type](node)

    graph.rewrite(visit)


def _neutral(number: float, sides: Sequence[int]) -> Rule:
    """For an op that returns its other operand when the one on one of these sides is `number`."""

    def rule(node: Node) -> Sequence[Output] | None:
        for side in sides:
            constant, other = node.inputs[side].constant, node.inputs[1 - side]
            if constant is None or constant.dtype not in dt.REALS:
                continue
            value = constant._value()
            if value.ndim and not (shapes.is_known(other.spec.dims) and other.spec == node.specs[0]):
                continue  # It may broadcast the other.
            signs_agree = constant.dtype.is_integer or (np.signbit(value) == np.signbit(number)).all()
            if (value == number).all() and signs_agree:
                return [other]
        return None

    return rule


def _same_shape(node: Node) -> Sequence[Output] | None:
    x = node.inputs[0]
    return [x] if shapes.is_known(x.spec.dims) and x.spec == node.specs[0] else None


def _involution(node: Node) -> Sequence[Output] | None:
    inner = node.inputs[0].node
    return inner.inputs if inner.op is node.op else None


def _permutation(node: Node) -> list[int] | None:
    dims, perm = node.inputs[0].spec.dims, node.attrs["perm"]
    if dims is None:
        return None
    return list(reversed(range(len(dims)))) if perm is None else [axis % len(dims) for axis in perm]


def _transpose(node: Node) -> Sequence[Output] | None:
    outer, inner_node = _permutation(node), node.inputs[0].node
    if outer is None:
        return None
    if outer == sorted(outer):
        return node.inputs
    inner = _permutation(inner_node) if inner_node.op is node.op else None
    return inner_node.inputs if inner and [inner[axis] for axis in outer] == sorted(outer) else None


def _matmul(node: Node) -> None:
    """Takes a transposed operand's original, and sets the flag."""
    inputs = list(node.inputs)
    for side, flag in enumerate(("transpose_a", "transpose_b")):
        source = inputs[side].node
        if source.type == "Transpose" and _permutation(source) == [1, 0]:
            inputs[side], node.attrs[flag] = source.inputs[0], not node.attrs[flag]
    node.inputs = tuple(inputs)


# Nothing differentiates an optimized graph, so the ops that only steer gradients can go.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "IdentityN", "StopGradient"), lambda node: node.inputs),
    "CustomGradient": lambda node: node.inputs[: node.attrs["count"]],
    "AddV2": _neutral(-0.0, (0, 1)),
    "Sub": _neutral(0.0, (1,)),
    "Mul": _neutral(1, (0, 1)),
    "RealDiv": _neutral(1, (1,)),
    **dict.fromkeys(("Reshape", "BroadcastTo", "SumToShape"), _same_shape),
    **dict.fromkeys(("Neg", "Conj", "LogicalNot"), _involution),
    "Transpose": _transpose,
    "MatMul": _matmul,
}
