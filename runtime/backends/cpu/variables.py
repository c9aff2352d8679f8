"""Assignments to variables, and optimizers' steps."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of, set_kernel
from ...errors import InvalidArgumentError
from ...ops import state
from .native import _updates


def _assign(combine: Callable[[Array, Array], Any], value: Array, variable: Any) -> tuple[()]:
    while True:
        old = variable._array
        new = variable._memory.adopt(np.asarray(combine(old, value), order="C"))
        if variable._array is old:  # Else another thread got in between, and its update would be lost.
            variable._array = new
            return ()


set_kernel(state.ASSIGN, functools.partial(_assign, lambda old, value: value))
set_kernel(state.ASSIGN_ADD, functools.partial(_assign, np.add))
set_kernel(state.ASSIGN_SUB, functools.partial(_assign, np.subtract))


def _rate(learning_rate: Any, iterations: Any) -> float:
    """A variable's value, or what a schedule gives for this step."""
    step = int(iterations._array)
    rate = float(learning_rate(step) if callable(learning_rate) else learning_rate._array)
    if not 0 <= rate < math.inf:
        raise InvalidArgumentError(
            f"the learning rate must be finite and at least 0, got {rate} for step {step}"
        )
    return rate


@kernel_of(state.APPLY_DESCENT, state.APPLY_MOMENTUM)
def _descend(
    *gradients: Array, groups: Any, iterations: Any, learning_rate: Any, weight_decay: float, **rest: float
) -> tuple[()]:
    rate = _rate(learning_rate, iterations)
    extra = (rest["momentum"], rest["nesterov"]) if rest else ()
    _updates.apply(groups, gradients, iterations, 1 - rate * weight_decay, rate, *extra)
    return ()


@kernel_of(state.APPLY_ADAM)
def _adam(
    *gradients: Array,
    groups: Any,
    iterations: Any,
    learning_rate: Any,
    weight_decay: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> tuple[()]:
    rate = _rate(learning_rate, iterations)
    step = int(iterations._array) + 1
    corrected = rate * math.sqrt(1 - beta_2**step) / (1 - beta_1**step)
    _updates.apply(groups, gradients, iterations, 1 - rate * weight_decay, corrected, beta_1, beta_2, epsilon)
    return ()


def _rms_prop_group(
    g: Array,
    arrays: list[Array],
    keep: float,
    rate: float,
    rho: float,
    momentum: float,
    epsilon: float,
    centered: bool,
) -> list[Array]:
    """The slots are the mean square, then the momentum and the mean where those are used."""
    w, squares, *rest = arrays
    if len(rest) != bool(momentum) + bool(centered) or any(
        x.shape != g.shape or x.dtype != g.dtype for x in arrays
    ):
        raise ValueError
    spread = squares = rho * squares + (1 - rho) * g * g
    if centered:
        rest[-1] = rho * rest[-1] + (1 - rho) * g
        spread = np.maximum(squares - rest[-1] ** 2, 0)
    step = rate * g / np.sqrt(spread + epsilon)
    if momentum:
        step = rest[0] = momentum * rest[0] + step
    return [keep * w - step, squares, *rest]


@kernel_of(state.APPLY_RMS_PROP)
def _rms_prop(
    *gradients: Array, groups: Any, iterations: Any, learning_rate: Any, weight_decay: float, **settings: Any
) -> tuple[()]:
    rate = _rate(learning_rate, iterations)
    variables, values = [iterations], [iterations._array + 1]
    for g, group in zip(gradients, groups, strict=True):
        variables += group
        values += _rms_prop_group(g, [x._array for x in group], 1 - rate * weight_decay, rate, **settings)
    arrays = [x._memory.adopt(np.asarray(new, order="C")) for x, new in zip(variables, values, strict=True)]
    # No Python code runs between these stores, so neither an interrupt nor a thread sees part of a step.
    list(map(setattr, variables, itertools.repeat("_array"), arrays))
    return ()
