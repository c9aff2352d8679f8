"""Branches and loops as JAX's own, which must be passed all the state that they may change."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import lax

from ...graph.graph import Graph
from .manifest import NotCompilable, nodes_in, written_by
from .rules.table import Value

if TYPE_CHECKING:
    from .lowering import Lowering


def lower_branch(
    lowering: "Lowering", pred: Value, *captures: Value, then_branch: Graph, else_branch: Graph
) -> Sequence[Value]:
    split = len(then_branch.inputs)
    sides = (then_branch, captures[:split]), (else_branch, captures[split:])
    if isinstance(pred, np.ndarray | np.generic):
        return lowering.walk(*sides[not _condition(pred)])
    take, put = _carried(lowering, then_branch, else_branch)
    before, seen = take(), []

    def side(graph: Graph, inputs: Sequence[Value]) -> Any:
        put(before)
        seen.append(outputs := lowering.walk_region(graph, inputs))
        _check_shapes(seen[0], outputs, "the branches of a cond give different shapes")
        return outputs, take()

    outputs, after = lax.cond(_condition(pred), lambda: side(*sides[0]), lambda: side(*sides[1]))
    put(after)
    return outputs


def lower_loop(
    lowering: "Lowering", limit: Value, *inputs: Value, cond: Graph, body: Graph
) -> Sequence[Value]:
    count, split = len(body.outputs), len(cond.inputs)
    take, put = _carried(lowering, cond, body)

    def goes_on(turns: Value, values: list[Value]) -> Value:
        """It belongs to the loop's body, since the condition's graph may change state as well."""
        allowed = (turns < limit) & ~lowering.failed()
        before = take()

        def test() -> Any:
            put(before)
            return _condition(lowering.walk_region(cond, [*values, *inputs[count:split]])[0]), take()

        answer, after = lax.cond(allowed, test, lambda: (np.False_, before))
        put(after)
        return answer

    def turn(carry: Any) -> Any:
        turns, values, carried, _ = carry
        put(carried)
        holds, before = goes_on(turns, values), take()

        def advance() -> Any:
            put(before)
            results = lowering.walk_region(body, [*values, *inputs[split:]])
            _check_shapes(values, results, "a loop variable changes its shape")
            return results, take()

        return turns + 1, *lax.cond(holds, advance, lambda: (values, before)), holds

    start = np.int64(0), list(inputs[:count]), take(), np.True_
    _, outputs, after, _ = lax.while_loop(lambda carry: carry[3], turn, start)
    put(after)
    return outputs


def _carried(lowering: "Lowering", *graphs: Graph) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """Functions that take and put back what the graphs may change: variables, counts of runs, and the status."""
    written = dict.fromkeys(id(x) for node, _ in nodes_in(graphs) for x in written_by(node.op, node.attrs))
    regions = [lowering.region_of(each) for graph in graphs for each in graph.walk()]

    def take() -> Any:
        return (
            [lowering.variables[key] for key in written],
            [lowering.runs[at] for at in regions],
            lowering.status,
        )

    def put(carried: Any) -> None:
        lowering.variables.update(zip(written, carried[0], strict=True))
        lowering.runs.update(zip(regions, carried[1], strict=True))
        lowering.status = carried[2]

    return take, put


def _condition(pred: Value) -> Value:
    if pred.size != 1:
        raise NotCompilable(f"a condition has the shape {pred.shape}")
    return pred.reshape(())


def _check_shapes(expected: Sequence[Value], found: Sequence[Value], problem: str) -> None:
    if [x.shape for x in expected] != [x.shape for x in found]:
        raise NotCompilable(problem)
