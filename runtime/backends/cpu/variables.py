"""Assignments to variables, and optimizers' steps."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.opdef import Array
from ...core.registry import set_kernel
from ...errors import InvalidArgumentError
from ...ops import state
from .native import _updates
from .registration import kernel_of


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
