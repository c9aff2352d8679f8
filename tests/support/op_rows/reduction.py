"""Reductions, running sums and norms."""

import math
import statistics

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, build, case, given, raw, transposed, x

INF, NAN = math.inf, math.nan

FILLED = [
    case(x(2, 3), axis=-1),
    case(x(2, 3, 2), axis=[2, 0], keepdims=True),
    case(x(2, 2)),
    case(x(3), axis=[]),
    case(x()),
    case(x(0, 3), axis=1),
]
OF_NOTHING = case(x(0, 3), axis=0, smooth=False)
BAD_AXES = [
    bad(x(2, 3), axis=2, says="axis 2 is out of range for shape (2, 3)"),
    bad(x(2, 3), axis=[1, -1], says="(1, -1) names an axis of shape (2, 3) twice"),
    bad(x(), axis=0, says="axis 0 is out of range for shape ()"),
    bad(x(2), axis=0.0, says="got 0.0"),
]


def edge(values, **keywords):
    return case(given(values), only=dt.FLOATS, smooth=False, **keywords)


def reducing(combine):
    """An oracle that calls `combine` on the list of values behind each output."""

    def oracle(array, axis=None, keepdims=False, **rest):
        axes = range(array.ndim) if axis is None else [one % array.ndim for one in np.atleast_1d(axis)]
        kept = [at for at in range(array.ndim) if at not in axes]

        def element(at):
            inside = (i for i in np.ndindex(array.shape) if all(i[axis] == at[axis] for axis in kept))
            return combine([array[i].item() for i in inside], **rest)

        result = build([size if at in kept else 1 for at, size in enumerate(array.shape)], element)
        return result if keepdims else result.reshape([array.shape[at] for at in kept])

    return oracle


def mean(values):
    return sum(values) / len(values) if values else NAN


def extreme(choose, empty):
    return reducing(lambda values: NAN if any(map(math.isnan, values)) else choose(values, default=empty))


def variance(values):
    return statistics.pvariance([v.real for v in values]) + statistics.pvariance([v.imag for v in values])


def spread(reduce):
    return lambda g, shape, **attrs: transposed(lambda v: reducing(reduce)(v, **attrs), shape, g)


def product_of_others(array, *directions, axis=None):
    """Each direction stands in for a different factor, in every possible way."""
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis) % array.ndim

    def product(places, directions):
        if not directions:
            return math.prod(array[at] for at in places)
        return sum(directions[0][at] * product(places - {at}, directions[1:]) for at in places)

    def group(at):
        return {
            i for i in np.ndindex(array.shape) if all(k in axes or i[k] == at[k] for k in range(array.ndim))
        }

    return build(array.shape, lambda at: product(group(at) - {at}, directions))


def cumsum(array, axis=0, exclusive=False, reverse=False):
    def element(at):
        line = array[tuple(slice(None) if k == axis % array.ndim else i for k, i in enumerate(at))].tolist()
        return sum(line[at[axis] + exclusive :] if reverse else line[: at[axis] + 1 - exclusive])

    return build(array.shape, element)


SPREADS = [
    case(x(2), shape=(2, 3), axis=-1),
    case(x(1, 3, 1), shape=(2, 3, 2), axis=(2, 0), keepdims=True),
    case(x(), shape=(2, 2)),
    case(x(), shape=()),
    case(x(0), shape=(0, 3), axis=1),
]
BAD_SPREADS = [bad(x(3), shape=(2, 3), axis=1, says="(2,) and (3,)"), bad(x(), shape=(-1,), says="(-1,)")]
WITH_ZEROS = case(given([[0, 2, 3], [0, 0, 3], [0, 0, 0]]), axis=1)

