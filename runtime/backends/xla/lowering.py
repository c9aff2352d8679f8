"""Walks a graph while JAX traces, and turns each node into JAX's operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core._dispatch import Op
from ...core._layers import LayerPath
from ...core.attributes import Access
from ...core.conversion import static
from ...core.costs import Call
from ...core.registry import find_kernel
from ...errors import OpError
from ...graph import list_ops
from ...graph.control_flow import IF, WHILE
from ...graph.graph import Graph
from ...graph.node import CONST, PLACEHOLDER, Node, Output, fill
from ...graph.recorded import PULLBACK, RECORDED, VAR_HANDLE
from ...graph.tracer import GRADIENT_SITE, trace
from ...ops.state import READ
from ...shapes import TensorSpec
from . import lists
from .backward import recorded_node
from .control_flow import State
from .manifest import SMALL, Manifest, is_masked
from .pullbacks import Pullbacks
from .rules import state
from .rules.indexing import Shape
from .rules.products import fused_attention
from .rules.table import CHECKS, MAX_DETAILS, RULES, Check, NotCompilable, Value

SCOPE_PREFIX = "tapewatch_"
_INDEXED_LATE = ("StridedSlice", "StridedSliceGrad", "AdvancedIndex", "AdvancedIndexGrad", "AddSlices")
"""These can take an index that is known only on the device. Any other fed attribute must be known when compiling."""


@dataclass(frozen=True)
class Work:
    """One node, as the metrics see it."""

    op: Op
    layer: LayerPath
    flops: float
    bytes: float
    region: int
    """0, or the number of the branch or loop body that it is in. The device counts how often each of those ran."""
    weights: tuple[int, ...]
    """For an optimizer's step, the places in the manifest of the variables that share its cost."""
    is_repeat: bool
    """Whether a backward pass is only computing it again, which takes time but is not counted."""


@dataclass
class Ledger:
    """What a lowering leaves for the host, to make sense of a report by. It holds no tensor and no variable."""

    work: list[Work] = field(default_factory=list)
    checks: list[tuple[str, str, Callable[..., str], int]] = field(default_factory=list)
    """The op's type, where it is in the user's code, the check's message, and its number of details."""
    regions: int = 1


