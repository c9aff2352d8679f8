"""The backward pass of a branch, or of one turn of a loop, as graphs that our own derivative rules have traced."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ... import dtypes as dt
from ...autodiff.tape import GradientTape
from ...core._tensor import Tensor
from ...core.registry import GradientRegistry
from ...graph.control_flow import IF, WHILE
from ...graph.execution import run
from ...graph.graph import Graph
from ...graph.node import Node
from ...graph.tracer import Trace, trace
from .rules.table import NotCompilable

_PADDING = ("StridedSliceGrad", "AdvancedIndexGrad", "GatherGrad", "AddSlices")


@dataclass(frozen=True)
class Backward:
    """A *place* is a position among the inputs of the Recorded node, which end with the variables that it reads."""

    original: Graph
    inputs: Sequence[int]
    """The place of each of the original's inputs."""
    repeat: Graph
    """The original again, giving the values that the rules read."""
    pull: Graph
    """From the gradients of `targets`, the totals of `running` and those values, to the gradients of `sources`."""
    targets: Sequence[int]
    """Positions among the original's outputs."""
    sources: Sequence[int]
    """The places that the targets depend on."""
    running: Sequence[int]
    """The sources whose gradient comes added to a running total."""


def recorded_node(recorded: Node) -> Node:
    """The branch, loop or other node that a Recorded node runs."""
    return recorded.attrs["body"].nodes[-1]


def backward_passes(pullback: Node, recorded: Node) -> list[Backward]:
    """Two for a branch, one for a loop, and none for an op of a TensorArray."""
    node, targets, sources = recorded_node(recorded), pullback.attrs["targets"], pullback.attrs["sources"]
    if node.op is IF:
        yes, no = node.attrs["then_branch"], node.attrs["else_branch"]
        split = 1 + len(yes.inputs)
        sides = (yes, range(1, split)), (no, range(split, len(node.inputs)))
        return [_traced(pullback, recorded, *side, targets, sources) for side in sides]
    return [_of_a_turn(pullback, recorded)] if node.op is WHILE else []


def _of_a_turn(pullback: Node, recorded: Node) -> Backward:
    node = recorded_node(recorded)
    body, targets = node.attrs["body"], set(pullback.attrs["targets"])
    carried = range(1, 1 + len(body.outputs))
    inputs = [*carried, *range(1 + len(node.attrs["cond"].inputs), len(node.inputs))]
    sources = {at for at in carried if node.inputs[at].spec.dtype in dt.DIFFERENTIABLE}
    sources.update(pullback.attrs["sources"])
    # A loop variable that one turn's targets depend on is a target of the turn before.
    while True:
        turn = _traced(pullback, recorded, body, inputs, sorted(targets), sources)
        if targets >= (reached := {at - 1 for at in turn.sources if at in carried}):
            break
        targets |= reached
    # To pad each turn's slice with zeros would make a loop over rows quadratic.
    sliced = [
        at
        for at, gradient in zip(turn.sources, turn.pull.outputs, strict=True)
        if at not in carried and gradient.node.type in _PADDING
    ]
    return _traced(pullback, recorded, body, inputs, turn.targets, sources, sliced) if sliced else turn


def _traced(
    pullback: Node,
    recorded: Node,
    graph: Graph,
    inputs: Sequence[int],
    targets: Sequence[int],
    wanted: Collection[int],
    running: Sequence[int] = (),
) -> Backward:
    ports = dict(enumerate(recorded.attrs["ports"], len(recorded.attrs["body"].inputs)))
    sources = [at for at in (*inputs, *ports) if at in wanted]
    pulls: list[Trace] = []

    def repeat(*values: Tensor) -> list[Tensor]:
        operands: dict[int, Any] = {**dict(zip(inputs, values, strict=True)), **ports}
        watched = [operands[at] for at in sources]
        with GradientTape(True, False, GradientRegistry.default()) as tape:
            tape._lookup = pullback.attrs["lookup"]
            tape.watch(watched)
            outputs = run(graph, values)
        ends = [*(outputs[at] for at in targets), *(operands[at] for at in running)]
        specs = [y._spec for y in ends]
        pulls.append(trace("backward", lambda *weights: tape.gradient(ends, watched, list(weights)), specs))
        return pulls[0].captures

    try:
        again = trace(graph.name, repeat, [x.spec for x in graph.inputs])
    except Exception as error:  # The branch may never be taken, so running op by op decides.
        raise NotCompilable(f"the gradient of a branch or loop cannot be traced: {error}") from None
    if again.captures:
        raise NotCompilable("a custom gradient reads a tensor that its branch or loop does not")
    connected = [at for at, gradient in zip(sources, pulls[0].result, strict=True) if gradient is not None]
    return Backward(graph, inputs, again.graph, pulls[0].graph, targets, connected, running)
