"""Derivatives of a branch or loop inside a trace.

Which ops it runs is known only when it runs, so it then runs under a tape of its own, and the backward pass asks
that tape. The tape also records its own backward passes, which gives higher orders and, by transposition, forward
mode. Nothing is computed twice, so side effects and random numbers are as in eager code.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .. import dtypes as dt
from ..autodiff.tape import GradientTape
from ..core import attributes as attr
from ..core import scopes
from ..core._dispatch import Link, Op, current_scope
from ..core._tape import Record
from ..core._tensor import Operand, Tensor, alias, wrap
from ..core.registry import GradientRegistry
from ..shapes import TensorSpec
from .execution import run
from .graph import Graph
from .node import CONST, structural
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


def _unrecorded() -> AbstractContextManager[None]:
    """Outer tapes have this op's rule, and must not see its insides as well."""
    scope, link = current_scope(), None
    for each in reversed(list(scopes.interceptors(scope))):
        link = Link(each, link) if each.only_looks else link
    return scopes.using(scope.with_link(link))


def _record(*values: Tensor, body: Graph, ports: tuple[Operand, ...]) -> tuple[Tensor, ...]:
    inputs = [alias(x) for x in values[: len(body.inputs)]]
    # Naming a registry makes the tape keep all that any registry's rules might read.
    with _unrecorded(), GradientTape(True, False, GradientRegistry.default()) as tape:
        tape.watch([*inputs, *ports])
        return _results(tape, [*inputs, *ports], run(body, inputs))


def _pull_back(
    *values: Tensor, targets: tuple[int, ...], sources: tuple[int, ...], lookup: Callable[[str], Any]
) -> tuple[Tensor, ...]:
    recording: Any = values[-1]._value()
    *weights, handle = map(alias, values[len(recording.sources) :])
    with _unrecorded(), recording.tape as tape:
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


def recorded(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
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
