"""Elementwise arithmetic, comparisons and casts. The oracles work on Python numbers."""

import cmath
import math
import operator

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, binary, case, each, given, raw, unary, x

INF, NAN = math.inf, math.nan
POSITIVE = {"low": 0.2, "high": 3}
SPECIAL = case(given([0, -1.5, INF, -INF, NAN]), only=dt.INEXACT, smooth=False)
HALVES = case(given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3]), only=dt.FLOATS)
SIGNED = dt.FLOATS | dt.SIGNED_INTEGERS


def real_or_complex(name):
    return lambda v: getattr(cmath if isinstance(v, complex) else math, name)(v)


def real_dtype(dtype):
    return dtype.real_dtype


def edge(*values, only=dt.FLOATS):
    """A case at a kink or a singular point."""
    return case(*map(given, values), only=only, smooth=False)


def expm1(v):
    return cmath.exp(v) - 1 if isinstance(v, complex) else math.expm1(v)


def log1p(v):
    return cmath.log(1 + v) if isinstance(v, complex) else math.log1p(v)


NOT_TAKEN = edge([0, INF, NAN], 0)
ARITHMETIC = [
    binary("AddV2", tw.add, operator.add),
    binary("Sub", tw.subtract, operator.sub),
    binary("Mul", tw.multiply, operator.mul),
    binary("RealDiv", tw.realdiv, operator.truediv, right=(0.5, 2)),
    binary(
        "RealDiv",
        tw.divide,
        operator.truediv,
        right=(1, 5),
        dtypes=dt.INTEGERS,
        result=lambda dtype: tw.float32 if dtype.size <= 2 else tw.float64,
        runs={"Cast": 2, "RealDiv": 1},
        label="integers",
    ),
    binary(
        "DivNoNan",
        tw.math.divide_no_nan,
        lambda a, b: a / b if b else 0,
        edge([2, 0, INF], 0),
        right=(0.5, 2),
    ),
    unary("Neg", tw.negative, operator.neg),
    Row(
        "AddN",
        lambda *terms: tw.add_n(terms),
        each(lambda *terms: sum(terms)),
        [case(x(2, 3), x(2, 3), x(2, 3)), case(x(3)), case(x(), x()), case(x(0), x(0))],
        [bad(x(2, 3), x(3), says="(2, 3) and (3,)"), bad(says="at least one")],
    ),
    unary("Exp", tw.exp, real_or_complex("exp"), edge([-INF, 100, NAN])),
    unary("Expm1", tw.math.expm1, expm1),
    unary("Log", tw.math.log, real_or_complex("log"), **POSITIVE),
    unary("Log1p", tw.math.log1p, log1p, low=-0.5),
    unary("Sqrt", tw.sqrt, real_or_complex("sqrt"), **POSITIVE),
    unary("Rsqrt", tw.math.rsqrt, lambda v: v**-0.5, **POSITIVE),
    unary("Reciprocal", tw.math.reciprocal, lambda v: v**-1, **POSITIVE),
    binary("SqrtGrad", raw("SqrtGrad"), lambda y, g: g and g / (2 * y), NOT_TAKEN, left=(0.5, 2)),
    binary("RsqrtGrad", raw("RsqrtGrad"), lambda y, g: g and -g * y**3 / 2, NOT_TAKEN, left=(0.5, 2)),
    binary("ReciprocalGrad", raw("ReciprocalGrad"), lambda y, g: g and -g * y**2, NOT_TAKEN, left=(0.5, 2)),
    unary("Square", tw.square, lambda v: v * v),
    binary("SquaredDifference", tw.math.squared_difference, lambda a, b: (a - b) ** 2),
    binary(
        "Pow",
        tw.pow,
        operator.pow,
        edge([0, 0, -2, -2], [0, 2, 3, 0], only=SIGNED),
        case(x(3, low=0.5), x(3, high=-1), only=dt.INEXACT),
        left=(0.5, 3),
        right=(0, 3),
        refuses=[bad(given(2), given([1, -3]), only=dt.INDICES, says="negative power -3")],
    ),
]

TRIGONOMETRY = [
    *(unary(n.title(), getattr(tw, n), real_or_complex(n)) for n in ("sin", "cos", "sinh", "cosh")),
    *(
        unary(n.title(), getattr(tw, n), real_or_complex(n), low=-0.9, high=0.9)
        for n in ("tan", "asin", "acos")
    ),
    unary("Atan", tw.atan, math.atan),
    binary("Atan2", lambda a, b: tw.atan2(x=b, y=a), math.atan2, edge([0, 1, -1], [-1, 0, 0])),
]

DIVISION = {
    "left": (-9, 9),
    "right": (1, 4),
    "refuses": [bad(given(1), given([1, 0]), only=dt.INTEGERS, says="integer division by zero")],
}
MIXED_SIGNS = case(given([7, -7, 7, -7]), given([2, 2, -2, -2]), only=SIGNED)
ROUNDING = [
    unary("Floor", tw.floor, math.floor, HALVES),
    unary("Ceil", tw.math.ceil, math.ceil, HALVES),
    unary("Round", tw.round, round, HALVES),
    binary(
        "FloorDiv",
        tw.math.floordiv,
        lambda a, b: math.floor(a / b),
        MIXED_SIGNS,
        edge(1, 0.1, only={tw.float64}),
        **DIVISION,
    ),
    binary("FloorMod", tw.math.floormod, operator.mod, MIXED_SIGNS, **DIVISION),
]


