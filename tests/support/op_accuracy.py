"""The op suite's accuracy column: for each row, the inputs on which float32 is hardest to get right.

An entry is a list of cases, in which SHIFTED stands for the row's own first case moved to a large offset and to both
ends of float32's range. A row that has nothing to round gives the reason instead.
"""

import dataclasses

import numpy as np

import tapewatch.runtime as tw

from .op_rows import Input, case, given, variable, x

LONG = 60_000
"""A float32 running sum of this many like terms is off by several parts in 10,000."""


def steady(*shape):
    """Equal values, whose rounding errors all lean one way."""
    return x(*shape, low=0.1, high=0.1)


def offset(*shape):
    return x(*shape, low=1e4, high=1e4 + 1)


def huge(*shape):
    return x(*shape, low=-1e38, high=3e38)


def large(*shape):
    """Their sums fit float32, and their squares do not."""
    return x(*shape, low=1e30, high=3e30)


def tiny(*shape):
    return x(*shape, low=1e-35, high=3e-35)


def few_indices(*shape):
    return x(*shape, low=0, high=1, dtype=tw.int32)


def shifted(original, move):
    """The case with `move` applied to the values of each input that takes the dtype under test."""

    def moved(spec):
        make = spec.make if spec.dtype else lambda *args: move(np.asarray(spec.make(*args)))
        return dataclasses.replace(spec, make=make)

    return dataclasses.replace(original, inputs=tuple(map(moved, original.inputs)))


WITH_HEADROOM = [
    lambda v: v + 1e4,
    lambda v: v * 1e21,
    lambda v: v * 1e36,
    lambda v: v * 1e-21,
    lambda v: v * 1e-36,
]
"""For ops that add or subtract a few values on the way, which may overflow at the very end of the range."""
SHIFTED = [*WITH_HEADROOM, lambda v: v / max(np.abs(v).max(initial=0), 1e-9) * 3e38]
RESCALED = [lambda v: v * 1e15, lambda v: v * 1e-15]
"""For matrices, which an offset would make nearly singular. Their derivatives scale with a square."""
LONG_AXES = [((LONG,), 0), ((LONG, 3), 0), ((2, LONG, 2), 1), ((2, LONG), -1)]
LONG_AXIS_PAIRS = [((300, 2, 200, 2), (0, 2)), ((40, 50, 30, 3), (0, 1, 2))]
BROADCASTS = [((LONG, 3), (3,)), ((2, 1, 2), (2, LONG, 2)), ((2, LONG), (2, 1)), ((), (LONG,))]
BROADCASTING = [case(steady(*a), x(*b, low=0.2, high=0.2001)) for a, b in BROADCASTS]


def along(values=steady, axes=LONG_AXES, key="axis", **keywords):
    return [case(values(*shape), **{key: axis}, **keywords) for shape, axis in axes]


def reduction(
    values=steady, ends=(offset, huge, large, tiny), axes=LONG_AXES + LONG_AXIS_PAIRS, key="axis", **keywords
):
    short = [case(end(5, 40), **{key: 1}, **keywords) for end in ends]
    return [*along(values, axes, key, **keywords), *short]


def two_levels(*shape):
    """Like `steady`, for ops that subtract the mean."""
    return Input(lambda random, dtype: 0.1 + 0.3 * random.integers(0, 2, shape))


def near_one(*shape):
    return x(*shape, low=1 - 1e-5, high=1 + 1e-5)


def product(*pairs, **keywords):
    (a, b), *_ = pairs
    long = [case(steady(*a), steady(*b), **keywords) for a, b in pairs]
    return [*long, case(offset(*a), offset(*b), **keywords), case(large(*a), tiny(*b), **keywords)]


def step(slots):
    """An optimizer's step by gradients whose squares vanish, from a state that is like them."""
    schedule = variable(given(2, tw.int64)), variable(given(0.1, tw.float64))
    return [case(*schedule, end(9), *[variable(end(9))] * (1 + slots)) for end in (offset, tiny)]


def normalization(vectors, long=((2, LONG), (LONG, 5)), ends=(offset, large, tiny)):
    inputs = [(spread(*shape), shape[-1]) for shape in long] + [(end(9, 40), 40) for end in ends]
    return [case(values, *[x(channels, low=1)] * vectors) for values, channels in inputs]


def normalization_grad(long=((2, LONG), (LONG, 5))):
    inputs = [(two_levels(*shape), spread(*shape), shape[-1]) for shape in long]
    return [
        case(g, values, x(channels, low=1))
        for g, values, channels in [*inputs, (x(9, 40), offset(9, 40), 40)]
    ]


