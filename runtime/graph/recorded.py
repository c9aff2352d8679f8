"""Derivatives of a branch or loop inside a trace.

Which ops it runs is known only when it runs, so it then runs under a tape of its own, and the backward pass asks
that tape. The tape also records its own backward passes, which gives higher orders and, by transposition, forward
mode. Nothing is computed twice, so side effects and random numbers are as in eager code.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from ..autodiff.recompute import unrecorded
from ..autodiff.tape import GradientTape
from ..core import attributes as attr
from ..core._dispatch import Op, current_scope
from ..core._tape import Record
from ..core._tensor import Operand, Tensor, alias, wrap
from ..core.registry import GradientRegistry
from ..shapes import TensorSpec
from .execution import EXPANSIONS, is_recording, run
from .graph import Graph
from .node import CONST, structural
from .tensor_lists import packed
from .tracer import trace

_HANDLE = TensorSpec((), dt.int64)


class _Recording(np.ndarray[Any, Any]):
    """A tape, in a form that can travel along a graph's edges. It has a source for each input of its node."""

    tape: GradientTape
    sources: list[Operand]
    targets: list[Tensor]


def _results(tape: GradientTape, sources: list[Operand], targets: list[Tensor]) -> tuple[Tensor, ...]:
    recording = np.zeros((), np.int64).view(_Recording)
    recording.tape, recording.sources, recording.targets = tape, sources, targets
    return (*map(alias, targets), wrap(recording, current_scope().device._memory))


def _record(*values: Tensor, body: Graph, ports: tuple[Operand, ...]) -> tuple[Tensor, ...]:
    inputs = [alias(x) for x in values[: len(body.inputs)]]
    # Naming a registry makes the tape keep all that any registry's rules might read.
    with unrecorded(), GradientTape(True, False, GradientRegistry.default()) as tape:
        tape.watch([*inputs, *ports])
        return _results(tape, [*inputs, *ports], [packed(y) for y in run(body, inputs)])


def _pull_back(
    *values: Tensor, targets: tuple[int, ...], sources: tuple[int, ...], lookup: Callable[[str], Any]
) -> tuple[Tensor, ...]:
    recording: Any = values[-1]._value()
    *weights, handle = map(alias, values[len(recording.sources) :])
    with unrecorded(), recording.tape as tape:
        tape._lookup = lookup
        tape.watch(weights)
        gradients = tape.gradient(
            [recording.targets[at] for at in targets],
            [recording.sources[at] for at in sources],
            weights,
            "zero",
        )
    return _results(tape, [*recording.sources, *weights, handle], gradients)


def _vjp(op: Record, *gradients: Tensor | None) -> list[Tensor | None]:
    targets = tuple(at for at, g in enumerate(gradients) if g is not None)
    sources = tuple(at for at, needed in enumerate(op.needs) if needed)
    lookup = op.lookup or GradientRegistry.default().lookup
    weights = [gradients[at] for at in targets]
    *results, _ = PULLBACK(
        *op.inputs, *weights, op.outputs[-1], targets=targets, sources=sources, lookup=lookup
    )
    by_input = dict(zip(sources, results, strict=True))
    return [by_input.get(at) for at in range(len(op.needs))]


RECORDED = structural(
    "Recorded",
    inputs={"*values": dt.ALL},
    attrs={"body": attr.instance(Graph)(), "ports": attr.anything()},
    multiple=True,
    kernel=_record,
    infer=lambda *values, body, ports: [*(y.spec for y in body.outputs), _HANDLE],
    vjp=_vjp,
)
PULLBACK: Op = structural(
    "Pullback",
    inputs={"*values": dt.ALL},
    attrs={"targets": attr.anything(), "sources": attr.anything(), "lookup": attr.anything()},
    multiple=True,
    kernel=_pull_back,
    infer=lambda *values, targets, sources, lookup: [*(values[at] for at in sources), _HANDLE],
    vjp=_vjp,
)
# To a tape, this reads the variable. Only its shape is ever used, so it leaves the buffer free for updates in place.
VAR_HANDLE = structural(
    "VarHandleOp",
    inputs={},
    attrs={"variable": attr.variable(access=attr.Access.READ)},
    kernel=lambda variable: wrap(
        np.broadcast_to(variable.dtype.dtype.type(0), variable._dims), variable._memory
    ),
    infer=lambda variable: variable._spec,
    vjp=lambda op, g: g,
    jvp=lambda op, t: t,
    saves=(),
)


def _with_packed_lists(op: Op, *values: Tensor, **attrs: Any) -> Sequence[Tensor]:
    """An outer tape sees these as one op each, so it can follow a TensorArray into them only as one tensor."""
    scope = current_scope()
    return op(*(map(packed, values) if scope.tracer is None and is_recording(scope) else values), **attrs)


EXPANSIONS.update({op: functools.partial(_with_packed_lists, op) for op in (RECORDED, PULLBACK)})


def python_node(
    name: str,
    call: Callable[..., Sequence[Tensor]],
    infer: Callable[..., Any],
    attrs: Mapping[str, attr.Attr],
    stateful: bool = False,
) -> Op:
    """Declares a node that runs by calling Python with tensors. The ops which that calls give it its derivatives."""
    op = structural(
        name, inputs={"*values": dt.ALL}, attrs=attrs, multiple=True, infer=infer, stateful=stateful
    )

    def expand(*values: Tensor, **settings: Any) -> Sequence[Tensor]:
        return call(*values, **settings) if current_scope().tracer is None else add_node(op, values, settings)

    EXPANSIONS[op] = expand
    return op


def add_node(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
    """Adds a node whose ops are known only when it runs."""
    return _recorded(op, inputs, attrs) if is_recording(current_scope()) else op(*inputs, **attrs)


def _recorded(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
    """Adds a control-flow op to the trace in such a way that tapes can differentiate it."""
    body = trace("recorded", lambda *values: op(*values, **attrs), [x._spec for x in inputs]).graph
    # Gradients may also be asked for by the variables that it reads, and the eager tensors that it captured.
    found = [
        node.attrs[node.op.state or "value"]
        for graph in body.walk(recorded=True)
        for node in graph.nodes
        if node.op.reads_variable or node.op is CONST
    ]
    ports = tuple({id(x): x for x in found if x.dtype in dt.DIFFERENTIABLE}.values())
    handles = [x if isinstance(x, Tensor) else VAR_HANDLE(variable=x) for x in ports]
    return RECORDED(*inputs, *handles, body=body, ports=ports)[:-1]
