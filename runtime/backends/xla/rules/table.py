"""The table of lowerings: for each op type, a function of JAX arrays with the arguments of its CPU kernel.

A rule gets arguments that the op's shape rule has accepted, and its results are cast to the dtypes which that gives.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

Value: TypeAlias = Any
"""A JAX tracer or, where the value is known while compiling, a NumPy array."""
Function = TypeVar("Function", bound=Callable[..., Any])
MAX_DETAILS = 8


class NotCompilable(Exception):
    """The graph can run only op by op. The message says why."""


@dataclass(frozen=True)
class Rule:
    lower: Callable[..., Any]
    shaped: bool = False
    """Whether it takes the specs of its outputs, as its first argument."""
    moves: bool = False
    """Whether it only moves values. All other rules but products get 16-bit floats widened to float32."""
    product: bool = False
    """Whether mixed precision narrows its inputs."""


class Check(NamedTuple):
    """A condition on values that makes an op INVALID_ARGUMENT."""

    failed: Value
    describe: Callable[..., str]
    """Gives the message, from the details as floats. It outlives the compilation, so it must hold no tracer."""
    details: Sequence[Value] = ()


RULES: dict[str, Rule] = {}
CHECKS: dict[str, Callable[..., Iterable[Check]]] = {}


def lowers(*op_types: str, **traits: bool) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(op_types, Rule(function, **traits)))
        return function

    return register


def lower_each(rules: dict[str, Callable[..., Any]], **traits: bool) -> None:
    RULES.update({op_type: Rule(function, **traits) for op_type, function in rules.items()})


def checks(*op_types: str) -> Callable[[Function], Function]:
    """The function takes the rule's arguments, and yields what must be checked when the op runs."""

    def register(function: Function) -> Function:
        CHECKS.update(dict.fromkeys(op_types, function))
        return function

    return register


def first_where(bad: Value, values: Value) -> Value:
    return jnp.ravel(values)[jnp.argmax(jnp.ravel(bad))]


def transposed(linear: Callable[[Value], Value], shape: Sequence[int], g: Value) -> Value:
    """`g` pulled back through a linear function of arrays of that shape."""
    return jax.vjp(linear, jnp.zeros(shape, g.dtype))[1](g)[0]
