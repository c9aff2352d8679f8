"""Ops that read and write variables. The variable is an attribute, so a traced function captures it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..backends.cpu.native import _updates
from ..core import attributes as attr
from ..core._dispatch import Op
from ..core.opdef import Array, Kernel
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec

# A tape takes the variable itself for this op's one input.
READ = define(
    "ReadVariableOp",
    inputs={},
    attrs={"variable": attr.variable(access=attr.Access.READ)},
    kernel=lambda variable: variable._array,
    infer=lambda variable: variable._spec,
    vjp=lambda op, g: g,
    jvp=lambda op, t: t,
    saves=(),
    stateful=True,
    kernel_checks_shapes=True,
)


def _check_fits(value: TensorSpec, variable: Any, what: str) -> None:
    if value.dtype is not variable.dtype or not shapes.compatible(value.dims, variable._dims):
        raise InvalidArgumentError(f"variable {variable.name!r} is {variable._spec}, but {what} is {value}")


def _assignment_spec(value: TensorSpec, variable: Any) -> tuple[()]:
    _check_fits(value, variable, "the value")
    return ()


def _assign(combine: Callable[[Array, Array], Any], value: Array, variable: Any) -> tuple[()]:
    while True:
        old = variable._array
        new = variable._memory.adopt(np.asarray(combine(old, value), order="C"))
        if variable._array is old:  # Else another thread got in between, and its update would be lost.
            variable._array = new
            return ()


def _assignment(
    name: str, combine: Callable[[Array, Array], Any], dtypes: frozenset[dt.DType], access: attr.Access
) -> Op:
    return define(
        name,
        inputs={"value": "T"},
        dtypes=dtypes,
        attrs={"variable": attr.variable(access=access)},
        kernel=functools.partial(_assign, combine),
        infer=_assignment_spec,
        multiple=True,
        stateful=True,
        differentiable=False,
    )


ASSIGN = _assignment("AssignVariableOp", lambda old, value: value, dt.ALL, attr.Access.OVERWRITE)
ASSIGN_ADD = _assignment("AssignAddVariableOp", np.add, dt.NUMBERS, attr.Access.MODIFY)
ASSIGN_SUB = _assignment("AssignSubVariableOp", np.subtract, dt.NUMBERS, attr.Access.MODIFY)


def _update_spec(*gradients: TensorSpec, groups: tuple[tuple[Any, ...], ...], **rest: Any) -> tuple[()]:
    for gradient, (variable, *_) in zip(gradients, groups, strict=True):
        _check_fits(gradient, variable, "its gradient")
    return ()


def _rate(learning_rate: Any, iterations: Any) -> float:
    """A variable's value, or what a schedule gives for this step."""
    step = int(iterations._array)
    rate = float(learning_rate(step) if callable(learning_rate) else learning_rate._array)
    if not 0 <= rate < math.inf:
        raise InvalidArgumentError(
            f"the learning rate must be finite and at least 0, got {rate} for step {step}"
        )
    return rate


def _descend(
    *gradients: Array, groups: Any, iterations: Any, learning_rate: Any, weight_decay: float, **rest: float
) -> tuple[()]:
    rate = _rate(learning_rate, iterations)
    extra = (rest["momentum"], rest["nesterov"]) if rest else ()
    _updates.apply(groups, gradients, iterations, 1 - rate * weight_decay, rate, *extra)
    return ()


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


def _update(name: str, kernel: Kernel, **settings: attr.Attr) -> Op:
    """One optimizer step."""
    return define(
        name,
        inputs={"*gradients": dt.FLOATS},
        attrs={
            "groups": attr.variable_groups(access=attr.Access.OPTIMIZE),
            "iterations": attr.variable(access=attr.Access.MODIFY),
            "learning_rate": attr.variable_or_schedule(access=attr.Access.READ),
            "weight_decay": attr.number(),
            **settings,
        },
        kernel=kernel,
        infer=_update_spec,
        multiple=True,
        stateful=True,
        differentiable=False,
        kernel_checks_shapes=True,
    )


APPLY_DESCENT = _update("ResourceApplyGradientDescent", _descend)
APPLY_MOMENTUM = _update("ResourceApplyKerasMomentum", _descend, momentum=attr.number(), nesterov=attr.flag())
APPLY_ADAM = _update(
    "ResourceApplyAdam", _adam, beta_1=attr.number(), beta_2=attr.number(), epsilon=attr.number()
)
