"""The ops that TensorFlow has at its top level, for `tapewatch.runtime` to pass on."""

from . import operators as operators
from .algebra.einsum import einsum
from .algebra.linalg import matmul
from .algebra.matrices import tensordot
from .arranging import boolean_mask, linspace, meshgrid, repeat, reverse, roll, sequence_mask, slice
from .creation import fill, ones, ones_like, zeros, zeros_like
from .elementwise.arithmetic import add, add_n, cast, divide, exp, multiply, negative, realdiv, sqrt, subtract
from .elementwise.arithmetic import divide as truediv
from .elementwise.comparison import (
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
from .elementwise.components import COMPLEX as complex
from .elementwise.components import absolute as abs
from .elementwise.components import sign
from .elementwise.powers import power as pow
from .elementwise.powers import square
from .elementwise.rounding import floor
from .elementwise.rounding import round_half_even as round
from .elementwise.selection import clip_by_value, maximum, minimum, where
from .elementwise.trigonometry import acos, asin, atan, atan2, cos, cosh, sin, sinh, tan
from .extremes import argmax, argmin, reduce_all, reduce_any, reduce_logsumexp, reduce_max, reduce_min
from .joining import concat, split, stack, unstack
from .lookup.coordinates import (
    gather_nd,
    scatter_nd,
    tensor_scatter_nd_add,
    tensor_scatter_nd_max,
    tensor_scatter_nd_min,
    tensor_scatter_nd_sub,
    tensor_scatter_nd_update,
)
from .lookup.gathering import gather, one_hot
from .lookup.ranges import arange as range
from .lookup.ranges import eye
from .lookup.sorting import argsort, sort, unique, unique_with_counts
from .nn.activations import sigmoid, tanh
from .norms import clip_by_global_norm, clip_by_norm, norm
from .padding import pad, tile
from .product import reduce_prod
from .reduction import cumsum, reduce_mean, reduce_sum
from .shaping import RANK as rank
from .shaping import (
    broadcast_to,
    expand_dims,
    identity,
    identity_n,
    reshape,
    shape,
    size,
    squeeze,
    stop_gradient,
    transpose,
)

__all__ = [
    "abs", "acos", "add", "add_n", "argmax", "argmin", "argsort", "asin", "atan", "atan2", "boolean_mask",
    "broadcast_to", "cast", "clip_by_global_norm", "clip_by_norm", "clip_by_value", "complex", "concat", "cos",
    "cosh", "cumsum", "divide", "einsum", "equal", "exp", "expand_dims", "eye", "fill", "floor", "gather",
    "gather_nd", "greater", "greater_equal", "identity", "identity_n", "less", "less_equal", "linspace",
    "logical_and", "logical_not", "logical_or", "matmul", "maximum", "meshgrid", "minimum", "multiply", "negative",
    "norm", "not_equal", "one_hot", "ones", "ones_like", "pad", "pow", "range", "rank", "realdiv", "reduce_all",
    "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum",
    "repeat", "reshape", "reverse", "roll", "round", "scatter_nd", "sequence_mask", "shape", "sigmoid", "sign",
    "sin", "sinh", "size", "slice", "sort", "split", "sqrt", "square", "squeeze", "stack", "stop_gradient",
    "subtract", "tan", "tanh", "tensor_scatter_nd_add", "tensor_scatter_nd_max", "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub", "tensor_scatter_nd_update", "tensordot", "tile", "transpose", "truediv", "unique",
    "unique_with_counts", "unstack", "where", "zeros", "zeros_like",
]  # fmt: skip
