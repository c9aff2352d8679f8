"""Lowerings of the ops that draw random numbers or update variables. The walk of a graph brings them their state."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .table import Check, Value, checks, first_where


def _integers(key: Value, shape: Any, dtype: Any, minval: int, maxval: int) -> Value:
    """By the remainder of 64 random bits, since `maxval` itself may not fit the dtype."""
    bits, span = jax.random.bits(key, shape, np.uint64), maxval - minval
    offsets = bits if span == 2**64 else bits % np.uint64(span)
    return (offsets + np.uint64(minval % 2**64)).astype(np.int64)


def _truncated_normal(key: Value, shape: Any, dtype: Any) -> Value:
    return jax.random.truncated_normal(key, -2, 2, shape, dtype.dtype)


DRAWS: dict[str, Callable[..., Value]] = {
    "RandomUniform": lambda key, shape, dtype: jax.random.uniform(key, shape, dtype.dtype),
    "RandomStandardNormal": lambda key, shape, dtype: jax.random.normal(key, shape, dtype.dtype),
    "TruncatedNormal": _truncated_normal,
    "RandomUniformInt": _integers,
    "RandomShuffle": lambda key, x: jax.random.permutation(key, x) if x.ndim else x,
    "Multinomial": lambda key, logits, num_samples, dtype: (
        jax.random.categorical(key, logits, shape=(num_samples, len(logits))).T
    ),
}
"""Each takes a key, then the op's inputs and the attributes that do not name its stream."""


@checks("Multinomial")
def _is_distribution(logits: Value, **attrs: Any) -> Iterator[Check]:
    if logits.size:
        peaks = logits.max(1)
        bad = ~jnp.isfinite(peaks)
        message = "row {:.0f} of logits is no distribution: its largest value is {}"
        yield Check(bad.any(), message.format, [jnp.argmax(bad), first_where(bad, peaks)])


def valid_rate(rate: Value, step: Value) -> Check:
    message = "the learning rate must be finite and at least 0, got {} for step {:.0f}"
    return Check(~((rate >= 0) & (rate < math.inf)), message.format, [rate, step])


Choose = Callable[[Value, Value], Value]
"""Gives its first argument if the step has failed, and else its second."""


def _momentum(
    g: Value, rate: Value, choose: Choose, velocity: Value, *, momentum: float, nesterov: bool
) -> list[Value]:
    velocity = choose(velocity, momentum * velocity - rate * g)
    return [rate * g - momentum * velocity if nesterov else -velocity, velocity]


def _adam(
    g: Value, rate: Value, choose: Choose, m: Value, v: Value, *, beta_1: float, beta_2: float, epsilon: float
) -> list[Value]:
    """As in the CPU's loops.h, the gradient and the divisor stay where a square neither overflows nor vanishes."""
    least = math.sqrt(jnp.finfo(g.dtype).tiny)
    g = jnp.where(jnp.isinf(g), np.nan, jnp.clip(g, -1 / least, 1 / least))
    m, v = choose(m, m + (g - m) * (1 - beta_1)), choose(v, v + (g * g - v) * (1 - beta_2))
    return [rate * m / jnp.maximum(jnp.sqrt(v) + epsilon, least), m, v]


def _rms_prop(
    g: Value,
    rate: Value,
    choose: Choose,
    squares: Value,
    *rest: Value,
    rho: float,
    momentum: float,
    epsilon: float,
    centered: bool,
) -> list[Value]:
    slots = list(rest)
    spread = squares = choose(squares, rho * squares + (1 - rho) * g * g)
    if centered:
        slots[-1] = choose(slots[-1], rho * slots[-1] + (1 - rho) * g)
        spread = jnp.maximum(squares - slots[-1] ** 2, 0)
    step = rate * g / jnp.sqrt(spread + epsilon)
    if momentum:
        step = slots[0] = choose(slots[0], momentum * slots[0] + step)
    return [step, squares, *slots]


UPDATES: dict[str, Callable[..., list[Value]]] = {
    "ResourceApplyGradientDescent": lambda g, rate, choose: [rate * g],
    "ResourceApplyKerasMomentum": _momentum,
    "ResourceApplyAdam": _adam,
    "ResourceApplyRMSProp": _rms_prop,
}
"""Each gives what to subtract from the weight, then the new slots."""


def corrected_rate(op_type: str, rate: Value, step: Value, settings: dict[str, Any]) -> Value:
    if op_type != "ResourceApplyAdam":
        return rate
    count = step.astype(np.float64) + 1
    return rate * jnp.sqrt(1 - settings["beta_2"] ** count) / (1 - settings["beta_1"] ** count)


ASSIGNMENTS: dict[str, Callable[[Value, Value], Value]] = {
    "AssignVariableOp": lambda old, value: value,
    "AssignAddVariableOp": jnp.add,
    "AssignSubVariableOp": jnp.subtract,
}
