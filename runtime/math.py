"""Mathematical ops, as under `tf.math`."""

from .ops.arithmetic import (
    add,
    conj,
    divide,
    divide_no_nan,
    exp,
    log,
    log1p,
    multiply,
    negative,
    sqrt,
    subtract,
)
from .ops.comparison import (
    equal,
    greater,
    greater_equal,
    is_finite,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from .ops.reduction import argmax, reduce_mean, reduce_sum

__all__ = [
    "add", "argmax", "conj", "divide", "divide_no_nan", "equal", "exp", "greater", "greater_equal", "is_finite",
    "less", "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or", "multiply", "negative",
    "not_equal", "reduce_mean", "reduce_sum", "sqrt", "subtract",
]  # fmt: skip
