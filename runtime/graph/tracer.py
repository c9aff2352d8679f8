"""Turning the ops that Python code calls into nodes."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .. import dtypes as dt
from .. import nest
from ..core import attributes as attr
from ..core import scopes
from ..core._dispatch import Interceptor, Link, Op, Scope, current_scope
from ..core._layers import LayerPath
from ..core._tensor import Operand, Tensor, deferred
from ..core.attributes import map_attr
from ..core.conversion import convert_to_tensor, is_symbolic
from ..core.sites import current_site
from ..core.storage import SymbolicStorage
from ..errors import InvalidArgumentError, OperatorNotAllowedInGraphError
from ..execution.context import init_scope
from ..shapes import TensorSpec, is_known
from .graph import Graph
from .node import CONST, PLACEHOLDER, Fed, Node, Output, structural

# Marks where a derivative rule gave its results, so that a fault can act there in a function already traced.
GRADIENT_SITE = structural(
    "GradientSite",
    inputs={"*gradients": dt.ALL},
    attrs={"op_type": attr.text()},
    multiple=True,
    infer=lambda *gradients, op_type: gradients,
    vjp=lambda op, *gradients: gradients,
    jvp=lambda op, *tangents: tangents,
    saves=(),
)


class Symbol(SymbolicStorage):
    def __init__(self, output: Output) -> None:
        self.output = output

    @property
    def node(self) -> Node:
        return self.output.node

    @property
    def name(self) -> str:
        return self.output.name

    def array(self) -> NoReturn:
        made = f"{self.name!r} ({self.output.node.site})"
        if current_scope().tracer is None:
            raise OperatorNotAllowedInGraphError(
                f"{made} belongs to a traced graph, and has no value outside it; return it from the function. "
                "To take values out of a traced loop, write them to a tw.TensorArray and not to a list."
            )
        raise OperatorNotAllowedInGraphError(
            f"{made} has no value while it is traced, so .numpy(), NumPy and any `if` or `while` that "
            "AutoGraph did not convert cannot use it; use tw.cond, tw.while_loop or tw.py_function"
        )


def symbolic(output: Output) -> Tensor:
    return deferred(Symbol(output), output.spec, None)


def node_output(tensor: Tensor) -> Output:
    """What a symbolic tensor stands for."""
    assert isinstance(tensor._storage, Symbol)
    return tensor._storage.output


class Tracer(Interceptor):
    """The last link of its chain: ops that reach it become nodes, and do not run."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.captures: list[Tensor] = []
        """Tensors of enclosing graphs. Each has become one more input of this one."""
        self.variables_made = 0
        self._top = LayerPath()
        self._adopted: dict[int, Output] = {}
        self._outer: Tracer | None = current_scope().tracer
        self.autograph: bool = self._outer is None or self._outer.autograph
        """Whether the functions that the trace calls have their branches and loops converted."""
        self.bypassed: set[Node] = self._outer.bypassed if self._outer else set()
        """Nodes that must not run unless something uses them, such as the range that a `for` only counts."""
        self._given: dict[Node, Tensor] = {}
        self._first_values: dict[Output, Tensor] = {}
        self._positions: dict[Node, int] = {}

    def active(self) -> AbstractContextManager[None]:
        scope = current_scope()
        if scope.executor is not None:
            scope.executor._drain()  # What runs eagerly during the trace must come after what is queued.
        return scopes.using(
            scope.replace(
                link=Link(self, None),
                tracer=self,
                executor=None,
                cancellation=(),
                cursor=None,
                layer=self._top,
                pinned=scope.pinned and scope.tracer is not None,  # A caller's device is no part of a trace.
            )
        )

    def placeholder(self, spec: TensorSpec, name: str | None = None, given: Any = None) -> Tensor:
        """`given` is what the call that is being traced passes for it."""
        output = Output(self.graph.add_node(PLACEHOLDER, (), {"spec": spec}, name=name))
        self.graph.inputs.append(output)
        if type(given) is Tensor:
            self._given[output.node] = given
        return symbolic(output)

    def output_of(self, tensor: Tensor) -> Output:
        if is_symbolic(tensor) and tensor.op in self.graph:
            return node_output(tensor)
        if id(tensor) not in self._adopted:
            if is_symbolic(tensor):
                self.captures.append(tensor)
                output = node_output(self.placeholder(tensor._spec, tensor.op.name, tensor))
                output.node._stands_for = node_output(tensor)._identity
            else:
                output = self.graph.add_constant(tensor)
            self._adopted[id(tensor)] = output
        return self._adopted[id(tensor)]

    def set_outputs(self, outputs: Sequence[Tensor]) -> None:
        self.graph.outputs = [self.output_of(y) for y in outputs]
        if self.bypassed:
            used = {x.node for x in self.graph.uses()}
            self.graph.keep(node for node in self.graph.nodes if node in used or node not in self.bypassed)

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        sources = [self.output_of(x) for x in inputs]
        attrs = {
            name: map_attr(x, functools.partial(self._feed, op, name, sources)) for name, x in attrs.items()
        }
        site = current_site(scope)
        device = scope.device.label if scope.pinned else ""
        node = self.graph.add_node(op, sources, attrs, device=device, site=site, arity=len(inputs))
        outputs = tuple([symbolic(output) for output in node.outputs])
        for y in outputs:
            y._mark().origin = site
        return outputs if op.multiple else outputs[0]

    def _feed(self, op: Op, name: str, sources: list[Output], value: Any) -> Any:
        if type(value) is not Tensor or not is_symbolic(value):
            return value
        if name not in op.definition.fed_attrs:
            raise InvalidArgumentError(f"{op.name}: {name} must be known when tracing, but is {value!r}")
        sources.append(self.output_of(value))
        return Fed(len(sources) - 1)

    def name_result(self, result: Any, name: str) -> None:
        first = next(iter(result), None) if isinstance(result, tuple) else result
        self.graph.rename(self.graph.nodes[-1] if first is None else first.op, name)

    def gradient_site(self, op_type: str, gradients: Sequence[Any]) -> Sequence[Any]:
        marked = iter(GRADIENT_SITE(*[g for g in gradients if type(g) is Tensor], op_type=op_type))
        return [next(marked) if type(g) is Tensor else g for g in gradients]

    def initial_value(self, tensor: Tensor) -> Tensor:
        """Computes a new variable's first value now, as the variable outlives the graph."""
        self.variables_made += 1
        return self._first_value(tensor)

    def _first_value(self, tensor: Tensor) -> Tensor:
        """What a tensor is in the call that is being traced. Each is computed once, since it may be random."""
        if not is_symbolic(tensor):
            return tensor
        wanted, values, positions = self.output_of(tensor), self._first_values, self._positions
        for node in self.graph.nodes[len(positions) :]:
            positions[node] = len(positions)
        needed, pending = set(), [wanted]
        while pending:
            x = pending.pop()
            if x not in values and x.node not in needed:
                needed.add(x.node)
                pending += () if _is_known_shape(x.node) else x.node.inputs
        with init_scope():
            for node in sorted(needed, key=positions.__getitem__):
                values.update(zip(node.outputs, self._evaluate(node), strict=True))
        return values[wanted]

    def _evaluate(self, node: Node) -> Sequence[Tensor]:
        if node.op is CONST:
            return [node.attrs["value"]]
        if _is_known_shape(node):
            return [convert_to_tensor(node.inputs[0].spec.dims, node.specs[0].dtype)]
        if (given := self._given.get(node)) is not None and not (is_symbolic(given) and self._outer is None):
            return [self._outer._first_value(given) if self._outer else given]
        if node.op.structural:
            raise InvalidArgumentError(
                f"a variable's first value depends on {node.name!r}, which is not known while tracing; "
                "make the variable outside the function"
            )
        inputs = [self._first_values[x] for x in node.inputs]
        result = node.op(*inputs[: node.arity], **node.filled_attrs(inputs))
        return result if node.op.multiple else [result]


