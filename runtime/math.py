"""Mathematical ops, as under `tf.math`.

The segment reductions are `segment_sum`, `segment_mean`, `segment_max` and `segment_min`, and their twins such as
`unsorted_segment_sum`. Like `count_nonzero` and `log_sigmoid`, they have TensorFlow's meaning.
"""

from .ops.elementwise.arithmetic import (
    add,
    add_n,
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
    xlogy,
)
from .ops.elementwise.arithmetic import divide as truediv
from .ops.elementwise.comparison import (
    equal,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from .ops.elementwise.components import absolute as abs
from .ops.elementwise.components import imag, real, sign
from .ops.elementwise.powers import expm1, reciprocal, rsqrt, square, squared_difference
from .ops.elementwise.powers import power as pow
from .ops.elementwise.rounding import ceil, floor, floordiv, floormod
from .ops.elementwise.rounding import floormod as mod
from .ops.elementwise.rounding import round_half_even as round
from .ops.elementwise.selection import maximum, minimum
from .ops.elementwise.trigonometry import acos, asin, atan, atan2, cos, cosh, sin, sinh, tan
from .ops.extremes import (
    argmax,
    argmin,
    count_nonzero,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_min,
)
from .ops.lookup.counting import bincount, confusion_matrix, in_top_k
from .ops.lookup.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from .ops.lookup.sorting import top_k
from .ops.nn.activations import erf, log_sigmoid, log_softmax, sigmoid, softmax, softplus, tanh
from .ops.nn.normalization import l2_normalize
from .ops.norms import reduce_std, reduce_variance
from .ops.product import reduce_prod
from .ops.reduction import cumsum, reduce_mean, reduce_sum

__all__ = [
    "abs", "acos", "add", "add_n", "argmax", "argmin", "asin", "atan", "atan2", "bincount", "ceil",
    "confusion_matrix", "conj", "cos", "cosh", "count_nonzero", "cumsum", "divide", "divide_no_nan", "equal", "erf",
    "exp", "expm1", "floor", "floordiv", "floormod", "greater", "greater_equal", "imag", "in_top_k", "is_finite",
    "is_inf", "is_nan", "l2_normalize", "less", "less_equal", "log", "log1p", "log_sigmoid", "log_softmax",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "negative",
    "not_equal", "pow", "real", "reciprocal", "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max",
    "reduce_mean", "reduce_min", "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance", "round", "rsqrt",
    "segment_max", "segment_mean", "segment_min", "segment_sum", "sigmoid", "sign", "sin", "sinh", "softmax",
    "softplus", "sqrt", "square", "squared_difference", "subtract", "tan", "tanh", "top_k", "truediv",
    "unsorted_segment_max", "unsorted_segment_mean", "unsorted_segment_min", "unsorted_segment_sqrt_n",
    "unsorted_segment_sum", "xlogy",
]  # fmt: skip
