"""Building a graph by hand, and making a function of it."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

from .. import dtypes as dt
from ..autodiff.custom import custom_gradient
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, constant, is_symbolic, static
from ..core.copying import Uncopyable
from ..core.device_spec import short_name
from ..core.registry import find_op
from ..errors import ConversionError, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from ..shapes import TensorSpec
from . import execution
from .callee import Callee, Pack, Program
from .graph import Graph, checked_name
from .node import PLACEHOLDER, Node, Output
from .passes.pruning import prune
from .passes.registry import disabled_names
from .signatures import conform
from .tracer import Tracer, node_output, symbolic, trace

Value = Tensor | Output | Node
"""A tensor of the graph, a node's output, or a node for its first output."""


class GraphFunction(Uncopyable, Callee):
    """A graph with a name. It takes one tensor for each input, and gives a list of tensors."""

    _instead_of_copying = "make another from its graph"

    def __init__(self, graph: Graph, disable_passes: bool | Iterable[str] = False) -> None:
        graph.check()
        self.name = graph.name
        self.input_names = _argument_names([x.node.name for x in graph.inputs])
        self.output_names = _argument_names([y.node.name for y in graph.outputs])
        self.gradient: GraphFunction | None = None
        self._disabled = disabled_names(disable_passes)
        self._program = Program(graph.copy(), self._disabled)
        self.graph = self._program.as_traced()
        self.is_stateful = graph.is_stateful

    @property
    def optimized_graph(self) -> Graph:
        return self._program.optimized().copy()

    def with_gradient(self, gradient: "GraphFunction") -> "GraphFunction":
        """The same function, whose gradient is `gradient(*inputs, *output_gradients)`, one for each input."""
        inputs, outputs = self.graph.inputs, self.graph.outputs
        if (len(gradient.input_names), len(gradient.output_names)) != (
            len(inputs) + len(outputs),
            len(inputs),
        ):
            raise InvalidArgumentError(
                f"the gradient of {self.name} must take {len(inputs) + len(outputs)} tensors and give {len(inputs)}"
            )

        @custom_gradient
        def call(*xs: Tensor) -> tuple[Any, Callable[..., Any]]:
            return execution.run(self.graph, xs), lambda *upstream: gradient(*xs, *upstream)

        traced = trace(self.name, call, [x.spec for x in inputs], self.input_names)
        function = GraphFunction(traced.graph, self._disabled)
        function.graph, function.output_names, function.gradient = self.graph, self.output_names, gradient
        return function

    def _same_as(self, other: "GraphFunction") -> bool:
        if self.gradient is None or other.gradient is None:
            same_gradient = self.gradient is other.gradient
        else:
            same_gradient = self.gradient._same_as(other.gradient)
        return same_gradient and _fingerprint(self.graph) == _fingerprint(other.graph)

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Sequence[Tensor], Pack]:
        names = self.input_names
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            raise ConversionError(
                f"{self.name} takes {names}, got {len(args)} by position and {list(kwargs)}"
            )
        inputs: list[Tensor] = []
        values = [*args, *(kwargs[name] for name in names[len(args) :])]
        for x, value, name in zip(self.graph.inputs, values, names, strict=True):
            conform(x.spec, value, name, inputs)
        return self._program, inputs, list

    def __repr__(self) -> str:
        return f"<GraphFunction {self.name}({', '.join(self.input_names)}) -> {', '.join(self.output_names)}>"


def _argument_names(names: Iterable[str]) -> list[str]:
    """In lower case, with `_` for punctuation, and each unlike the others."""
    result: dict[str, None] = {}
    for name in names:
        unique = re.sub(r"\W", "_", name.lower())
        while unique in result:
            unique = f"{unique}_{len(result)}"
        result[unique] = None
    return list(result)


def _fingerprint(graph: Graph) -> Any:
    def value_of(value: Any) -> Any:
        if isinstance(value, Graph):
            return _fingerprint(value)
        if isinstance(value, Tensor):
            return value._spec, value._value().tobytes()
        if isinstance(value, tuple):
            return tuple(map(value_of, value))
        return id(value) if hasattr(value, "__array__") else value

    return str(graph), [{name: value_of(x) for name, x in node.attrs.items()} for node in graph.nodes]


