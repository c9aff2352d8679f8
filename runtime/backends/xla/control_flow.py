"""Branches and loops as JAX's own, which must be passed all the state that they may change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from ...graph.graph import Graph
from .manifest import NotCompilable, nodes_in, written_by
from .rules.table import MAX_DETAILS, Value

STATUS_SIZE = 1 + MAX_DETAILS
"""The number of the first check that failed, from 1, and then its details."""


class ControlFlow(ABC):
    """The base of `Lowering`, with the state. A region is the graph of a branch, of a loop's body or of its test."""

    def __init__(self) -> None:
        self.variables: dict[int, Value] = {}
        self.status: Value = np.zeros(STATUS_SIZE)
        self.runs: dict[int, Value] = {}
        """How often each region has run."""
        self.stopped: Value = np.False_
        """Whether an earlier execution has failed, so that this one's inputs mean nothing."""
        self._regions: dict[int, int] = {}
        self._region = 0

    @abstractmethod
    def walk(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Lowers the graph's nodes, and gives its outputs."""

    def failed(self) -> Value:
        return self.stopped | (self.status[0] != 0)

    def _branch(
        self, pred: Value, *captures: Value, then_branch: Graph, else_branch: Graph
    ) -> Sequence[Value]:
        split = len(then_branch.inputs)
        sides = (then_branch, captures[:split]), (else_branch, captures[split:])
        if isinstance(pred, np.ndarray | np.generic):
            return self.walk(*sides[not _condition(pred)])
        take, put = self._carried(then_branch, else_branch)
        before, seen = take(), []

        def side(graph: Graph, inputs: Sequence[Value]) -> Any:
            put(before)
            seen.append(outputs := self._walk_region(graph, inputs))
            _check_shapes(seen[0], outputs, "the branches of a cond give different shapes")
            return outputs, take()

        outputs, after = lax.cond(_condition(pred), lambda: side(*sides[0]), lambda: side(*sides[1]))
        put(after)
        return outputs

    def _loop(self, limit: Value, *inputs: Value, cond: Graph, body: Graph) -> Sequence[Value]:
        count, split = len(body.outputs), len(cond.inputs)
        take, put = self._carried(cond, body)

        def goes_on(turns: Value, values: list[Value]) -> Value:
            """It belongs to the loop's body, since the condition's graph may change state as well."""
            allowed = (turns < limit) & ~self.failed()
            before = take()

            def test() -> Any:
                put(before)
                return _condition(self._walk_region(cond, [*values, *inputs[count:split]])[0]), take()

            answer, after = lax.cond(allowed, test, lambda: (np.False_, before))
            put(after)
            return answer

        def turn(carry: Any) -> Any:
            turns, values, carried, _ = carry
            put(carried)
            holds, before = goes_on(turns, values), take()

            def advance() -> Any:
                put(before)
                results = self._walk_region(body, [*values, *inputs[split:]])
                _check_shapes(values, results, "a loop variable changes its shape")
                return results, take()

            return turns + 1, *lax.cond(holds, advance, lambda: (values, before)), holds

        start = np.int64(0), list(inputs[:count]), take(), np.True_
        _, outputs, after, _ = lax.while_loop(lambda carry: carry[3], turn, start)
        put(after)
        return outputs

    def _carried(self, *graphs: Graph) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """Functions that take and put back what the graphs may change: variables, counts of runs, and the status."""
        written = dict.fromkeys(
            id(x) for node, _ in nodes_in(graphs) for x in written_by(node.op, node.attrs)
        )
        regions = [self._region_of(each) for graph in graphs for each in graph.walk()]

        def take() -> Any:
            return (
                [self.variables[key] for key in written],
                [self.runs[at] for at in regions],
                self.status,
            )

        def put(carried: Any) -> None:
            self.variables.update(zip(written, carried[0], strict=True))
            self.runs.update(zip(regions, carried[1], strict=True))
            self.status = carried[2]

        return take, put

    def _region_of(self, graph: Graph) -> int:
        if id(graph) not in self._regions:
            region = self._regions[id(graph)] = 1 + len(self._regions)
            self.runs[region] = np.int64(0)
        return self._regions[id(graph)]

    def _walk_region(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        outer, self._region = self._region, self._region_of(graph)
        self.runs[self._region] += 1
        try:
            return self.walk(graph, inputs)
        finally:
            self._region = outer


def _condition(pred: Value) -> Value:
    if pred.size != 1:
        raise NotCompilable(f"a condition has the shape {pred.shape}")
    return pred.reshape(())


def _check_shapes(expected: Sequence[Value], found: Sequence[Value], problem: str) -> None:
    if [x.shape for x in expected] != [x.shape for x in found]:
        raise NotCompilable(problem)