def spread(*shape):
    """Like `two_levels`, but no row is constant, and the last axis has a trend that its sums do not cancel."""
    return Input(lambda random, dtype: 0.3 * random.integers(0, 2, shape) + np.linspace(0, 1, shape[-1]))


def attention(queries, keys, *gradient):
    """Keys and values rise together, so that the sums in a derivative do not cancel."""
    rising = given(np.linspace(-1, 1, keys).reshape(1, -1, 1, 1) * [1, 0.5])
    return case(*gradient, two_levels(1, queries, 1, 2), rising, rising, given(True, tw.bool))


def named(names, entry):
    return dict.fromkeys(names.split(), entry)


MATRICES = [
    ((3, LONG), (LONG, 2)),
    ((1, 30 * LONG), (30 * LONG, 1)),
    ((40, 10_000), (10_000, 30)),
    ((LONG, 2), (2, 3)),
]
VALID, SAME = {"strides": 1, "padding": "VALID"}, {"strides": 1, "padding": "SAME"}
RAW_VALID = {"strides": (1,), "padding": "VALID"}
WIDE_WINDOW = {"ksize": (1, 3000), **RAW_VALID}
ONE_PEAK = given(np.eye(1, 5999, 2999).reshape(1, 1, -1, 1))
SLICES = ("StridedSlice", 0, ("#",), (1,)), ("GatherV2", 1, 0, 0)

