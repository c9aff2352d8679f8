"""Counts a step's FLOPs from its autograd graph, which is only read.

PyTorch's own counter is a dispatch mode, which changes the kernels that run and turns `torch.compile` off. As there,
only matrix products, convolutions and attention count. What a checkpointed block computes again does not.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Shape = Sequence[int]
Flops = tuple[int, int]
"""Of the forward pass, and of the backward pass."""


class _Hidden(Exception):
    """The graph does not show all of the work."""


def nodes_of(roots: Sequence[Any]) -> Iterator[Any]:
    stack = [node for root in roots if (node := getattr(root, "grad_fn", None)) is not None]
    seen = set(stack)
    while stack:
        yield (node := stack.pop())
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                stack.append(earlier)


def count_flops(roots: Sequence[Any]) -> Counter[Any] | None:
    """Forward and backward, by dtype. None if part of the work cannot be seen, as within compiled code."""
    flops: Counter[Any] = Counter()
    try:
        for node in nodes_of(roots):
            if rule := _rule_for(node):
                flops[node._input_metadata[0].dtype] += sum(rule(node))
    except _Hidden:
        return None
    return flops


def flops_by_phase(node: Any) -> Flops:
    """Work that cannot be seen counts as none."""
    try:
        return rule(node) if (rule := _rule_for(node)) else (0, 0)
    except _Hidden:
        return 0, 0


def _rule_for(node: Any) -> Callable[[Any], Flops] | None:
    name = type(node).__name__
    return _attention if name.startswith("ScaledDotProduct") else _RULES.get(name)


def _output(node: Any) -> Shape:
    """The backward node's input is the gradient of the op's output."""
    shape: Shape = node._input_metadata[0].shape
    return shape


def _operand(node: Any, index: int) -> Shape | None:
    """None for one that gets no gradient."""
    earlier, output = node.next_functions[index]
    return None if earlier is None else earlier._input_metadata[output].shape


def _saved_operand(node: Any, index: int, name: str) -> Shape:
    if (shape := _operand(node, index)) is not None:
        return shape
    if getattr(node, f"_raw_saved_{name}").unpack_hook is not None:
        raise _Hidden  # To unpack it would compute a checkpointed block again.
    saved: Shape = getattr(node, f"_saved_{name}").shape
    return saved


def _passes(node: Any, forward: int, *operands: int) -> Flops:
    """One forward, and as much again for each operand that gets a gradient."""
    return forward, forward * sum(node.next_functions[index][0] is not None for index in operands)


def _product(first: int) -> Callable[[Any], Flops]:
    def rule(node: Any) -> Flops:
        left, right = _operand(node, first), _operand(node, first + 1)
        if left is None and right is None:  # Only the bias trains.
            left = getattr(node, "_saved_mat1_sym_sizes", None)
        inner = left[-1] if left else right[-2] if right else 0
        return _passes(node, 2 * math.prod(_output(node)) * inner, first, first + 1)

    return rule


def _convolution(node: Any) -> Flops:
    weight = _saved_operand(node, 1, "weight")
    positions = _saved_operand(node, 0, "input") if node._saved_transposed else _output(node)
    return _passes(node, 2 * math.prod(positions) * math.prod(weight[1:]), 0, 1)


def _attention(node: Any) -> Flops:
    query, key = _saved_operand(node, 0, "query"), _saved_operand(node, 1, "key")
    scores = math.prod(query[:-1]) * key[-2]
    forward = 2 * scores * (query[-1] + _output(node)[-1])
    return forward, 2 * forward


def _hidden(node: Any) -> Flops:
    raise _Hidden


_RULES: dict[str, Callable[[Any], Flops]] = {
    "MmBackward0": _product(0),
    "BmmBackward0": _product(0),
    "AddmmBackward0": _product(1),
    "BaddbmmBackward0": _product(1),
    "ConvolutionBackward0": _convolution,
    "CompiledFunctionBackward": _hidden,
    "CheckpointFunctionBackward": _hidden,
    "CudnnRnnBackward0": _hidden,
    "MkldnnRnnLayerBackward0": _hidden,
}
