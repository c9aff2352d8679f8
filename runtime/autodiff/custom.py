"""Functions that bring their own gradient."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from .. import nest
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Interceptor, Link, Op, Scope, proceed
from ..core._tensor import Operand, Tensor
from ..core.conversion import convert_to_tensor
from ..core.hooks import HOOKS
from ..core.registry import define
from ..errors import ArgumentValueError
from ..variables import Variable

# Passes on its first `count` inputs, the function's results. The rest are what the gradient is by.
CUSTOM_GRADIENT = define(
    "CustomGradient",
    cost=costs.FREE,
    inputs={"*values": dt.ALL},
    attrs={"count": attr.output_count(), "backward": attr.function()},
    multiple=True,
    kernel=lambda *values, count, backward: values[:count],
    infer=lambda *values, count, backward: values[:count],
    vjp=lambda op, *gradients: [*[None] * op.attrs["count"], *op.attrs["backward"](*gradients)],
    saves=(),
    kernel_checks_shapes=True,
)


class _VariableWatcher(Interceptor):
    def __init__(self) -> None:
        self.read: dict[int, Variable] = {}

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        if op.reads_variable and (variable := op.variable(attrs)).trainable:
            self.read[id(variable)] = variable
        return proceed(scope, below, op, inputs, attrs)


def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorates a function that returns `(result, grad_fn)`.

    `grad_fn(*upstream)` gives a gradient for each positional argument. If `f` reads trainable variables that
    are not arguments, it is `grad_fn(*upstream, variables)` and gives `(argument_gradients, variable_gradients)`.
    """
    name = getattr(f, "__qualname__", repr(f))

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        leaves = [convert_to_tensor(x) if isinstance(x, Variable) else x for x in nest.flatten(args)]
        with _VariableWatcher() as watcher:
            result, grad_fn = HOOKS.autograph(f)(*nest.rebuild(args, iter(leaves)), **kwargs)
        variables = list(watcher.read.values())
        if variables and not _takes_variables(grad_fn):
            raise TypeError(
                f"{name} reads the variables {[v.name for v in variables]}, so its gradient function "
                "must take the keyword `variables` and return their gradients too"
            )
        outputs = [convert_to_tensor(y) for y in nest.flatten(result)]
        is_tensor = [isinstance(x, Operand) for x in leaves]
        backward = functools.partial(_backward, name, HOOKS.autograph(grad_fn), is_tensor, variables)
        tensors = [x for x in leaves if isinstance(x, Operand)]
        passed = CUSTOM_GRADIENT(*outputs, *tensors, *variables, count=len(outputs), backward=backward)
        return nest.rebuild(result, iter(passed))

    return decorated


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    parameters = inspect.signature(grad_fn).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _backward(
    name: str,
    grad_fn: Callable[..., Any],
    is_tensor: list[bool],
    variables: list[Variable],
    *upstream: Tensor,
) -> Sequence[Any]:
    by_arguments, by_variables = (
        grad_fn(*upstream, variables=variables) if variables else (grad_fn(*upstream), [])
    )
    gradients = nest.flatten(by_arguments)
    if len(gradients) == len(is_tensor):
        gradients = [g for g, wanted in zip(gradients, is_tensor, strict=True) if wanted]
    if len(gradients) != sum(is_tensor) or len(by_variables) != len(variables):
        raise ArgumentValueError(
            f"the gradient function of {name} gave {len(gradients)} gradient(s) for {sum(is_tensor)} tensor "
            f"argument(s), and {len(by_variables)} for {len(variables)} variable(s)"
        )
    return [*gradients, *by_variables]
