"""Trading time for memory in the backward pass."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .. import nest
from ..core import scopes
from ..core._dispatch import Interceptor, Link, Op, Scope, current_scope, proceed
from ..core._tensor import Operand, Tensor, alias
from ..core.conversion import convert_to_tensor
from ..core.hooks import HOOKS
from ..ops.shaping import identity
from ..variables import Variable
from .custom import CUSTOM_GRADIENT
from .tape import GradientTape


class _FirstRun(Interceptor):
    """Notes the variables that are read, and the results of ops that must not run twice."""

    def __init__(self) -> None:
        self.variables: dict[int, Variable] = {}
        self.results: dict[Op, list[Any]] = defaultdict(list)

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        result = proceed(scope, below, op, inputs, attrs)
        if op.reads_variable:
            if (variable := op.variable(attrs)).trainable:
                self.variables[id(variable)] = variable
        elif op.definition.stateful or op.structural:  # A traced branch or loop may hold such ops.
            self.results[op].append(result)
        return result


class _SecondRun(Interceptor):
    """Gives random ops their earlier results, and skips assignments and printing."""

    def __init__(self, first: _FirstRun) -> None:
        self._results = {op: deque(results) for op, results in first.results.items()}

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        if not self._results.get(op):
            return proceed(scope, below, op, inputs, attrs)
        result = self._results[op].popleft()
        return tuple(map(alias, result)) if op.multiple else alias(result)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function keep only its arguments for the backward pass, which runs it again.

    The second run gets the random numbers of the first, and assigns to no variable. Gradients reach the arguments
    and the trainable variables that `f` reads, but not tensors that it closes over.
    """

    @functools.wraps(f, updated=())
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        leaves = nest.flatten((args, kwargs))
        inputs = [convert_to_tensor(x) for x in leaves if isinstance(x, Operand)]
        function, training = HOOKS.autograph(f), current_scope().training

        def run(tensors: list[Tensor]) -> Any:
            rest = iter(tensors)
            positional, named = nest.rebuild(
                (args, kwargs), (next(rest) if isinstance(x, Operand) else x for x in leaves)
            )
            with scopes.changed(training=training):
                return nest.map_structure(convert_to_tensor, function(*positional, **named))

        with unrecorded(), _FirstRun() as first:
            result = run(inputs)
        variables = list(first.variables.values())

        def backward(*upstream: Tensor | None) -> Any:
            with _SecondRun(first), GradientTape() as tape:
                sources = [identity(x) for x in inputs]
                tape.watch([*sources, *variables])
                outputs = nest.flatten(run(sources))
            return tape.gradient(outputs, [*sources, *variables], list(upstream))

        outputs = nest.flatten(result)
        passed = CUSTOM_GRADIENT(*outputs, *inputs, *variables, count=len(outputs), backward=backward)
        return nest.rebuild(result, iter(passed))

    return recomputing


def unrecorded() -> AbstractContextManager[None]:
    """Hides a block from tapes and accumulators, which have a rule for it as a whole."""
    scope, link = current_scope(), None
    for each in reversed(list(scopes.interceptors(scope))):
        link = Link(each, link) if each.only_looks or each is scope.tracer else link
    return scopes.using(scope.with_link(link))
