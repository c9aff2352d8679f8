"""What a graph needs from outside besides its inputs. Each item becomes an argument of its executable."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core._dispatch import Op
from ...core._tensor import Tensor
from ...core.attributes import Access, operands_in
from ...core.opdef import Array
from ...core.registry import find_kernel
from ...graph import list_ops
from ...graph.control_flow import IF, WHILE
from ...graph.graph import Graph, bodies_of
from ...graph.node import CONST, PLACEHOLDER, Node, Output
from ...graph.recorded import PULLBACK, RECORDED, VAR_HANDLE
from ...graph.tracer import GRADIENT_SITE
from ...ops.random import UNIFORM_INT
from ...ops.state import READ
from .backward import Backward, backward_passes
from .rules.state import ASSIGNMENTS, DRAWS, UPDATES
from .rules.table import RULES, NotCompilable

SMALL = 256
"""The most elements of a value that is worked with on the host, or written into a module."""
_STRUCTURAL = (PLACEHOLDER, GRADIENT_SITE, IF, WHILE, RECORDED, VAR_HANDLE, *list_ops.OPS)


def has_lowering(op: Op) -> bool:
    tables = RULES, DRAWS, UPDATES, ASSIGNMENTS
    return op is READ or op.definition._composed is not None or any(op.name in table for table in tables)


def is_masked(op: Op, dtypes: Sequence[np.dtype[Any]]) -> bool:
    """Whether it indexes by a mask, whose values decide a shape."""
    return op.name.startswith(("AdvancedIndex", "AddSlices")) and np.dtype(bool) in dtypes[1:]


class Manifest:
    """Of a graph's nodes, or of one eager op. It holds the variables, which the executable therefore need not."""

    def __init__(self) -> None:
        self.variables: dict[int, Any] = {}
        self.written: dict[int, Any] = {}
        self.constants: dict[int, Tensor] = {}
        self.draws: list[tuple[dict[str, Any], bool]] = []
        """For each random op, its attributes and whether the host draws its very values rather than a key."""
        self.offsets: dict[int, tuple[int, bool]] = {}
        """By the id of those attributes, where the op's words begin."""
        self.words = 0
        self.schedules: list[dict[str, Any]] = []
        """The attributes of each update whose rate is a schedule."""
        self.backward: dict[Node, list[Backward]] = {}
        """For each Pullback node, the graphs that it stands for."""

    @classmethod
    def of(cls, graph: Graph) -> "Manifest":
        manifest = cls()
        manifest._add_graph(graph, False, {})
        return manifest

    def _add_graph(self, graph: Graph, in_loop: bool, recordings: dict[Output, Node]) -> None:
        """`recordings` has the Recorded node of each value that stands for a tape, and gains this graph's."""
        for node in graph.nodes:
            if node.op is CONST:
                if not is_small(value := node.attrs["value"]):
                    self.constants[id(value)] = value
            elif not node.op.structural and has_lowering(node.op):
                self.add(node.op, node.attrs, in_loop, is_fed=node.arity < len(node.inputs))
            elif node.op is PULLBACK:
                self._add_pullback(node, recordings.get(node.inputs[-1]))
            elif node.op not in _STRUCTURAL:
                raise NotCompilable(f"{node.type} has no lowering")
            elif node.attrs.get("grows"):
                raise NotCompilable("a TensorArray has dynamic_size=True")
            elif node.op is RECORDED:
                recordings[node.outputs[-1]] = node
            for inner in bodies_of(node.op, node.attrs):
                self._add_graph(inner, in_loop or node.op is WHILE, {})

    def _add_pullback(self, node: Node, recorded: Node | None) -> None:
        if recorded is None or any(each.op is PULLBACK for each in self.nodes_in([recorded.attrs["body"]])):
            raise NotCompilable(
                "a branch, loop or TensorArray is differentiated twice, in forward mode, "
                "or by a call of gradient() that is in another branch or loop"
            )
        self.backward[node] = backward_passes(node, recorded)
        for each in self.backward[node]:
            for first, again in zip(_draws(each.original), _draws(each.repeat), strict=True):
                self.offsets[id(again)] = self.offsets[id(first)]
            recordings: dict[Output, Node] = {}
            self._add_graph(each.repeat, True, recordings)
            for pull in each.pulls:
                saved = [each.repeat.outputs[at] for at in pull.saved]
                inputs = zip(pull.graph.inputs[len(pull.targets) + len(pull.running) :], saved, strict=True)
                self._add_graph(pull.graph, True, {x: recordings[y] for x, y in inputs if y in recordings})

    def graphs_in(self, graphs: Iterable[Graph]) -> Iterator[Graph]:
        """These, the branches and loop bodies in them, and the backward passes of those."""
        for graph in (each for outer in graphs for each in outer.walk(recorded=True)):
            yield graph
            passes = [each for node in graph.nodes for each in self.backward.get(node, ())]
            yield from self.graphs_in(pull.graph for each in passes for pull in each.pulls)

    def nodes_in(self, graphs: Iterable[Graph]) -> Iterator[Node]:
        return (node for graph in self.graphs_in(graphs) for node in graph.nodes)

    def add(self, op: Op, attrs: dict[str, Any], in_loop: bool = False, is_fed: bool = False) -> None:
        if op.access is Access.DRAW and id(attrs) not in self.offsets:
            # Such as Dropout's seed. So the same units are dropped as on the CPU.
            exact = op is UNIFORM_INT and not (in_loop or is_fed) and attrs["shape"] == (2,)
            self.draws.append((attrs, exact))
            self.offsets[id(attrs)] = self.words, exact
            self.words += 2
        elif op.access is not None:
            self.variables.update((id(x), x) for x in operands_in(attrs))
            self.written.update((id(x), x) for x in written_by(op, attrs))
            if op.access is Access.OPTIMIZE and callable(attrs["learning_rate"]):
                if in_loop:
                    raise NotCompilable(
                        "a schedule is Python, and cannot give rates inside a loop or a differentiated branch"
                    )
                self.schedules.append(attrs)

    def draw(self) -> Array:
        """Two words for each random op, from the streams that it would use on the CPU."""
        return np.concatenate([
            find_kernel(UNIFORM_INT.name, "CPU")(**attrs) if exact
            else attrs["state"].stream(attrs["seed"]).integers(0, 2**32, 2)
            for attrs, exact in self.draws
        ], dtype=np.int64)  # fmt: skip

    def rates(self) -> Array:
        """For each scheduled update, the optimizer's present step, then the rate of each step that it may take."""
        rows = []
        for attrs in self.schedules:
            iterations = attrs["iterations"]
            step = int(iterations._array if iterations._storage is None else iterations._storage.arrays()[0])
            turns = sum(other["iterations"] is iterations for other in self.schedules)
            rates = [float(attrs["learning_rate"](step + turn)) for turn in range(turns)]
            rows.append([step, *rates, *rates[-1:] * (len(self.schedules) - turns)])
        return np.array(rows, dt.float64.dtype)


def is_small(tensor: Tensor) -> bool:
    return tensor._storage is None and (shapes.num_elements(tensor._dims) or 0) <= SMALL


def written_by(op: Op, attrs: dict[str, Any]) -> list[Any]:
    if op.access is Access.OPTIMIZE:
        return [*(variable for group in attrs["groups"] for variable in group), attrs["iterations"]]
    return [op.variable(attrs)] if op.writes_variables else []


def _draws(graph: Graph) -> list[dict[str, Any]]:
    return [node.attrs for node in graph.nodes if node.op.access is Access.DRAW]
