import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, case, given, raw, x

_ACTIVATIONS = {
    None: lambda y: y,
    "Relu": lambda y: y * (y > 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda y: (1 + np.tanh(y / 2)) / 2,
    "Elu": lambda y: np.where(y > 0, y, np.exp(y) - 1),
    "Softplus": lambda y: np.log(1 + np.exp(y)),
}


def dense(a, b, bias, transpose_a=False, transpose_b=False, activation=None):
    product = np.einsum(f"{'ki' if transpose_a else 'ik'},{'jk' if transpose_b else 'kj'}->ij", a, b)
    return _ACTIVATIONS[activation](product + bias)


ROWS = [
    # On one device the group has one member. The parallel device's tests give it more.
    Row(
        "CollectiveReduce",
        raw("CollectiveReduce"),
        lambda x, reduction="sum": x,
        [case(x(2, 3)), case(x(), reduction="mean", only=dt.INEXACT), case(x(0, 3))],
        [bad(x(2), reduction="max", says="reduction must be 'sum' or 'mean', got 'max'")],
    ),
    Row(
        "CheckNumerics",
        lambda x: tw.debugging.check_numerics(x, "the logits"),
        lambda x: x,
        [case(x(2, 3)), case(x()), case(x(0, 3))],
        [
            bad(given([1, np.nan]), says="the logits : Tensor had NaN values", only=dt.FLOATS),
            bad(given([-np.inf, np.nan]), says="Tensor had Inf and NaN values", only=dt.FLOATS),
        ],
    ),
    Row(
        "EnsureShape",
        tw.ensure_shape,
        lambda x, shape: x,
        [case(x(2, 3), shape=[None, 3]), case(x(), shape=[]), case(x(0, 3), shape=None)],
        [bad(x(2, 3), shape=[None, 4], says="expected a tensor of shape (None, 4), got (2, 3)")],
    ),
    # These two give nothing. Their effects are tested in runtime/graph/test_effects.py.
    Row(
        "PrintV2",
        lambda x, **options: tw.print("x is", x, **options) or [],
        lambda x, **options: [],
        [case(x(2, 3)), case(x()), case(x(0, 3), summarize=-1)],
        [bad(x(2), output_stream="file://log", says="output_stream must be sys.stdout or sys.stderr")],
    ),
    Row(
        "Assert",
        lambda holds, x: tw.Assert(holds, ["x is", x]) or [],
        lambda holds, x: [],
        [case(given(True, tw.bool), x(*shape)) for shape in [(2, 3), (), (0, 3)]],
        [
            bad(given(False, tw.bool), given([1, 0]), says="x is [1 0]", only=dt.REALS),
            bad(given([True, True], tw.bool), x(2), says="the condition must be one bool"),
        ],
    ),
    Row(
        "_FusedMatMul",
        raw("_FusedMatMul"),
        dense,
        [
            *(case(x(2, 3), x(3, 4), x(4), activation=activation) for activation in _ACTIVATIONS),
            case(x(3, 2), x(4, 3), x(4), transpose_a=True, transpose_b=True, activation="Relu"),
            case(x(0, 3), x(3, 4), x(4)),
            case(x(2, 0), x(0, 4), x(4), activation="Relu"),
        ],
        [
            bad(x(2, 3), x(4, 5), x(5), says="inner dimensions differ, (2, 3) @ (4, 5)"),
            bad(x(2, 3), x(3, 4), x(1), says="has 4 channels, but bias has shape (1,)"),
            bad(x(2, 3), x(3, 4), x(4), activation="Exp", says="activation must be None or one of"),
        ],
    ),
]