def _is_known_shape(node: Node) -> bool:
    return node.type == "Shape" and is_known(node.inputs[0].spec.dims)


@dataclass(frozen=True)
class Trace:
    graph: Graph
    captures: list[Tensor]
    """What to pass after the arguments."""
    result: Any
    """What the function returned, with a TensorSpec for each tensor."""
    variables_made: int

    def pack(self, outputs: Sequence[Tensor]) -> Any:
        """The result, given the graph's outputs."""
        if type(self.result) is TensorSpec:
            return outputs[0]
        if self._pack_flat is not None:
            return self._pack_flat(outputs)
        tensors = iter(outputs)
        leaves = [next(tensors) if type(x) is TensorSpec else x for x in nest.flatten(self.result)]
        return nest.rebuild(self.result, iter(leaves))

    @functools.cached_property
    def _pack_flat(self) -> Callable[[Sequence[Tensor]], Any] | None:
        """The quick way, for None and for a sequence of tensors alone."""
        if self.result is None:
            return lambda outputs: None
        if isinstance(self.result, list | tuple) and all(type(x) is TensorSpec for x in self.result):
            return getattr(
                self.result, "_make", type(self.result) if type(self.result) in (list, tuple) else None
            )
        return None


def trace(
    name: str,
    function: Callable[..., Any],
    specs: Sequence[TensorSpec] = (),
    names: Sequence[str] = (),
    given: Sequence[Any] = (),
    autograph: bool | None = None,
) -> Trace:
    """Calls `function` on a placeholder for each spec."""
    tracer, outer = Tracer(Graph(name)), current_scope().tracer
    tracer.autograph = tracer.autograph if autograph is None else autograph
    with tracer.active():
        arguments = [
            tracer.placeholder(spec, names[at] if names else "arg", given[at] if given else None)
            for at, spec in enumerate(specs)
        ]
        returned = function(*arguments)
        leaves = [_as_result(name, leaf) for leaf in nest.flatten(returned)]
        tracer.set_outputs([leaf for leaf in leaves if type(leaf) is Tensor])
    if outer is not None:
        outer.variables_made += tracer.variables_made
    result = nest.rebuild(returned, iter([x._spec if type(x) is Tensor else x for x in leaves]))
    return Trace(tracer.graph, tracer.captures, result, tracer.variables_made)


def _as_result(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, Operand | int | float | complex | np.ndarray | np.generic | tuple):
        raise InvalidArgumentError(
            f"{name} returned a value of type {type(value).__name__}, but traced code can return only "
            "tensors, numbers, text and None, in lists, tuples, dicts and dataclasses"
        )
    return convert_to_tensor(value)
