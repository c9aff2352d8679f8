"""Branches and loops as JAX's own, which must be passed all the state that they may change."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from ...graph.graph import Graph
from .manifest import Manifest, written_by
from .rules.table import MAX_DETAILS, NotCompilable, Value

STATUS_SIZE = 1 + MAX_DETAILS
"""The number of the first check that failed, from 1, and then its details."""


class State(NamedTuple):
    variables: dict[int, Value]
    runs: defaultdict[int, Value]
    status: Value


class ControlFlow(ABC):
    """The base of `Lowering`, with the state. A region is the graph of a branch, of a loop's body or of its test."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.variables: dict[int, Value] = {}
        self.status: Value = np.zeros(STATUS_SIZE)
        self.runs: defaultdict[int, Value] = defaultdict(np.int64)
        """How often each region has run."""
        self.stopped: Value = np.False_
        """Whether an earlier execution has failed, so that this one's inputs mean nothing."""
        self._regions: dict[int, int] = {}
        self._region = 0
        self._is_repeating = False
        """Whether a backward pass is computing forward values again."""

    @abstractmethod
    def walk(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Lowers the graph's nodes, and gives its outputs."""

    def failed(self) -> Value:
        return self.stopped | (self.status[0] != 0)

    def all_runs(self) -> list[Value]:
        """Of each region in order, starting with the function itself."""
        return [1, *(self.runs[region] for region in self._regions.values())]

    def _state(self) -> State:
        return State(dict(self.variables), self.runs.copy(), self.status)

    def _restore(self, state: State) -> None:
        self.variables, self.runs, self.status = dict(state.variables), state.runs.copy(), state.status

    def _branch(
        self, pred: Value, *captures: Value, then_branch: Graph, else_branch: Graph
    ) -> Sequence[Value]:
        split = len(then_branch.inputs)
        sides = (then_branch, captures[:split]), (else_branch, captures[split:])
        return self._either(pred, (then_branch, else_branch), lambda at: self._walk_region(*sides[at]))

    def _either(
        self, pred: Value, graphs: Sequence[Graph], lower: Callable[[int], list[Value]]
    ) -> Sequence[Value]:
        """`lower(0)` if `pred`, and else `lower(1)`. They change no state but that of the graphs."""
        if isinstance(pred, np.ndarray | np.generic):
            return lower(int(not _condition(pred)))
        take, put = self._carried(*graphs)
        before, seen = take(), []

        def side(at: int) -> Any:
            put(before)
            seen.append(outputs := lower(at))
            _check_shapes(seen[0], outputs, "the branches of a cond give different shapes")
            return outputs, take()

        outputs, after = lax.cond(_condition(pred), lambda: side(0), lambda: side(1))
        put(after)
        return outputs

    def _loop(self, limit: Value, *inputs: Value, cond: Graph, body: Graph) -> tuple[Sequence[Value], Value]:
        """The results, and the number of turns."""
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
        tests, outputs, after, _ = lax.while_loop(lambda carry: carry[3], turn, start)
        put(after)
        return outputs, tests - 1

    def _carried(self, *graphs: Graph) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """Functions that take and put back what the graphs may change: variables, counts of runs, and the status."""
        written = dict.fromkeys(
            id(x) for node in self.manifest.nodes_in(graphs) for x in written_by(node.op, node.attrs)
        )
        regions = list(dict.fromkeys(map(self._region_of, self.manifest.graphs_in(graphs))))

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
        return self._regions.setdefault(id(graph), 1 + len(self._regions))

    def _walk_region(
        self, graph: Graph, inputs: Sequence[Value], original: Graph | None = None
    ) -> list[Value]:
        """A graph that repeats an original runs as that one, and so draws the same random numbers."""
        outer, self._region = self._region, self._region_of(original or graph)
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
    if jax.tree.map(np.shape, list(expected)) != jax.tree.map(np.shape, list(found)):
        raise NotCompilable(problem)
