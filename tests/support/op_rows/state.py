"""Variables, optimizer steps and custom gradients."""

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, case, given, raw, variable, x

SHAPES = [(2, 3), (), (0, 3)]
STEPS_SO_FAR, RATE, DECAY = 2, 0.1, 0.5


def assignment(op, method, oracle):
    return Row(
        op,
        lambda v, value: getattr(v, method)(value).read_value(),
        oracle,
        [case(variable(x(*shape)), x(*shape)) for shape in SHAPES],
        [bad(variable(x(2, 3)), x(3), says="is float64[2,3], but the value is float64[3]")],
        runs={op: 1, "ReadVariableOp": 1},
    )


def update(op, oracle, slots, **settings):
    """The inputs are the step count, the learning rate, a gradient, its variable and that variable's slots."""

    def call(iterations, rate, g, *group):
        raw(op)(g, groups=(group,), iterations=iterations, learning_rate=rate, weight_decay=DECAY, **settings)
        return [v.read_value() for v in group]

    def inputs(shape, gradient_shape):
        schedule = variable(given(STEPS_SO_FAR, tw.int64)), variable(given(RATE, tw.float64))
        return *schedule, x(*gradient_shape), *[variable(x(*shape, low=0.1))] * (1 + slots)

    return Row(
        op,
        call,
        lambda iterations, rate, g, w, *rest: oracle(g, w * (1 - RATE * DECAY), *rest, **settings),
        [case(*inputs(shape, shape)) for shape in SHAPES],
        [bad(*inputs((2, 3), (3,)), says="is float64[2,3], but its gradient is float64[3]")],
        dtypes=dt.FLOATS,
        runs={op: 1, "ReadVariableOp": 1 + slots},
        label="".join(flag for flag in ("nesterov", "centered") if settings.get(flag)),
    )


def momentum(g, w, velocity, momentum, nesterov):
    velocity = momentum * velocity - RATE * g
    return [w + (momentum * velocity - RATE * g if nesterov else velocity), velocity]


def adam(g, w, m, v, beta_1, beta_2, epsilon):
    m, v, step = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g * g, STEPS_SO_FAR + 1
    return [w - RATE * np.sqrt(1 - beta_2**step) / (1 - beta_1**step) * m / (np.sqrt(v) + epsilon), m, v]


def rms_prop(g, w, squares, *rest, rho, momentum, epsilon, centered):
    squares = rho * squares + (1 - rho) * g * g
    if not centered:
        return [w - RATE * g / np.sqrt(squares + epsilon), squares]
    mean = rho * rest[1] + (1 - rho) * g
    step = momentum * rest[0] + RATE * g / np.sqrt(np.maximum(squares - mean**2, 0) + epsilon)
    return [w - step, squares, step, mean]


@tw.custom_gradient
def cube(v):
    return v * v * v, lambda g: 3 * g * v * v


ROWS = [
    Row(
        "ReadVariableOp",
        lambda v: v.read_value(),
        lambda v: v,
        [case(variable(x(*shape))) for shape in SHAPES],
        derivatives=False,
    ),
    assignment("AssignVariableOp", "assign", lambda old, value: value),
    assignment("AssignAddVariableOp", "assign_add", lambda old, value: old + value),
    assignment("AssignSubVariableOp", "assign_sub", lambda old, value: old - value),
    update("ResourceApplyGradientDescent", lambda g, w: [w - RATE * g], 0),
    update("ResourceApplyKerasMomentum", momentum, 1, momentum=0.9, nesterov=False),
    update("ResourceApplyKerasMomentum", momentum, 1, momentum=0.9, nesterov=True),
    update("ResourceApplyAdam", adam, 2, beta_1=0.8, beta_2=0.9, epsilon=0.01),
    update("ResourceApplyRMSProp", rms_prop, 1, rho=0.8, momentum=0.0, epsilon=0.01, centered=False),
    update("ResourceApplyRMSProp", rms_prop, 3, rho=0.8, momentum=0.5, epsilon=0.01, centered=True),
    Row(
        "CustomGradient",
        cube,
        lambda v: v**3,
        [case(x(*shape)) for shape in SHAPES],
        dtypes=dt.FLOATS,
        runs={"Mul": 2, "CustomGradient": 1},
    ),
]