LINEAR = [
    Row("Sum", tw.reduce_sum, reducing(sum), [*FILLED, OF_NOTHING], BAD_AXES),
    Row(
        "Mean",
        tw.reduce_mean,
        reducing(mean),
        [*FILLED, case(given([100, 100, 101])), case(x(0), only=dt.FLOATS, smooth=False)],
        BAD_AXES,
    ),
    Row("SumGrad", raw("SumGrad"), spread(sum), SPREADS, BAD_SPREADS),
    Row("MeanGrad", raw("MeanGrad"), spread(mean), SPREADS, BAD_SPREADS),
    Row(
        "Cumsum",
        tw.cumsum,
        cumsum,
        [
            case(x(3, 2)),
            case(x(2, 3), axis=-1, exclusive=True),
            case(x(3), reverse=True),
            case(x(2, 3, 2), axis=1, exclusive=True, reverse=True),
            case(x(1), exclusive=True),
            case(x(0, 2), exclusive=True),
        ],
        [BAD_AXES[0], BAD_AXES[2]],
    ),
]

PRODUCTS = [
    Row("Prod", tw.reduce_prod, reducing(math.prod), [*FILLED, OF_NOTHING, WITH_ZEROS], BAD_AXES),
    Row(
        "ProdGrad",
        raw("ProdGrad"),
        product_of_others,
        [
            case(x(2, 3), axis=1),
            case(x(5), x(5)),
            case(x(2, 2, 2), x(2, 2, 2), x(2, 2, 2), axis=(2, 0)),
            case(x(), x()),
            case(x(0, 2), axis=1),
            WITH_ZEROS,
        ],
        [bad(x(2), x(3), says="(2,) and (3,)"), BAD_AXES[0]],
    ),
]


def extreme_row(op, call, choose, empty):
    cases = [*FILLED, edge([1, NAN, 2]), edge([1, 1]), case(x(0), only=dt.FLOATS, smooth=False)]
    return Row(op, call, extreme(choose, empty), cases, BAD_AXES)


def position_row(op, call, choose):
    return Row(
        op,
        call,
        lambda array, axis=0, output_type=None: reducing(lambda v: v.index(choose(v)))(array, axis),
        [case(x(4, 3)), case(x(2, 3), axis=-1, output_type=tw.int32), case(given([1, 1])), case(x(2, 0))],
        [
            BAD_AXES[0],
            BAD_AXES[2],
            bad(x(0, 2), says="axis 0 of shape (0, 2) is empty"),
            bad(x(2), output_type=tw.float32, says="float32"),
        ],
        result=lambda dtype, axis=0, output_type=tw.int64: output_type,
    )


def logsumexp(values):
    peak = max(values, default=-INF)
    return peak if math.isinf(peak) else peak + math.log(math.fsum(math.exp(v - peak) for v in values))


EXTREMES = [
    extreme_row("Max", tw.reduce_max, max, -INF),
    extreme_row("Min", tw.reduce_min, min, INF),
    position_row("ArgMax", tw.argmax, max),
    position_row("ArgMin", tw.argmin, min),
    Row("Any", tw.reduce_any, reducing(any), [*FILLED, OF_NOTHING], BAD_AXES),
    Row("All", tw.reduce_all, reducing(all), [*FILLED, OF_NOTHING], BAD_AXES),
    Row(
        "Max",
        tw.reduce_logsumexp,
        reducing(logsumexp),
        [*FILLED, OF_NOTHING, edge([[1000, 1000], [-INF, -INF], [INF, 0], [-1000, -INF]], axis=1)],
        BAD_AXES,
        dtypes=dt.FLOATS,
        runs=dict.fromkeys(["StopGradient", "Max", "IsFinite", "SelectV2", "Sub", "Exp", "Log", "AddV2"], 1)
        | {"Sum": 2},
        label="logsumexp",
    ),
]


def length(*arrays):
    return math.hypot(*[v for array in arrays for v in array.ravel()])


def clip_by_norm(array, clip_norm, axes=None):
    return array * clip_norm / np.maximum(reducing(lambda v: math.hypot(*v))(array, axes, True), clip_norm)


def clip_by_global_norm(*arrays, clip_norm):
    return [*(a * min(1, clip_norm / length(*arrays)) for a in arrays), length(*arrays)]


def clipped_and_norm(*tensors, clip_norm):
    clipped, norm = tw.clip_by_global_norm(tensors, clip_norm)
    return [*clipped, norm]


def normalized(array, axis=None, min_norm=0.0):
    lengths = reducing(lambda values: math.hypot(*map(abs, values)))(array, axis, True)
    return np.where(array == 0, 0, array / np.maximum(lengths, min_norm))


