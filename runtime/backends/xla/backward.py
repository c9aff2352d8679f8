"""The backward pass of a branch, or of one turn of a loop, as graphs that our own derivative rules have traced."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ... import dtypes as dt
from ...autodiff.tape import GradientTape
from ...core._tensor import Tensor
from ...core.registry import GradientRegistry
from ...graph.control_flow import IF, WHILE
from ...graph.execution import run
from ...graph.graph import Graph
from ...graph.node import Node
from ...graph.tracer import trace
from .rules.table import NotCompilable

_PADDING = ("StridedSliceGrad", "AdvancedIndexGrad", "GatherGrad", "AddSlices")
_MOST_EXACT_TURNS = 3

Places = Sequence[int]
"""Positions among the inputs of a Recorded node: the condition or the limit on turns, then the loop's variables, the
captured tensors, and the variables and constants that are read."""


@dataclass(frozen=True)
class Pull:
    """`graph` goes from the gradients of `targets`, the totals of `running` and the saved values to `sources`'."""

    graph: Graph
    targets: Sequence[int]
    """Positions among the outputs."""
    sources: Places
    """Those that the targets depend on."""
    running: Places
    """The sources whose gradient comes added to a running total."""
    saved: Sequence[int]
    """Positions among the outputs of the repeat."""


@dataclass(frozen=True)
class Backward:
    original: Graph
    inputs: Places
    repeat: Graph
    """The original again, giving the values that the rules read."""
    pulls: Sequence[Pull]
    """For a loop, that of the last turn comes first, and the final one serves all the remaining turns."""


def recorded_node(recorded: Node) -> Node:
    """The branch, loop or other node that a Recorded node runs."""
    return recorded.attrs["body"].nodes[-1]


def backward_passes(pullback: Node, recorded: Node) -> list[Backward]:
    """Two for a branch, one for a loop, and none for an op of a TensorArray."""
    node, targets, sources = recorded_node(recorded), pullback.attrs["targets"], pullback.attrs["sources"]
    traced = partial(_traced, pullback, recorded)
    if node.op is IF:
        yes, no = node.attrs["then_branch"], node.attrs["else_branch"]
        split = 1 + len(yes.inputs)
        sides = (yes, range(1, split)), (no, range(split, len(node.inputs)))
        return [traced(*side, sources, lambda pull: [pull(targets, ())]) for side in sides]
    if node.op is not WHILE:
        return []
    body = node.attrs["body"]
    carried = range(1, 1 + len(body.outputs))
    inputs = [*carried, *range(1 + len(node.attrs["cond"].inputs), len(node.inputs))]
    wanted = {*sources, *(at for at in carried if node.inputs[at].spec.dtype in dt.DIFFERENTIABLE)}
    return [traced(body, inputs, wanted, partial(_of_turns, carried, targets))]


def _of_turns(carried: range, targets: Sequence[int], pull: Callable[..., Pull]) -> list[Pull]:
    """The targets of a turn are the loop variables that those of the next turn depend on.

    They mostly settle at once. Zeros for the other variables would do, but for the NaN of zero times infinity.
    """

    def reached(turn: Pull) -> set[int]:
        return {carried.index(at) for at in turn.sources if at in carried}

    turns = [pull(targets, ())]
    while len(turns) < _MOST_EXACT_TURNS and reached(turns[-1]) != set(turns[-1].targets):
        turns.append(pull(sorted(reached(turns[-1])), ()))
    while not reached(turns[-1]) <= set(turns[-1].targets):
        turns[-1] = pull(sorted({*turns[-1].targets, *reached(turns[-1])}), ())
    # To pad each turn's slice with zeros would make a loop over rows quadratic.
    sliced = sorted({
        at
        for turn in turns
        for at, gradient in zip(turn.sources, turn.graph.outputs, strict=True)
        if at not in carried and gradient.node.type in _PADDING
    })  # fmt: skip
    return [pull(turn.targets, sliced) for turn in turns] if sliced else turns


def _traced(
    pullback: Node,
    recorded: Node,
    graph: Graph,
    inputs: Places,
    wanted: Collection[int],
    choose: Callable[[Callable[..., Pull]], list[Pull]],
) -> Backward:
    """Runs the graph under a tape. `choose` gets a function of `targets` and `running` that asks that tape."""
    ports = dict(enumerate(recorded.attrs["ports"], len(recorded.attrs["body"].inputs)))
    sources = [at for at in (*inputs, *ports) if at in wanted]
    pulls: list[Pull] = []

    def repeat(*values: Tensor) -> list[Tensor]:
        operands: dict[int, Any] = {**dict(zip(inputs, values, strict=True)), **ports}
        watched, saved = [operands[at] for at in sources], list[Tensor]()
        with GradientTape(True, False, GradientRegistry.default()) as tape:
            tape._lookup = pullback.attrs["lookup"]
            tape.watch(watched)
            outputs = run(graph, values)

        def pull(targets: Sequence[int], running: Places) -> Pull:
            ends = [*(outputs[at] for at in targets), *(operands[at] for at in running)]
            made = trace(
                "backward", lambda *g: tape.gradient(ends, watched, list(g)), [y._spec for y in ends]
            )
            connected = [at for at, g in zip(sources, made.result, strict=True) if g is not None]
            start = len(saved)
            saved.extend(made.captures)
            return Pull(made.graph, targets, connected, running, range(start, len(saved)))

        pulls.extend(choose(pull))
        return saved

    try:
        again = trace(graph.name, repeat, [x.spec for x in graph.inputs])
    except Exception as error:  # The branch may never be taken, so running op by op decides.
        raise NotCompilable(f"the gradient of a branch or loop cannot be traced: {error}") from None
    if again.captures:
        raise NotCompilable("a custom gradient reads a tensor that its branch or loop does not")
    return Backward(graph, inputs, again.graph, pulls)
