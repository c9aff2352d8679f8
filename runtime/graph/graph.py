"""A graph: nodes in the order in which they run."""

import dataclasses
import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..core._dispatch import Op, current_scope
from ..core._tensor import Tensor
from ..core.copying import Uncopyable
from ..core.registry import did_you_mean, find_op
from ..core.sites import Site, current_site
from ..errors import InvalidArgumentError, NotFoundError, OpError
from .node import CONST, PLACEHOLDER, Node, Output, fill, known_value
from .text import to_dot, to_text

_NAME = re.compile(r"[\w.][\w./-]{0,499}")


class Graph(Uncopyable):
    """`nodes` are in program order, which is how side effects keep theirs. A pass may change all three lists."""

    _instead_of_copying = "use its copy(), or copy the concrete function"

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.nodes: list[Node] = []
        self.inputs: list[Output] = []
        self.outputs: list[Output] = []
        self._named: dict[str, Node] = {}
        self._suffixes: Counter[str] = Counter()
        # Caches for running the graph, which are filled once nothing will change it.
        self._schedule: Any = None
        self._plan: Any = None
        self._device_facts: Any = None
        self._compiled: Any = None

    def add_node(
        self,
        op: Op | str,
        inputs: Sequence[Output] = (),
        attrs: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        device: str = "",
        site: Site | None = None,
        arity: int | None = None,
    ) -> Node:
        """Appends a node, with its shapes inferred and its name made unique."""
        op = find_op(op) if isinstance(op, str) else op
        attrs = {**op.definition.attrs, **(attrs or {})}
        arity = len(inputs) if arity is None else arity
        try:
            op.definition.check_attrs(attrs)
            known = attrs if arity == len(inputs) else fill(attrs, lambda at: known_value(inputs[at]))
            specs = op.definition._output_specs([x.spec for x in inputs[:arity]], known)
        except OpError as error:
            raise op.definition._named(error) from None
        stateful = op.definition.stateful or any(body.is_stateful for body in bodies_of(op, attrs))
        site = site or current_site(current_scope())
        node = Node(
            self._unique(name or op.name), op, tuple(inputs), attrs, specs, arity, stateful, site, device
        )
        self._named[node.name] = node
        self.nodes.append(node)
        return node

    def add_constant(self, value: Tensor, name: str | None = None, site: Site | None = None) -> Output:
        return Output(self.add_node(CONST, (), {"value": value}, name=name, site=site))

    def rename(self, node: Node, name: str) -> None:
        if name != node.name:
            old, node.name = node.name, self._unique(name)
            self._named[node.name] = self._named.pop(old)

    def _unique(self, name: str) -> str:
        unique = checked_name(name)
        while unique in self._named:
            self._suffixes[name] += 1
            unique = f"{name}_{self._suffixes[name]}"
        return unique

    def __contains__(self, node: Node) -> bool:
        return self._named.get(node.name) is node

    def __getitem__(self, name: str) -> Node:
        if name not in self._named:
            raise NotFoundError(f"{self.name} has no node {name!r}.{did_you_mean(name, self._named)}")
        return self._named[name]

    def get_operations(self) -> list[Node]:
        return list(self.nodes)

    @property
    def is_stateful(self) -> bool:
        return any(node.is_stateful for node in self.nodes)

    def op_counts(self) -> Counter[str]:
        """How many nodes of each type run a kernel, here and in nested graphs."""
        graphs = self.walk(recorded=True)
        return Counter(node.type for graph in graphs for node in graph.nodes if not node.op.structural)

    def walk(self, recorded: bool = False) -> Iterator["Graph"]:
        """This graph, then the branches and loop bodies in it.

        One that a tape records while it runs must stay differentiable, so it is left out unless asked for.
        """
        yield self
        for node in self.nodes:
            if node.op.structural and (recorded or node.type != "Recorded"):
                for body in bodies_of(node.op, node.attrs):
                    yield from body.walk(recorded)

    def uses(self) -> Counter[Output]:
        """How often each value is an input of a node or an output of the graph."""
        return Counter([*(x for node in self.nodes for x in node.inputs), *self.outputs])

    def colocated(self) -> set[Node]:
        """The nodes on either side of a colocation constraint."""
        return {each for node in self.nodes if node.colocation for each in (node, *node.colocation)}

    def rewrite(self, visit: Callable[[Node], Sequence[Output] | None]) -> None:
        """Shows `visit` each node in order. If it returns values, they replace the node's, and the node goes.

        Nodes that it adds land just before the one that it is looking at.
        """
        replaced: dict[Output, Output] = {}
        old, self.nodes = self.nodes, []
        for node in old:
            if replaced:
                node.inputs = tuple([replaced.get(x, x) for x in node.inputs])
            values = visit(node)
            if values is None:
                self.nodes.append(node)
            else:
                replaced.update(zip(node.outputs, values, strict=True))
                del self._named[node.name]
        self.outputs = [replaced.get(x, x) for x in self.outputs]

    def keep(self, nodes: Iterable[Node]) -> None:
        """Drops every other node."""
        kept = set(nodes)
        self.nodes = [node for node in self.nodes if node in kept]
        self._named = {node.name: node for node in self.nodes}

    def copy(self) -> "Graph":
        graph = Graph(self.name)
        twins: dict[Node, Node] = {}
        for node in self.nodes:
            twin = twins[node] = graph._named[node.name] = dataclasses.replace(node)
            twin.inputs = tuple([Output(twins[x.node], x.value_index) for x in node.inputs])
            twin.attrs = {name: x.copy() if isinstance(x, Graph) else x for name, x in node.attrs.items()}
            twin.colocation = tuple([twins.get(other, other) for other in node.colocation])
        graph.nodes = list(twins.values())
        graph.inputs, graph.outputs = (
            [Output(twins[x.node], x.value_index) for x in values] for values in (self.inputs, self.outputs)
        )
        return graph

    def check(self) -> None:
        """Refuses a graph that could not run."""
        defined = {x.node for x in self.inputs}
        for node in self.nodes:
            if node.op is PLACEHOLDER and node not in defined:
                raise InvalidArgumentError(f"the placeholder {node.name!r} is needed, but is not an input")
            for x in node.inputs:
                if x.node not in defined:
                    raise InvalidArgumentError(
                        f"node {node.name!r} reads {x.name!r}, which does not come before it"
                    )
            defined.add(node)
        for x in self.outputs:
            if x.node not in defined:
                raise InvalidArgumentError(f"the output {x.name!r} is not in the graph")

    def as_graph_def(self) -> Any:
        """TensorFlow's GraphDef, with each variable frozen at its present value."""
        return _exporter().graph_def(self)

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return to_dot(self)

    def __str__(self) -> str:
        return to_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} of {len(self.nodes)} nodes>"


def _exporter() -> Any:
    """It is imported at first use, since it imports protobuf, which is slow."""
    return importlib.import_module(f"{__package__}.export")


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"a node's name is up to 500 letters, digits, '_', '.', '/' and '-', got {name!r}"
        )
    return name


def bodies_of(op: Op, attrs: Mapping[str, Any]) -> list[Graph]:
    return [value for value in attrs.values() if isinstance(value, Graph)] if op.structural else []
