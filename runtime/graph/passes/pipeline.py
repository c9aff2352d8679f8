"""Runs the passes over a graph, measures them, and holds them to their promises."""

import time

from ....monitoring import catalogue
from ...errors import InternalError, OpError, code_of
from ...execution.context import context, device, init_scope
from ...shapes import compatible
from ..graph import Graph
from .registry import OptimizationPass, registered


def optimize(graph: Graph, disabled: bool | frozenset[str] = False) -> None:
    if disabled is True:
        return
    registry = context().registry
    runs, duration = catalogue.PASS_RUNS.on(registry), catalogue.PASS_DURATION.on(registry)
    removed, errors = catalogue.PASS_NODES_REMOVED.on(registry), catalogue.PASS_ERRORS.on(registry)
    size = graph.op_counts().total()
    for each in registered(disabled or ()):
        runs.get_cell(each.name).increase_by(1)
        start = time.perf_counter()
        try:
            with init_scope(), device(None):  # The result serves callers on every device.
                _run(each, graph)
        except Exception as error:
            errors.get_cell(each.name, code_of(error).name).increase_by(1)
            raise
        finally:
            duration.get_cell(each.name).add(time.perf_counter() - start)
        before, size = size, graph.op_counts().total()
        removed.get_cell(each.name).increase_by(max(before - size, 0))


def _run(optimization: OptimizationPass, graph: Graph) -> None:
    effects, inputs, outputs = _effects(graph), list(graph.inputs), [y.spec for y in graph.outputs]
    try:
        for injection in context()._faults.choose("pass", [optimization.name]):
            injection.before()
        optimization.run(graph)
    except OpError as error:
        error.args = (f"the pass {optimization.name} failed on {graph.name}: {error}",)
        raise
    except Exception as error:
        raise InternalError(f"the pass {optimization.name} failed on {graph.name}: {error!r}") from error
    try:
        for each in graph.walk():
            each.check()
        remaining = iter(_effects(graph))
        if not all(effect in remaining for effect in effects):  # It may add effects of its own.
            raise InternalError("it dropped or reordered a stateful op")
        if graph.inputs != inputs or not (
            len(graph.outputs) == len(outputs)
            and all(
                y.spec.dtype is spec.dtype and compatible(y.spec.dims, spec.dims)
                for y, spec in zip(graph.outputs, outputs, strict=True)
            )
        ):
            raise InternalError("it changed the function's inputs or the kind of its outputs")
    except OpError as error:
        raise InternalError(f"the pass {optimization.name} broke {graph.name}: {error}") from None


def _effects(graph: Graph) -> list[object]:
    return [node._key for each in graph.walk() for node in each.nodes if node.is_stateful]