class Lowering(Pullbacks):
    def __init__(self, manifest: Manifest, device: Any, precision: dt.DType) -> None:
        super().__init__(manifest)
        self.device, self.precision = device, precision
        self.ledger = Ledger()
        self.constants: dict[int, Value] = {}
        self.words: Value = None
        self.rates: Value = None
        self._guarded: dict[int, tuple[Value, Value, int]] = {}
        """For an updated variable: its value before and after, and how many checks came before the update."""
        self._blamed: Node | None = None  # The fused node whose composed form is being lowered.
        self._layer = LayerPath()
        """Of the node that is being lowered. Those of a nested graph are relative to it."""
        self._elements: dict[Node, Shape] = {}

    def function(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Lowers the outermost graph, whose results must be arrays."""
        try:
            outputs = self.walk(graph, inputs)
        except lists.FirstUse:
            raise NotCompilable("a branch or loop makes a TensorArray, and gives it back empty") from None
        if not all(isinstance(y, jax.Array | np.ndarray | np.generic) for y in outputs):
            raise NotCompilable("it gives a TensorArray")
        return outputs

    def walk(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        values: dict[Output, Value] = dict(zip(graph.inputs, inputs, strict=True))
        nodes = [node for node in graph.nodes if node.op is not PLACEHOLDER]
        outer, at, ledger = self._layer, 0, self.ledger
        new_lists: dict[Node, tuple[int, State, int, int]] = {}
        while at < len(nodes):
            node = nodes[at]
            if (made := recorded_node(node) if node.op is RECORDED else node).op is list_ops.FROM_ELEMENTS:
                new_lists[made] = at, self._state(), len(ledger.work), len(ledger.checks)
            self._layer = outer.follow(node.site._layer)
            try:
                outputs = self._node(node, [values[x] for x in node.inputs])
            except lists.FirstUse as use:
                if use.origin not in new_lists:
                    raise
                self._elements[use.origin] = use.element
                at, before, works, checks = new_lists[use.origin]
                self._restore(before)
                del ledger.work[works:], ledger.checks[checks:]
                continue
            finally:
                self._layer = outer
            values.update(zip(node.outputs, outputs, strict=True))
            at += 1
        return [values[y] for y in graph.outputs]

    def final_value(self, key: int, initial: Value) -> Value:
        """The variable's last value or, after a failure, its first.

        An update makes that choice itself where it can. Made afterwards, it would have XLA copy every slot.
        """
        old, new, checks = self._guarded.get(key, (None, None, 0))
        if old is initial and new is self.variables[key] and checks == len(self.ledger.checks):
            return new
        return jnp.where(self.failed(), initial, self.variables[key])

    def _node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is CONST:
            value = node.attrs["value"]
            return [self.constants[id(value)] if id(value) in self.constants else value._value()]
        if node.op is GRADIENT_SITE:
            return inputs
        if node.op is IF:
            return self._branch(*inputs, **node.attrs)
        if node.op is WHILE:
            return self._loop(*inputs, **node.attrs)[0]
        if node.op is RECORDED:
            return self._record(node, inputs)
        if node.op is PULLBACK:
            return self._pull_back(node, inputs)
        if node.op is VAR_HANDLE:
            return [self.variables[id(node.attrs["variable"])]]
        if node.op in list_ops.OPS:
            for check in lists.checks(node, inputs):
                self._require(node, check)
            return [lists.lower(node, inputs, self._elements.get(node))]
        attrs, specs = _resolved(node, inputs)
        inputs = inputs[: node.arity]
        if self._blamed is not None:
            return self._op(node, inputs, attrs, specs)
        flops, moved = node.op.definition._cost.of(Call([spec_of(x) for x in inputs], specs, attrs))
        places = {key: at for at, key in enumerate(self.manifest.variables)} if "groups" in attrs else {}
        weights = tuple(places[id(group[0])] for group in attrs["groups"]) if places else ()
        self.ledger.work.append(
            Work(node.op, self._layer, flops, moved, self._region, weights, self._is_repeating)
        )
        with jax.named_scope(f"{SCOPE_PREFIX}{len(self.ledger.work) - 1}"):
            return self._op(node, inputs, attrs, specs)

    def _op(
        self, node: Node, inputs: list[Value], attrs: Any, specs: Sequence[TensorSpec]
    ) -> Sequence[Value]:
        op = node.op
        for check in CHECKS[op.name](*inputs, **attrs) if op.name in CHECKS else ():
            self._require(node, check)
        if op.access is not None:
            result = self._stateful(node, inputs, attrs)
        elif all(0 in spec.shape for spec in specs):
            result = [np.zeros(tuple(spec.shape)) for spec in specs]
        elif (result := _folded(op, inputs, attrs, specs)) is None:
            result = self._computed(node, inputs, attrs, specs)
        outputs = result if isinstance(result, list | tuple) else [result]
        return [y.astype(spec.dtype.dtype) for y, spec in zip(outputs, specs, strict=True)]

    def _computed(self, node: Node, inputs: list[Value], attrs: Any, specs: Sequence[TensorSpec]) -> Any:
        name = node.op.name
        if (rule := RULES.get(name)) is not None:
            prepare = self._narrowed if rule.product else jnp.asarray if rule.moves else _widened
            return rule.lower(*[specs] * rule.shaped, *map(prepare, inputs), **attrs)
        if name in ("Attention", "AttentionGrad") and (
            attend := fused_attention(self.device, name, inputs, attrs)
        ):
            return attend(*map(self._narrowed, inputs[:-2]))
        composed = node.op.definition._composed
        inputs = [_widened(x) if x.dtype in _HALVES else x for x in inputs]
        assert composed is not None
        graph = trace(
            name, lambda *xs: composed(*xs, **attrs), list(map(spec_of, inputs)), autograph=False
        ).graph
        Manifest.of(graph)  # Refuses a form with an op that has no lowering.
        outer, self._blamed = self._blamed, self._blamed or node
        try:
            return self.walk(graph, inputs)
        finally:
            self._blamed = outer

    def _narrowed(self, x: Value) -> Value:
        return jnp.asarray(x, self.precision.dtype if x.dtype == np.float32 else x.dtype)

    def _require(self, node: Node, check: Check) -> None:
        if isinstance(check.failed, np.generic | np.ndarray) and not check.failed:
            return
        node = self._blamed or node
        self.ledger.checks.append((node.type, node.describe(), check.describe, len(check.details)))
        numbers = [len(self.ledger.checks), *check.details, *[0] * (MAX_DETAILS - len(check.details))]
        failure = jnp.stack([jnp.asarray(number, np.float64) for number in numbers])
        self.status = jnp.where(check.failed & (self.status[0] == 0), failure, self.status)

    def _stateful(self, node: Node, inputs: list[Value], attrs: dict[str, Any]) -> Any:
        op, variables = node.op, self.variables
        if op is READ:
            return variables[id(attrs["variable"])]
        if op.access is Access.DRAW:
            at, exact = self.manifest.offsets[id(node.attrs)]
            if exact:
                return self.words[at : at + 2]
            key = jax.random.wrap_key_data(self.words[at : at + 2].astype(np.uint32), impl="threefry2x32")
            if self._region:  # Each turn of a loop needs numbers of its own.
                key = jax.random.fold_in(key, (self.runs[self._region] - 1).astype(np.uint32))
            settings = {name: value for name, value in attrs.items() if name not in ("seed", "state")}
            return state.DRAWS[op.name](key, *map(_widened, inputs), **settings)
        if op.access is Access.OPTIMIZE:
            self._update(node, inputs, **attrs)
        else:
            key = id(attrs["variable"])
            variables[key] = jnp.asarray(state.ASSIGNMENTS[op.name](variables[key], inputs[0]))
        return ()

    def _update(
        self, node: Node, gradients: list[Value], groups: Any, iterations: Any, learning_rate: Any,
        weight_decay: float, **settings: Any,
    ) -> None:  # fmt: skip
        variables, step = self.variables, self.variables[id(iterations)]
        if callable(learning_rate):
            row = self.rates[[id(each) for each in self.manifest.schedules].index(id(node.attrs))]
            rate = row[1 + step - row[0].astype(np.int64)]
        else:
            rate = variables[id(learning_rate)].astype(np.float64)
        self._require(node, state.valid_rate(rate, step))
        keep, rate = 1 - rate * weight_decay, state.corrected_rate(node.type, rate, step, settings)
        failed = self.failed()
        for g, group in zip(gradients, groups, strict=True):
            before = weight, *slots = [variables[id(each)] for each in group]
            change, *slots = state.UPDATES[node.type](
                jnp.asarray(g), rate.astype(g.dtype), partial(jnp.where, failed), *slots, **settings
            )
            kept = weight * keep.astype(g.dtype) if weight_decay else weight
            after = jnp.where(failed, weight, kept - change), *slots
            for each, old, new in zip(group, before, after, strict=True):
                variables[id(each)], self._guarded[id(each)] = new, (old, new, len(self.ledger.checks))
        variables[id(iterations)] = step + 1


_HALVES = [each.dtype for each in dt.HALVES]


def spec_of(x: Value) -> TensorSpec:
    return TensorSpec.of(tuple(x.shape), dt.as_dtype(x.dtype))


def _widened(x: Value) -> Value:
    return jnp.asarray(x, np.float32 if x.dtype in _HALVES else x.dtype)


def _resolved(node: Node, inputs: Sequence[Value]) -> tuple[dict[str, Any], Sequence[TensorSpec]]:
    """The node's attributes and the specs of its outputs, now that the shapes of its inputs are known."""
    if is_masked(node.op, [x.dtype for x in inputs[: node.arity]]):
        raise NotCompilable(f"{node.type} with a mask has no lowering")
    attrs = known = node.attrs
    if node.arity < len(inputs):
        late = [isinstance(x, jax.Array) for x in inputs]
        if any(
            late[at] and (node.type not in _INDEXED_LATE or inputs[at].ndim)
            for at in range(node.arity, len(late))
        ):
            raise NotCompilable(f"a size or setting of {node.type} is known only when it runs")
        attrs = fill(node.attrs, lambda at: inputs[at] if late[at] else static(inputs[at]))
        known = fill(node.attrs, lambda at: None if late[at] else static(inputs[at]))
    try:
        specs = node.op.definition._output_specs([spec_of(x) for x in inputs[: node.arity]], known)
    except OpError as error:
        raise node.op.definition._named(error) from None
    if not all(shapes.is_known(spec.dims) for spec in specs):
        raise NotCompilable(f"the shape that {node.type} gives depends on values")
    return attrs, specs


def _folded(op: Op, inputs: Sequence[Value], attrs: dict[str, Any], specs: Sequence[TensorSpec]) -> Any:
    """Does arithmetic on sizes now, so that they can serve as shapes. None for anything else."""
    values = [*inputs, *jax.tree.leaves(attrs)]
    if any(isinstance(x, jax.Array) or getattr(x, "dtype", None) in _HALVES for x in values):
        return None
    if any(spec.dtype in dt.HALVES or (shapes.num_elements(spec.dims) or 0) > SMALL for spec in specs):
        return None
    try:
        with np.errstate(all="ignore"):
            result = find_kernel(op.name, "CPU")(*map(np.asarray, inputs), **attrs)
    except OpError:  # Its check fails on the device, if the op is reached there.
        return None
    return [np.asarray(y) for y in (result if op.multiple else [result])]
