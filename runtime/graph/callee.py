"""A graph that can be called, and the measuring of calls."""

import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ...monitoring import CollectionRegistry, catalogue
from ..core._dispatch import Scope, current_scope
from ..core._tensor import Tensor
from ..core.conversion import from_array
from ..core.locks import FirstUseLock
from ..errors import code_of
from ..execution.cancellation import check_cancellation
from ..execution.fault_set import poisoned
from . import execution
from .compiling import run_compiled
from .graph import Graph
from .passes.pipeline import optimize
from .passes.placement import place
from .tracer import GRADIENT_SITE

Pack = Callable[[Sequence[Tensor]], Any]


class Program:
    """A finished graph, with the optimized form that its first call makes."""

    def __init__(self, graph: Graph, disabled_passes: bool | frozenset[str]) -> None:
        self._traced = graph
        self._has_gradients = any(node.op is GRADIENT_SITE for each in graph.walk() for node in each.nodes)
        self._disabled = disabled_passes
        self._optimized: Graph | None = None
        self._lock = FirstUseLock()
        if disabled_passes is not True and "placement" not in (disabled_passes or ()) and graph.colocated():
            place(graph)  # Tapes and outer traces run this graph, and constraints hold for them too.

    def as_traced(self) -> Graph:
        """A copy, without the marks that serve gradient faults."""
        graph = self._traced.copy()
        for each in graph.walk() if self._has_gradients else ():
            each.rewrite(lambda node: node.inputs if node.op is GRADIENT_SITE else None)
        return graph

    def optimized(self) -> Graph:
        return self._lock.run(self._optimize_once) if self._optimized is None else self._optimized

    def _optimize_once(self) -> Graph:
        if self._optimized is None:  # Another thread may have been first.
            graph = self.as_traced()  # If a pass fails, only this copy is lost.
            optimize(graph, self._disabled)
            execution.prepare(graph)
            self._optimized = graph
        return self._optimized

    def graph_for(self, scope: Scope) -> Graph:
        if scope.tracer is not None:
            return self._traced
        optimized, faults = self.optimized(), scope.context._faults
        if execution.is_recording(scope) or (faults.active and self._has_gradients and faults.at("gradient")):
            return self._traced
        return optimized


class _Meters:
    def __init__(self, registry: CollectionRegistry, name: str) -> None:
        self.calls = catalogue.FUNCTION_CALLS.on(registry).get_cell(name)
        self.duration = catalogue.FUNCTION_CALL_DURATION.on(registry).get_cell(name)
        self.errors = functools.partial(catalogue.FUNCTION_ERRORS.on(registry).get_cell, name)


_meters: "weakref.WeakKeyDictionary[Any, dict[str, _Meters]]" = weakref.WeakKeyDictionary()


class Callee:
    """What every kind of function shares. A call made while tracing is inlined, and so is no call to measure."""

    name: str
    python_function: Callable[..., Any]
    _runs_eagerly = False
    """Set on the class `Function` by `tw.config.run_functions_eagerly`."""

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Sequence[Tensor], Pack]:
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._runs_eagerly:
            return self.python_function(*args, **kwargs)
        scope = current_scope()
        if scope.tracer is not None:
            program, inputs, pack = self._resolve(args, kwargs)
            return pack(execution.run(program.graph_for(scope), inputs))
        try:
            meters = _meters[scope.context][self.name]
        except KeyError:
            meters = _Meters(scope.context.registry, self.name)
            _meters.setdefault(scope.context, {})[self.name] = meters
        meters.calls.increase_by(1)
        try:
            program, inputs, pack = self._resolve(args, kwargs)
            graph = program.graph_for(scope)
            if scope.context._compiles:
                outputs = run_compiled(scope, graph, inputs, meters.duration.add)
                if outputs is not None:
                    return pack(outputs)
            start = time.perf_counter()
            try:
                if scope.cancellation or scope.context._faults.active:
                    return pack(self._run_with_faults(scope, graph, inputs))
                return pack(execution.run(graph, inputs))
            finally:
                meters.duration.add(time.perf_counter() - start)
        except Exception as error:
            meters.errors(code_of(error).name).increase_by(1)
            raise

    def _run_with_faults(self, scope: Scope, graph: Graph, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """NaN goes into the arguments, so that the function's own guards meet it; failing those, into the results."""
        check_cancellation(scope, self.name)
        injections = scope.context._faults.choose("function", [self.name])
        takes_floats = any(x.dtype.is_floating or x.dtype.is_complex for x in inputs)
        for injection in injections:
            injection.before()
            inputs = injection.after(inputs, _poison)
        outputs = execution.run(graph, inputs)
        for injection in () if takes_floats else injections:
            outputs = injection.after(outputs, _poison)
        return outputs


def _poison(tensor: Tensor) -> Tensor:
    nan = from_array(poisoned(tensor._value()))
    return tensor * nan if execution.is_recording(current_scope()) else nan  # Gradients stay connected.
