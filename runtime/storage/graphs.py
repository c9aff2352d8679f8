"""Graphs as JSON. A node can name only earlier nodes, and a body is written inside its node, so none can loop."""

from collections.abc import Sequence
from typing import Any, NoReturn

from .. import dtypes as dt
from .. import shapes
from ..autodiff.custom import CUSTOM_GRADIENT
from ..core._dispatch import Op, current_scope
from ..core.attributes import MAX_OUTPUTS, map_attr
from ..core.conversion import bind
from ..core.device_spec import short_name
from ..core.registry import registered_ops
from ..errors import NotFoundError, UnimplementedError
from ..graph import Graph, Node, Output, list_ops
from ..graph.control_flow import IF, WHILE
from ..graph.node import CONST, PLACEHOLDER, Fed
from ..graph.tracer import Tracer, symbolic
from .integrity import Malformed, expect
from .values import Decoder, Encoder

MAX_NESTING = 32
MAX_VALUES = 2_000_000
"""Nodes and their outputs, in all the graphs of a file."""

_STRUCTURAL = {op.name: op for op in (PLACEHOLDER, CONST, IF, WHILE, *list_ops.OPS)}


class UnknownOp(Exception):
    """The file uses an op that is not registered in this process, which is no sign of damage."""


def encode_graph(graph: Graph, values: Encoder) -> dict[str, Any]:
    places = {node: at for at, node in enumerate(graph.nodes)}

    def edges(outputs: Sequence[Output]) -> list[list[int]]:
        return [[places[x.node], x.value_index] for x in outputs]

    nodes = []
    for node in graph.nodes:
        if node.op.structural and node.op.definition.stateful:
            raise UnimplementedError(
                f"{graph.name} calls Python or reads a data set in {node.type} ({node.site}), which cannot be saved"
            )
        if node.op.structural and node.type not in _STRUCTURAL:
            raise UnimplementedError(
                f"{graph.name} runs a branch, a loop or a TensorArray under a gradient tape (node {node.name!r}), "
                "which cannot be saved; save the function without the tape, and differentiate the loaded one"
            )
        if node.op.definition.communicates:
            raise UnimplementedError(
                f"{graph.name} talks to other processes in {node.type} ({node.site}), so it cannot run on its own"
            )
        fields = {
            "inputs": edges(node.inputs[: node.arity]),
            "fed": edges(node.inputs[node.arity :]),
            "attrs": {name: _encode_attr(node, name, values) for name in node.attrs},
            "device": node.device,
            "gradient_of": node.site.forward_op,
            "colocation": [places[other] for other in node.colocation if other in places],
        }
        nodes.append({"name": node.name, "op": node.type, **{key: x for key, x in fields.items() if x}})
    return {
        "name": graph.name,
        "nodes": nodes,
        "inputs": edges(graph.inputs),
        "outputs": edges(graph.outputs),
    }


def _encode_attr(node: Node, name: str, values: Encoder) -> Any:
    value = node.attrs[name]
    if node.op is IF or node.op is WHILE:
        return encode_graph(value, values)
    if node.op is CUSTOM_GRADIENT and name == "backward":
        return None
    return values.encode(value, f"the {name} of {node.type} ({node.site})")


def _unsaved_gradient(*upstream: object) -> NoReturn:
    raise NotFoundError(
        "this loaded function has a custom gradient, which is Python code and so was not saved; "
        "it can be run, but not differentiated there"
    )


