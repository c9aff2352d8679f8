"""Ops that read and write variables. The variable is an attribute, so a traced function captures it."""

from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import pass_on
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec

# A tape takes the variable itself for this op's one input.
READ: Op = define(
    "ReadVariableOp",
    cost=costs.FREE,
    inputs={},
    attrs={"variable": attr.variable(access=attr.Access.READ)},
    kernel=lambda variable: variable._array,
    infer=lambda variable: variable._spec,
    vjp=pass_on,
    jvp=pass_on,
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


def _assignment(name: str, dtypes: frozenset[dt.DType], access: attr.Access) -> Op:
    return define(
        name,
        cost=costs.per_operand(1, passes=3) if access is attr.Access.MODIFY else costs.FREE,
        inputs={"value": "T"},
        dtypes=dtypes,
        attrs={"variable": attr.variable(access=access)},
        infer=_assignment_spec,
        multiple=True,
        stateful=True,
        differentiable=False,
    )


ASSIGN = _assignment("AssignVariableOp", dt.ALL, attr.Access.OVERWRITE)
ASSIGN_ADD = _assignment("AssignAddVariableOp", dt.NUMBERS, attr.Access.MODIFY)
ASSIGN_SUB = _assignment("AssignSubVariableOp", dt.NUMBERS, attr.Access.MODIFY)


def _update_spec(*gradients: TensorSpec, groups: tuple[tuple[Any, ...], ...], **rest: Any) -> tuple[()]:
    for gradient, (variable, *_) in zip(gradients, groups, strict=True):
        _check_fits(gradient, variable, "its gradient")
    return ()


def _update(name: str, cost: costs.Cost, **settings: attr.Attr) -> Op:
    """One optimizer step."""
    return define(
        name,
        cost=cost,
        inputs={"*gradients": dt.FLOATS},
        attrs={
            "groups": attr.variable_groups(access=attr.Access.OPTIMIZE),
            "iterations": attr.variable(access=attr.Access.MODIFY),
            "learning_rate": attr.variable_or_schedule(access=attr.Access.READ),
            "weight_decay": attr.number(),
            **settings,
        },
        infer=_update_spec,
        multiple=True,
        stateful=True,
        differentiable=False,
        kernel_checks_shapes=True,
    )


APPLY_DESCENT = _update("ResourceApplyGradientDescent", costs.per_operand(3, passes=3))
APPLY_MOMENTUM = _update(
    "ResourceApplyKerasMomentum", costs.per_operand(5, passes=5), momentum=attr.number(), nesterov=attr.flag()
)
APPLY_ADAM = _update(
    "ResourceApplyAdam",
    costs.per_operand(12, passes=7),
    beta_1=attr.number(),
    beta_2=attr.number(),
    epsilon=attr.number(),
)
APPLY_RMS_PROP = _update(
    "ResourceApplyRMSProp",
    costs.per_operand(9, passes=5),
    rho=attr.number(),
    momentum=attr.number(),
    epsilon=attr.number(),
    centered=attr.flag(),
)