class GraphBuilder(Uncopyable):
    """Adds nodes to `graph`: one at a time with `op`, or by calling ordinary ops inside `as_default()`.

        builder = tw.graph.GraphBuilder()
        a, b = builder.placeholder(tw.float32, [None, 2], "a"), builder.placeholder(tw.float32, [2, 4], "b")
        product = builder.op("MatMul", "product").add_input(a, b).set_device("CPU:0").finish()
        result = builder.op("Relu").add_input(product).colocate_with(product).finish()

    Names are made unique. A function holds what its outputs need and every stateful node; `with_gradient` gives
    it a gradient function. Adding the same function to the library again is harmless, and a different one of that
    name is ALREADY_EXISTS. `builder.graph.to_dot()` draws the graph.
    """

    _instead_of_copying = "use its graph's copy()"

    def __init__(self, name: str = "graph") -> None:
        self.graph = Graph(name)
        self._tracer = Tracer(self.graph)

    def as_default(self) -> AbstractContextManager[None]:
        return self._tracer.active()

    def placeholder(self, dtype: dt.DTypeLike, shape: Any = None, name: str | None = None) -> Tensor:
        """An input. None, or -1, is an unknown size; a shape of None has an unknown rank."""
        return self._tracer.placeholder(TensorSpec(shape, dtype), name)

    def constant(self, value: TensorLike, dtype: dt.DTypeLike = None, name: str | None = None) -> Tensor:
        return symbolic(self.graph.add_constant(constant(value, dtype), name))

    def op(self, op_type: str, name: str | None = None) -> "OpBuilder":
        return OpBuilder(self, op_type, name)

    def to_function(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        name: str | None = None,
        disable_passes: bool | Iterable[str] = False,
    ) -> GraphFunction:
        """A function of what the outputs need and every stateful node. Any value of the graph can be an input."""
        if any(isinstance(y, Tensor) and not is_symbolic(y) for y in outputs):
            raise UnimplementedError(
                "a function cannot return an eager tensor; make it with the builder's constant"
            )
        cuts, results = ([self._own(x) for x in values] for values in (inputs, outputs))
        if len(set(cuts)) < len(cuts):
            raise InvalidArgumentError(f"an input is given twice among {[x.name for x in cuts]}")
        for x in cuts:
            if len(x.node.specs) > 1:
                raise InvalidArgumentError(f"{x.name!r} cannot be an input, as its node has other outputs")
        graph = self.graph.copy()
        graph.name = name or graph.name
        graph.inputs, graph.outputs = (
            [Output(graph[x.node.name], x.value_index) for x in values] for values in (cuts, results)
        )
        for node, _ in graph.inputs:
            node.op, node.attrs, node.inputs, node.arity = PLACEHOLDER, {"spec": node.specs[0]}, (), 0
            node.is_stateful = False
        prune(graph)
        return GraphFunction(graph, disable_passes)

    def _own(self, value: Value) -> Output:
        if isinstance(value, Tensor) and is_symbolic(value):
            value = node_output(value)
        output = value.outputs[0] if isinstance(value, Node) and value.specs else value
        if not isinstance(output, Output) or output.node not in self.graph:
            raise InvalidArgumentError(
                f"{value!r} is not a value of {self.graph.name}; use the builder's placeholder or constant"
            )
        return output


class OpBuilder(Uncopyable):
    """Describes one node. Each method returns the builder, and `finish` adds the node to the graph."""

    _instead_of_copying = "start another with the builder's op()"

    def __init__(self, owner: GraphBuilder, op_type: str, name: str | None) -> None:
        self._owner, self._op, self._name = owner, find_op(op_type), name and checked_name(name)
        self._inputs: list[Output] = []
        self._attrs: dict[str, Any] = {}
        self._device = ""
        self._colocation: list[Node] = []
        self._finished = False

    def add_input(self, *values: Value) -> Self:
        self._check_open()
        self._inputs += [self._owner._own(value) for value in values]
        return self

    def set_attr(self, name: str, value: Any) -> Self:
        """`_class`, a list of `loc:@NAME`, replaces the colocation constraints."""
        self._check_open()
        if name == "_class":
            self._colocation = [self._owner.graph[group.removeprefix("loc:@")] for group in value]
        else:
            self._attrs[name] = value if name == self._op.state else static(value)
        return self

    def set_device(self, device: str) -> Self:
        self._check_open()
        self._device = device and short_name(device)
        return self

    def colocate_with(self, other: Value) -> Self:
        self._check_open()
        known = isinstance(other, Node) and other in self._owner.graph
        self._colocation.append(other if known else self._owner._own(other).node)  # type: ignore[arg-type]
        return self

    def finish(self) -> Node:
        self._check_open()
        self._op.definition.check_attrs(self._attrs)
        with self._owner.as_default():
            self._op(*map(symbolic, self._inputs), name=self._name, **self._attrs)
        node = self._owner.graph.nodes[-1]
        node.device, node.colocation = self._device, tuple(dict.fromkeys(self._colocation))
        self._finished = True
        return node

    def _check_open(self) -> None:
        if self._finished:
            raise FailedPreconditionError(f"this {self._op.name} is finished, and can no longer be changed")
