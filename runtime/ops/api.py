"""The ops that TensorFlow has at its top level, for `tapewatch.runtime` to pass on."""

from . import operators as operators
from .arithmetic import add, cast, divide, exp, multiply, negative, realdiv, sqrt, subtract
from .comparison import (
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from .creation import fill, ones, ones_like, zeros, zeros_like
from .linalg import matmul
from .reduction import argmax, reduce_mean, reduce_sum
from .shaping import broadcast_to, expand_dims, identity, identity_n, reshape, shape, stop_gradient, transpose

__all__ = [
    "add", "argmax", "broadcast_to", "cast", "divide", "equal", "exp", "expand_dims", "fill", "greater",
    "greater_equal", "identity", "identity_n", "less", "less_equal", "logical_and", "logical_not", "logical_or",
    "matmul", "multiply", "negative", "not_equal", "ones", "ones_like", "realdiv", "reduce_mean", "reduce_sum",
    "reshape", "shape", "sqrt", "stop_gradient", "subtract", "transpose", "zeros", "zeros_like",
]  # fmt: skip