class GraphDecoder:
    """Adds each node through the checks of a trace, so that dtypes and shapes are inferred, not believed."""

    def __init__(self, values: Decoder) -> None:
        self._values, self._count = values, 0

    def decode(self, data: Any, nesting: int = 0) -> Graph:
        if nesting > MAX_NESTING:
            raise Malformed(f"branches and loops are nested more than {MAX_NESTING} deep")
        graph = Graph(expect(data["name"], str))
        with Tracer(graph).active():
            for node in expect(data["nodes"], list):
                self._count += 1 + len(self._add(graph, expect(node, dict), nesting).specs)
                if self._count > MAX_VALUES:
                    raise Malformed(f"it has more than {MAX_VALUES:,} nodes and values")
        graph.inputs, graph.outputs = _edges(graph, data["inputs"]), _edges(graph, data["outputs"])
        placeholders = {node for node in graph.nodes if node.op is PLACEHOLDER}
        if len(graph.inputs) != len(placeholders) or {x.node for x in graph.inputs} != placeholders:
            raise Malformed(f"the inputs of {graph.name!r:.60} are not its placeholders")
        return graph

    def _add(self, graph: Graph, data: dict[str, Any], nesting: int) -> Node:
        name = expect(data["op"], str)
        if (op := _STRUCTURAL.get(name) or registered_ops().get(name)) is None:
            raise UnknownOp(name)
        if op.definition.communicates:
            raise Malformed(f"no saved function may talk to other processes, as {name} does")
        own, fed = _edges(graph, data.get("inputs", [])), _edges(graph, data.get("fed", []))
        attrs = {
            key: self._attr(op, key, x, nesting) for key, x in expect(data.get("attrs", {}), dict).items()
        }
        _check_feeding(op, attrs, len(own), fed)
        op.definition.check_attrs(attrs)
        _, attrs = bind(current_scope(), op, tuple(map(symbolic, own)), attrs)
        if op is IF or op is WHILE:
            (_check_if if op is IF else _check_while)(own[0], own[1:], **attrs)
        device = expect(data.get("device", ""), str)
        colocation = tuple(_earlier(graph, at) for at in expect(data.get("colocation", []), list))
        node = graph.add_node(
            op,
            own + fed,
            attrs,
            name=expect(data["name"], str),
            device=device and short_name(device),
            arity=len(own),
        )
        node.colocation = colocation
        if "gradient_of" in data:  # So that a NaN is still traced to the backward pass.
            node.site = node.site._replace(forward_op=expect(data["gradient_of"], str))
        return node

    def _attr(self, op: Op, name: str, data: Any, nesting: int) -> Any:
        if op is CUSTOM_GRADIENT and name == "backward":
            return _unsaved_gradient
        value = self.decode(data, nesting + 1) if op is IF or op is WHILE else self._values.decode(data)
        if kind := op.definition._attr_types.get(name):  # A user's op declares no types.
            plain = map_attr(value, lambda item: 0 if kind.fed and type(item) is Fed else item)
            if not kind.accepts(plain):
                raise Malformed(f"the attribute {name} of {op.name} cannot be {value!r:.80}")
        return value


def _earlier(graph: Graph, at: Any) -> Node:
    if not 0 <= expect(at, int) < len(graph.nodes):
        raise Malformed(f"node {at} is used before it is defined")
    return graph.nodes[at]


def _edges(graph: Graph, data: Any) -> list[Output]:
    edges = [Output(_earlier(graph, at), expect(index, int)) for at, index in expect(data, list)]
    for node, index in edges:
        if not 0 <= index < len(node.specs):
            raise Malformed(f"node {node.name!r} has no output {index}")
    return edges


def _check_feeding(op: Op, attrs: dict[str, Any], arity: int, fed: Sequence[Output]) -> None:
    found: list[Any] = []
    for name in attrs.keys() & op.definition.fed_attrs:
        map_attr(attrs[name], found.append)
    places = sorted(x.input for x in found if type(x) is Fed)
    # Shape inference makes a tuple with an item for each element of a fed value, so its size is limited.
    small = all(max(filter(None, x.spec.dims or ()), default=0) <= MAX_OUTPUTS for x in fed)
    if places != list(range(arity, arity + len(fed))) or not small:
        raise Malformed(f"the attributes of {op.name} do not fit the inputs that feed them")


def check_fit(what: str, given: Sequence[Any], taken: Sequence[Output]) -> None:
    """`given` are values of a graph, or specs."""
    specs = [x.spec if isinstance(x, Output) else x for x in given]
    if len(specs) != len(taken) or not all(
        x.is_compatible_with(y.spec) for x, y in zip(specs, taken, strict=True)
    ):
        raise Malformed(f"{what} do not fit: {list(map(str, specs))} and {[str(y.spec) for y in taken]}")


def _check_condition(value: Output) -> None:
    if value.spec.dtype is not dt.bool or shapes.num_elements(value.spec.dims) not in (1, None):
        raise Malformed(f"a condition must be one bool, but is {value.spec}")


def _check_if(pred: Output, values: Sequence[Output], then_branch: Graph, else_branch: Graph) -> None:
    _check_condition(pred)
    check_fit("the inputs of If and of its branches", values, then_branch.inputs + else_branch.inputs)
    dtypes = [x.spec.with_dims(None) for x in then_branch.outputs]
    check_fit("the outputs of the branches of If", dtypes, else_branch.outputs)


def _check_while(limit: Output, values: Sequence[Output], cond: Graph, body: Graph) -> None:
    if not limit.spec.dtype.is_integer or limit.spec.dims not in ((), None):
        raise Malformed(f"a loop's limit must be one integer, but is {limit.spec}")
    count = len(body.outputs)
    (condition,) = cond.outputs
    _check_condition(condition)
    check_fit("the inputs of While and of its graphs", values, cond.inputs + body.inputs[count:])
    for graph in (cond, body):
        check_fit("a loop's variables", values[:count], graph.inputs[:count])
        check_fit("a loop's variables and its body's outputs", body.outputs, graph.inputs[:count])