def standardized(array, axis=None, epsilon=0.0):
    centered = array - reducing(mean)(array, axis, True)
    return np.where(centered == 0, 0, centered / np.sqrt(reducing(variance)(array, axis, True) + epsilon))


def real_dtype(dtype, **keywords):
    return dtype.real_dtype


RESCALED = [case(x(2, 3), axis=-1), case(x(2, 3, 2), axis=(2, 0)), case(x(2, 2)), case(x(0, 3), axis=1)]
NORMS = [
    Row("Variance", tw.math.reduce_variance, reducing(variance), FILLED, BAD_AXES, result=real_dtype),
    Row(
        "StandardDeviation",
        tw.math.reduce_std,
        reducing(lambda values: math.sqrt(variance(values))),
        [*FILLED[:3], edge([0.1, 0.1, 0.1]), edge(2)],
        BAD_AXES,
        result=real_dtype,
    ),
    Row(
        "Standardize",
        raw("Standardize"),
        standardized,
        [*RESCALED, case(x(3), epsilon=0.5), case(given([2, 2]), epsilon=0.5), edge([3, 3, 3]), edge(2)],
        BAD_AXES[:1],
    ),
    Row(
        "L2Normalize",
        raw("L2Normalize"),
        normalized,
        [*RESCALED, case(given([[3, 4], [0.3, 0.4], [0, 0]]), axis=1, min_norm=1.0), edge([0, 0]), edge(-2)],
        BAD_AXES[:1],
    ),
    Row(
        "EuclideanNorm",
        tw.norm,
        lambda array, ord=None, **rest: np.linalg.norm(
            array if "axis" in rest else array.ravel(), ord, **rest
        ),
        [
            case(x(2, 3)),
            case(x(2, 3), axis=0, keepdims=True),
            case(x(2, 3), ord="fro", axis=(0, 1)),
            case(x(0, 3), axis=1),
            edge([0, 0]),
            edge([1, INF]),
        ],
        BAD_AXES[:1],
    ),
    Row(
        "Sum",
        tw.norm,
        np.linalg.norm,
        [
            case(x(2, 3), ord=1, axis=0, keepdims=True),
            case(x(2, 3), ord=3.5, axis=-1),
            case(x(3), ord=0.5),
            case(x(2, 3, 2), ord=1, axis=(2, 1)),
            case(x(2, 3), ord=INF, axis=(0, 1), keepdims=True),
        ],
        dtypes=dt.INEXACT,
        runs={"Abs": 1, "Sum": 1},
        label="norm",
    ),
    Row(
        "L2Normalize",
        tw.clip_by_norm,
        clip_by_norm,
        [case(x(2, 3), clip_norm=1), case(x(4, 2), clip_norm=1.8, axes=1), case(given([0, 0]), clip_norm=1)],
        dtypes=dt.FLOATS,
        runs=dict.fromkeys(["EuclideanNorm", "L2Normalize", "Less", "Mul"], 1) | {"SelectV2": 2},
        label="clip_by_norm",
    ),
    Row(
        "GlobalNorm",
        lambda *tensors: tw.linalg.global_norm([None, *tensors]),
        length,
        [case(x(2, 3), x(), x(0)), case(x(2)), edge([3e30, 4e30]), edge([0, 0])],
    ),
    Row(
        "GlobalNorm",
        clipped_and_norm,
        clip_by_global_norm,
        [case(x(2, 3), x(), clip_norm=1), case(x(2), x(2), clip_norm=100)],
        runs=dict.fromkeys(["GlobalNorm", "RealDiv", "LessEqual", "SelectV2", "Sub", "AddV2"], 1)
        | {"WideDiv": 2},
        label="clip",
    ),
    Row(
        "WideDiv",
        raw("WideDiv"),
        np.divide,
        [case(x(2, 3), x(low=1, dtype=tw.float64)), case(x(), x(low=1, dtype=tw.float64))],
        [bad(x(2), x(2, dtype=tw.float64), says="the divisor must have rank 0")],
    ),
]

ROWS = [*LINEAR, *PRODUCTS, *EXTREMES, *NORMS]
