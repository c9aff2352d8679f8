"""Decides whether a graph goes whole to a device that compiles it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core._dispatch import Scope
from ..core._tensor import Operand, Tensor
from ..core.attributes import operands_in
from ..execution.backend import CompilingBackend
from ..execution.copies import device_of
from ..execution.placement import holder_of
from .graph import Graph


class _DeviceFacts(NamedTuple):
    """What decides where a graph runs."""

    operands: list[Operand]
    """The variables and constants of a graph and of those in it."""
    requested: set[str]
    """The devices that its nodes ask for."""


def _device_facts(graph: Graph) -> _DeviceFacts:
    if graph._device_facts is None:
        nodes = [node for each in graph.walk(recorded=True) for node in each.nodes]
        operands = {id(x): x for node in nodes for x in operands_in(node.attrs)}
        requested = {node.assigned_device or node.device for node in nodes} - {""}
        graph._device_facts = _DeviceFacts(list(operands.values()), requested)
    return graph._device_facts


def stays_on_the_cpu(scope: Scope, graph: Graph, inputs: Sequence[Tensor]) -> bool:
    """Whether the context has one CPU beside its XLA devices, and this call has nothing to do with those."""
    cpu, *others = scope.context.devices
    return (
        scope.device is cpu
        and all(each.compiles for each in others)
        and not any(map(device_of, (*inputs, *_device_facts(graph).operands)))
    )


def run_compiled(
    scope: Scope, graph: Graph, inputs: Sequence[Tensor], timed: Callable[[float], None] | None = None
) -> list[Tensor] | None:
    """None if the graph is not for such a device, or if something has to see its ops one by one."""
    context = scope.context
    if scope.link is not None or scope.executor is not None or scope.cancellation or context._faults.active:
        return None
    operands, requested = _device_facts(graph)
    if scope.pinned:
        device = scope.device
    elif requested:
        device = context._find_device(next(iter(requested)))
    else:
        device = next(filter(None, (holder_of(scope, x) for x in (*inputs, *operands))), scope.device)
    if isinstance(device._backend, CompilingBackend) and requested <= {device.label}:
        return device._backend.run_graph(graph, inputs, timed)
    return None
