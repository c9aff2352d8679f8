"""Running a graph: by its plan, or op by op through the dispatcher, where tapes and executors see it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..autodiff.custom import CUSTOM_GRADIENT
from ..autodiff.tape import count_gradient_error, gradient_site
from ..core import scopes
from ..core._dispatch import Cursor, Op, Scope, current_scope
from ..core._tensor import Tensor
from ..ops.elementwise.chains import Steps, follow
from ._plan import Plan
from .compiling import run_compiled, stays_on_the_cpu
from .graph import Graph
from .node import CONST, Node, Output
from .schedule import Schedule, schedule_of
from .tracer import GRADIENT_SITE, node_output, trace


def _at_gradient_site(*gradients: Tensor, op_type: str) -> Sequence[Tensor]:
    scope = current_scope()
    site = gradient_site(scope)
    try:
        return site(op_type, gradients) if site else gradients
    except Exception as error:
        count_gradient_error(scope, op_type, error)
        raise


EXPANSIONS: dict[Op, Callable[..., Sequence[Tensor]]] = {GRADIENT_SITE: _at_gradient_site}
"""What to call in place of a structural op. It runs ops or, while tracing, adds nodes."""


def prepare(graph: Graph) -> None:
    """Makes the plans of a graph that passes have finished with."""
    for each in reversed(list(graph.walk())):  # A plan runs those of its branches and bodies.
        elsewhere = any((node.assigned_device or node.device) not in ("", "CPU:0") for node in each.nodes)
        if not elsewhere and all(
            node.op is not CONST or Output(node).constant is not None for node in each.nodes
        ):
            each._plan = Plan(schedule_of(each), EXPANSIONS)


def is_recording(scope: Scope) -> bool:
    """Whether something that differentiates is looking on, and so must see the ops as they were written."""
    return scope.link is not None and any(
        each is not scope.tracer and not each.only_looks for each in scopes.interceptors(scope)
    )


def run(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    scope = current_scope()
    compiles = scope.context._compiles
    if compiles and (outputs := run_compiled(scope, graph, inputs)) is not None:
        return outputs
    # A plan knows nothing of placement, so with several devices the dispatcher decides for each op.
    if (
        graph._plan is not None
        and scope.link is None
        and scope.executor is None
        and not scope.cancellation
        and (stays_on_the_cpu(scope, graph, inputs) if compiles else len(scope.context.devices) == 1)
    ):
        return graph._plan.run(scope, inputs)
    return _replay(scope, schedule_of(graph), inputs)


def _replay(scope: Scope, schedule: Schedule, inputs: Sequence[Tensor]) -> list[Tensor]:
    values: list[Any] = [*inputs, *schedule.constants]
    # A custom gradient may have closed over any value.
    keep_all = is_recording(scope) or scope.tracer is not None
    keep_all = keep_all and any(step.node.op is CUSTOM_GRADIENT for step in schedule.steps)
    cursor, caller = Cursor(), scope.position()
    with scopes.using(scope.with_cursor(cursor)):
        for node, reads, writes, last_reads, unread in schedule.steps:
            cursor.site, cursor.layer = node.site, caller.follow(node.site._layer)
            arguments = [values[slot] for slot in reads]
            attrs = node.attrs if node.arity == len(reads) else node.filled_attrs(arguments)
            if keep_all and node.op is CUSTOM_GRADIENT:
                attrs = {
                    **attrs,
                    "backward": functools.partial(_backward, attrs["backward"], schedule, values),
                }
            try:
                results = _call(scope, node, arguments[: node.arity], attrs)
            except Exception as error:
                error.add_note(node.describe())
                raise
            for slot, y in zip(writes, results, strict=True):
                values[slot] = y
            for slot in () if keep_all else last_reads + unread:
                values[slot] = None
    return [values[slot] for slot in schedule.outputs]


def _call(scope: Scope, node: Node, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
    call: Callable[..., Any] = EXPANSIONS.get(node.op) or functools.partial(node.op, name=node.name)
    if node._part_sites:
        call = functools.partial(_call_parts, node)
    if device := node.assigned_device or node.device:
        with scopes.changed(device=scope.context._find_device(device), pinned=True):
            result = call(*inputs, **attrs)
    else:
        result = call(*inputs, **attrs)
    return result if node.op.multiple else [result]


def _call_parts(node: Node, *inputs: Tensor, steps: Steps) -> Tensor:
    """Takes a chain apart again, so that the numerics watch and other backends meet each op, with its own line."""
    cursor = current_scope().cursor
    assert cursor is not None

    def call(number: int, op: Op, operands: list[Tensor]) -> Any:
        cursor.site = node._part_sites[number]
        return op(*operands)

    return follow(steps, inputs, call)


def _backward(backward: Callable[..., Any], schedule: Schedule, values: list[Any], *upstream: Tensor) -> Any:
    """Runs a custom gradient whose closure holds tensors of the trace, on the values that they had in this call."""
    traced = trace("backward", backward, [g._spec for g in upstream])
    captured = []
    for tensor in traced.captures:
        slot = schedule.slots_by_identity.get(node_output(tensor)._identity)
        captured.append(tensor if slot is None else values[slot])
    return traced.pack(run(traced.graph, [*upstream, *captured]))
