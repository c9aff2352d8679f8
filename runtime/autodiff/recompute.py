"""Trading time for memory in the backward pass."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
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


def _key(op: Op, attrs: dict[str, Any]) -> Hashable:
    """The results of the two runs are matched in order, among the ops that share this."""
    return (op, id(op.variable(attrs))) if op.reads_variable else op


class _FirstRun(Interceptor):
    """Notes the variables that are read, and the results of ops that could differ or must not run twice."""

    def __init__(self) -> None:
        self.variables: dict[int, Variable] = {}
        self.results: dict[Hashable, list[Any]] = defaultdict(list)

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        result = proceed(scope, below, op, inputs, attrs)
        if op.reads_variable and (variable := op.variable(attrs)).trainable:
            self.variables[id(variable)] = variable
        # A traced branch or loop is structural, and may hold stateful ops.
        if op.definition.stateful or (op.structural and op.name != "GradientSite"):
            self.results[_key(op, attrs)].append(result)
        return result


class _SecondRun(Interceptor):
    """Gives reads and random ops their earlier results, and skips assignments and printing."""

    def __init__(self, first: _FirstRun) -> None:
        self._results = {key: deque(results) for key, results in first.results.items()}

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        if not (results := self._results.get(_key(op, attrs))):
            return proceed(scope, below, op, inputs, attrs)
        result = results.popleft()
        return tuple(map(alias, result)) if op.multiple else alias(result)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function keep only its arguments for the backward pass, which runs it again.

    The second run gets the random numbers and the variables' values of the first, and assigns to no variable.
    Gradients reach the arguments and the trainable variables that `f` reads, but not tensors that it closes over.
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

        first, (_, others) = _FirstRun(), _recorders_and_others()
        with _through([first, *others]):
            result = run(inputs)
        variables = list(first.variables.values())

        def backward(*upstream: Tensor | None) -> Any:
            # Outer tapes must see the repeated ops too, or higher derivatives would miss them.
            recorders, others = _recorders_and_others()
            with _through([*recorders, _SecondRun(first), *others]), GradientTape() as tape:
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
    scope = current_scope()
    return _through([each for each in scopes.interceptors(scope) if each.only_looks or each is scope.tracer])


def _recorders_and_others() -> tuple[list[Interceptor], list[Interceptor]]:
    """The active interceptors that differentiate, and the rest, among which are the runs of an enclosing function."""
    scope = current_scope()
    recorders: list[Interceptor] = []
    others: list[Interceptor] = []
    for each in scopes.interceptors(scope):
        passive = each.only_looks or each is scope.tracer or isinstance(each, _FirstRun | _SecondRun)
        (others if passive else recorders).append(each)
    return recorders, others


def _through(interceptors: Sequence[Interceptor]) -> AbstractContextManager[None]:
    """A block whose ops pass just these interceptors, in this order."""
    link = None
    for each in reversed(interceptors):
        link = Link(each, link)
    return scopes.using(current_scope().with_link(link))