def cast_row(source, target):
    def formula(v):
        return (
            bool(v)
            if target.is_bool
            else v
            if target.is_complex
            else int(v.real)
            if target.is_integer
            else v.real
        )

    return unary(
        "Cast",
        lambda v: tw.cast(v, target),
        formula,
        low=0 if target.is_unsigned else -9,
        high=9,
        dtypes=source - {target},
        result=target,
        derivatives=target in (tw.float64, tw.complex128),
        label=target.name,
    )


COMPONENTS = [
    unary("Sign", tw.sign, lambda v: (v > 0) - (v < 0), edge([0])),
    unary("Abs", tw.abs, abs, SPECIAL),
    unary("ComplexAbs", tw.abs, abs, result=real_dtype),
    unary("Real", tw.math.real, lambda v: v.real, result=real_dtype),
    unary("Imag", tw.math.imag, lambda v: v.imag, result=real_dtype),
    unary("Conj", tw.math.conj, lambda v: v.conjugate()),
    binary(
        "Complex", tw.complex, complex, edge(1, INF), result=lambda t: tw.as_dtype(f"complex{16 * t.size}")
    ),
    *(
        cast_row(dt.ALL, t)
        for t in (tw.bool, tw.uint8, tw.int32, tw.float16, tw.float32, tw.float64, tw.complex128)
    ),
]

TIES = case(given([1, 2, NAN, INF]), given([1, 1, NAN, INF]), only=dt.FLOATS)
COMPARISONS = [
    binary("Equal", tw.equal, operator.eq, TIES, result=tw.bool),
    binary("NotEqual", tw.not_equal, operator.ne, TIES, result=tw.bool),
    binary("Less", tw.less, operator.lt, TIES, result=tw.bool),
    binary("LessEqual", tw.less_equal, operator.le, TIES, result=tw.bool),
    binary("Greater", tw.greater, operator.gt, TIES, result=tw.bool),
    binary("GreaterEqual", tw.greater_equal, operator.ge, TIES, result=tw.bool),
    unary("IsFinite", tw.math.is_finite, cmath.isfinite, SPECIAL, result=tw.bool),
    unary("IsNan", tw.math.is_nan, cmath.isnan, SPECIAL, result=tw.bool),
    unary("IsInf", tw.math.is_inf, cmath.isinf, SPECIAL, result=tw.bool),
    binary("LogicalAnd", tw.logical_and, operator.and_),
    binary("LogicalOr", tw.logical_or, operator.or_),
    binary("LogicalXor", tw.math.logical_xor, operator.xor),
    unary("LogicalNot", tw.logical_not, operator.not_),
]


def spreading_nan(choose):
    return lambda *values: NAN if any(map(math.isnan, values)) else choose(*values)


def mask(*shape):
    return x(*shape, dtype=tw.bool)


def coordinates(array):
    found = [at for at in np.ndindex(array.shape) if array[at]]
    return np.array(found, int).reshape(len(found), array.ndim)


SELECTION = [
    binary("Maximum", tw.maximum, spreading_nan(max), edge([1, NAN, 1], [NAN, 1, 1])),
    binary("Minimum", tw.minimum, spreading_nan(min), edge([1, NAN, 1], [NAN, 1, 1])),
    Row(
        "MaximumGrad",
        raw("MaximumGrad"),
        each(lambda g, a, b: g if a > b else g / 2 if a == b else 0),
        [case(x(2, 3), x(2, 3), x(3)), case(x(), x(), x()), case(x(0), x(0), x(1)), edge(INF, [0, 1, 2], 1)],
        [bad(x(2), x(3), x(3), says="(2,) and (3,)")],
    ),
    Row(
        "SelectV2",
        tw.where,
        each(lambda condition, a, b: a if condition else b),
        [
            case(mask(3, 4), x(3, 4), x(3, 4)),
            case(mask(4, 1), x(3), x()),
            case(mask(), x(), x()),
            case(mask(0), x(2, 0), x(1)),
        ],
        [bad(mask(2), x(3), x(3), says="(3,) and (2,)"), bad(mask(2), x(2), says="but got 2")],
    ),
    Row(
        "Where",
        tw.where,
        coordinates,
        [case(given([[0, 1, 1], [1, 0, 0]])), case(given(1)), case(given(0)), case(x(0, 2))],
        result=tw.int64,
        sized_by_values=True,
    ),
    Row(
        "ClipByValue",
        tw.clip_by_value,
        each(spreading_nan(lambda v, low, high: max(min(v, high), low))),
        [
            case(x(3, 4, high=4), x(4, low=0, high=1), x(low=2, high=3)),
            case(x(8), x(8), x(8)),
            case(x(), x(), x()),
            case(x(0, 2), x(2), x()),
            edge([NAN, INF, -INF], 0, 1),
        ],
        [bad(x(3), x(2, 3), x(), says="bounds of shapes (2, 3) and () do not fit shape (3,)")],
    ),
]

ROWS = [*ARITHMETIC, *TRIGONOMETRY, *ROUNDING, *COMPONENTS, *COMPARISONS, *SELECTION]