ACCURACY = {
    **named("LogicalAnd LogicalOr LogicalXor LogicalNot Any All", "It takes bools."),
    **named("RealDiv-integers OneHot-fed OneHot-eye RandomUniformInt Range", "It takes whole numbers."),
    "CollectiveBarrier": "It has no values.",
    **named("PrintV2 Assert", "It gives no values."),
    **named("Cast-uint8 Cast-int32", "A float outside the integer's range has no defined result."),
    **named(
        "RandomUniform RandomStandardNormal TruncatedNormal RandomShuffle Multinomial",
        "It draws other values in each dtype.",
    ),
    **named("Range-fed FloorDiv", "As in TensorFlow, it counts whole steps in the dtype's own arithmetic."),
    **named(
        """
        Neg Exp Expm1 Log Log1p Sqrt Rsqrt Reciprocal SqrtGrad RsqrtGrad ReciprocalGrad Square Sin Cos Sinh Cosh Tan
        Asin Acos Atan Floor Ceil Round Sign Abs ComplexAbs Real Imag Conj IsFinite IsNan IsInf Where Cast-bool
        Cast-float16 Cast-float32 Cast-float64 Cast-complex128 Equal NotEqual Less LessEqual Greater GreaterEqual
        FloorMod MaximumGrad Relu ReluGrad LeakyRelu LeakyReluGrad Elu Tanh Sigmoid TanhGrad SigmoidGrad Softplus
        GeluLogit Erf Erfc SigmoidCrossEntropyWithLogits CheckNumerics EnsureShape
        CollectiveReduce CollectiveReduceV2 CollectiveBcast CollectiveWeightedMean
        StridedSlice StridedSlice-fed StridedSliceGrad AdvancedIndex-masks OneHot ConcatV2 Split SplitV SplitV-fed
        Pack Unpack Unpack-counted Tile-fed Pad Pad-fed PadGrad MirrorPad MirrorPadGrad MatrixBandPart Identity
        StopGradient IdentityN Shape Size Rank Reshape Reshape-fed Transpose ExpandDims Squeeze Fill-like
        ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp CustomGradient
        """,
        SHIFTED,
    ),
    **named("AddV2 Sub Mul RealDiv DivNoNan Pow Atan2 Complex Maximum Minimum", SHIFTED + BROADCASTING),
    "SquaredDifference": WITH_HEADROOM + BROADCASTING,
    "SelectV2": [*SHIFTED, case(x(LONG, 1, dtype=tw.bool), steady(3), steady())],
    "ClipByValue": [*SHIFTED, case(x(LONG, 2), given([-0.5, 0]), given(0.5))],
    "AddN": [*SHIFTED, case(*[steady(2)] * 2000)],
    # Reductions
    **named("Sum Mean L2Normalize", reduction()),
    "EuclideanNorm": reduction(axes=LONG_AXES + LONG_AXIS_PAIRS[:1]),
    **named("Max Min", reduction()),
    **named("ArgMax ArgMin", [*SHIFTED, *along()]),
    **named("StandardDeviation Standardize", reduction(two_levels)),
    "Variance": [*reduction(two_levels, (offset, large, tiny)), case(given([1e20] + [0] * 99))],
    "Max-logsumexp": reduction(),
    "Sum-norm": [*along(ord=1), *reduction(ends=(offset, large, tiny), axes=LONG_AXES, ord=3)],
    "L2Normalize-clip_by_norm": [*reduction(key="axes", clip_norm=1), case(tiny(9), clip_norm=1e-35)],
    "GlobalNorm": [case(steady(10 * LONG), steady(2)), *(case(v(9), v(2, 3)) for v in (offset, large, tiny))],
    "GlobalNorm-clip": [
        *(case(v(99), v(2, 3), clip_norm=1e-3) for v in (offset, huge, large, tiny)),
        case(steady(LONG), clip_norm=1),
        case(tiny(9), clip_norm=1e-35),
    ],
    "WideDiv": [*SHIFTED, case(huge(9), given(1e50, tw.float64)), case(steady(LONG), given(3, tw.float64))],
    "Prod": [*along(near_one), case(given([1e30, 1e30, 1e-25, 1e-28])), case(offset(5))],
    "ProdGrad": [*along(near_one, LONG_AXES[:1]), case(offset(5))],
    "Cumsum": [
        *along(),
        *along(reverse=True, exclusive=True),
        case(offset(99)),
        case(large(99)),
        case(tiny(99)),
    ],
    **named("SumGrad MeanGrad", [*SHIFTED, case(steady(3), shape=(LONG, 3), axis=0)]),
    # Broadcasts and their gradients
    "BroadcastTo": [*SHIFTED, case(steady(2, 1, 2), shape=(2, LONG, 2))],
    "SumToShape": [*SHIFTED, case(steady(LONG, 3), shape=(3,)), case(steady(2, LONG, 2), shape=(2, 1, 2))],
    "Fill": [*SHIFTED, case(steady(), dims=(LONG, 2))],
    "PadV2": [*SHIFTED, case(steady(2, 2), steady(), paddings=[[LONG, 0], [0, 0]])],
    "Tile": [*SHIFTED, case(steady(1, 3), multiples=(LONG, 1))],
    "TileGrad": [*SHIFTED, case(steady(LONG, 3), shape=(1, 3), multiples=(LONG, 1))],
    "BiasAdd": [
        *SHIFTED,
        case(steady(LONG, 3), steady(3)),
        case(steady(LONG, 3, 1), steady(3), data_format="NCHW"),
    ],
    "BiasAddGrad": [*SHIFTED, case(steady(LONG, 3)), case(steady(LONG, 3, 2), data_format="NCHW")],
    # Repeated indices
    "GatherV2": [
        *SHIFTED,
        case(steady(2, 3), few_indices(LONG)),
        case(steady(2, 2), few_indices(2, LONG), axis=1, batch_dims=1),
    ],
    "GatherGrad": [*SHIFTED, case(steady(2, LONG), few_indices(LONG), shape=(2, 2), axis=1)],
    "AdvancedIndex": [*SHIFTED, case(steady(2, 2), few_indices(LONG), by=lambda v, i: v[i, 1 - i])],
    "AdvancedIndexGrad": [
        *SHIFTED,
        case(steady(2, LONG), few_indices(LONG), shape=(2, 2), pattern=("::", "@"), bounds=()),
    ],
    "AddSlices": [
        *WITH_HEADROOM,
        case(
            *[steady()] * 2000,
            steady(LONG),
            few_indices(LONG),
            shape=(2,),
            slices=SLICES[:1] * 2000 + SLICES[1:],
        ),
    ],
    # Products
    "MatMul": [*product(*MATRICES), *product(((LONG, 3), (LONG, 2)), transpose_a=True)],
    "BatchMatMulV2": product(
        ((2, 2, LONG), (2, LONG, 2)), ((LONG, 1, 2), (1, 2, 2)), ((300, 200, 2), (2, 3))
    ),
    "_FusedMatMul": [case(steady(*a), steady(*b), steady(b[1])) for a, b in MATRICES[:2]],
    "Einsum": [
        *product(*MATRICES[:2], equation="ij,jk->ik"),
        *product(((LONG, 2), (2,)), equation="ij,j->j"),
        *product(((LONG, 2), (LONG, 2)), equation="ij,ij->j"),
        case(steady(LONG, 2), equation="ij->j"),
        case(steady(LONG, 2, 2), equation="ijj->"),
    ],
    "EinsumGrad": product(((LONG, 2), (LONG, 3)), equation="ij,jk->ik", index=1, shape=(3, 2)),
    # Fused ops
    **named("Gelu Silu Dropout", SHIFTED),
    **named("GeluGrad SiluGrad", [case(x(9), end(9)) for end in (x, offset, large, tiny)]),
    "_FusedElementwise": SHIFTED,
    "LayerNorm": normalization(2),
    "RMSNorm": normalization(1, ends=(offset, tiny)),
    **named("BatchNorm BatchNorm-statistics", normalization(2, [(LONG, 3), (300, 200, 2)])),
    "LayerNormGrad": normalization_grad(),
    "RMSNormGrad": normalization_grad(),
    "BatchNormGrad": normalization_grad([(LONG, 3)]),
    "Attention": [attention(*lengths) for lengths in ((2, LONG), (LONG, 2))],
    "AttentionGrad": [attention(*lengths, steady(1, lengths[0], 1, 2)) for lengths in ((2, LONG), (LONG, 2))],
    # Softmax and losses
    **named("Softmax LogSoftmax", [*along(two_levels), *SHIFTED]),
    "SoftmaxCrossEntropyWithLogits": [
        *(case(two_levels(*shape), two_levels(*shape), axis=axis) for shape, axis in LONG_AXES),
        *(case(given([[0.25, 0, 0.75]]), end(1, 3)) for end in (offset, large, tiny)),
    ],
    "SparseSoftmaxCrossEntropyWithLogits": [*SHIFTED, case(few_indices(2), two_levels(2, LONG))],
    "SparseSoftmaxCrossEntropyWithLogitsGrad": [
        case(logits, few_indices(2), steady(2))
        for logits in (two_levels(2, LONG), offset(2, 5), huge(2, 5), tiny(2, 5))
    ],
    # Windows. Sixteen filters take another kernel than three do.
    "Conv2D": [
        *product(((2, 150, 150, 1), (3, 3, 1, 16)), ((LONG, 1, 1, 2), (1, 1, 2, 16)), **SAME),
        *product(((2, 150, 150, 1), (3, 3, 1, 3)), ((1, 1, 1, LONG), (1, 1, LONG, 16)), **VALID),
    ],
    "Conv2DBackpropInput": [
        *product(((1, 1, 2, LONG), (1, 1, 1, LONG)), input_sizes=(1, 1, 1, 2), **RAW_VALID),
        case(steady(1, 3000, 1, 1), steady(1, 1, 3000, 1), input_sizes=(1, 1, 5999, 1), **RAW_VALID),
    ],
    "Conv2DBackpropFilter": [
        *product(((1, 500, 500, 1), (1, 500, 500, 1)), filter_sizes=(1, 1, 1, 1), **RAW_VALID),
        *product(((1, 300, 300, 1), (1, 300, 300, 16)), filter_sizes=(1, 1, 1, 16), **RAW_VALID)[:1],
    ],
    "MaxPool": [*SHIFTED, case(ONE_PEAK, **WIDE_WINDOW)],
    "MaxPoolGrad": [*WITH_HEADROOM, case(ONE_PEAK, steady(1, 1, 3000, 1), **WIDE_WINDOW)],
    "MaxPoolGradGrad": [*SHIFTED, case(ONE_PEAK, steady(1, 1, 5999, 1), **WIDE_WINDOW)],
    "AvgPool": [*SHIFTED, case(steady(1, 250, 250, 9), ksize=250, **VALID)],
    "AvgPoolGrad": [*SHIFTED, case(steady(1, 1, 3000, 1), shape=(1, 1, 5999, 1), **WIDE_WINDOW)],
    # Coordinates, sorting and matrices
    **named("ArgSort ArgSort-top Unique TensorScatterUpdate TensorScatterMax TensorScatterMin", SHIFTED),
    "GatherNd": [*WITH_HEADROOM, case(steady(2, 2, 3), few_indices(LONG, 2))],
    "ScatterNd": [*WITH_HEADROOM, case(few_indices(LONG, 1), steady(LONG, 3), shape=(2, 3))],
    **named("MatrixSolve MatrixInverse Cholesky Qr SelfAdjointEigV2 Svd Svd-values", RESCALED),
    **named("MatrixDeterminant LogMatrixDeterminant", [lambda v: v * 1e9, lambda v: v * 1e-9]),
    **named(
        "LSTMSequence LSTMSequenceGrad GRUSequence GRUSequenceGrad",
        "It takes only float32. The recurrent layers' tests compare a long sequence with float64.",
    ),
    # Optimizers
    **named("ResourceApplyRMSProp", step(1)),
    "ResourceApplyRMSProp-centered": step(3)[1:],
    "ResourceApplyGradientDescent": SHIFTED,
    **named("ResourceApplyKerasMomentum ResourceApplyKerasMomentum-nesterov", SHIFTED),
    "ResourceApplyAdam": step(2),
}


def hard_cases(row):
    return [shifted(row.cases[0], each) if callable(each) else each for each in ACCURACY[row.name]]
