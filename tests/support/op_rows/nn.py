"""Biases, activations and cross-entropies."""

import cmath
import math

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, binary, build, case, each, given, ints, raw, unary, x

EXTREMES = case(given([0, 80, -80, math.inf, -math.inf, math.nan]), only=dt.FLOATS, smooth=False)


def library(v):
    return cmath if isinstance(v, complex) else math


def channel_axis(data_format):
    return 1 if data_format == "NCHW" else -1


def bias_add(value, bias, data_format="NHWC"):
    return build(value.shape, lambda at: value[at] + bias[at[channel_axis(data_format)]])


def bias_add_grad(g, data_format="NHWC"):
    return np.array([channel.sum() for channel in np.moveaxis(g, channel_axis(data_format), 0)])


def leaky(v, slope_of, alpha=0.2):
    return v if slope_of > 0 else alpha * v


def log_softmax(logits, axis=-1):
    return logits - np.logaddexp.reduce(logits, axis, keepdims=True)


def one_hot(labels, logits):
    return labels[..., None] == np.arange(logits.shape[-1])


def softmax_loss(labels, logits, axis=-1):
    return -np.sum(labels * log_softmax(logits, axis), axis)


def sigmoid_loss(label, logit):
    return label * np.logaddexp(0, -logit) + (1 - label) * np.logaddexp(0, logit)


BIASES = [
    Row(
        "BiasAdd",
        tw.nn.bias_add,
        bias_add,
        [
            case(x(3, 4), x(4)),
            case(x(2, 3, 2, 11), x(11)),
            case(x(2, 3, 4), x(3), data_format="NCHW"),
            case(x(0, 3), x(3)),
            case(x(3, 0), x(0)),
        ],
        [
            bad(x(3, 4), x(1), says="has 4 channels, but bias has shape (1,)"),
            bad(x(3, 4), x(1, 4), says="bias must have rank 1, got shape (1, 4)"),
            bad(x(4), x(4), says="rank 2 or more, got shape (4,)"),
            bad(x(3, 4), x(4), data_format="HWC", says="got 'HWC'"),
        ],
    ),
    Row(
        "BiasAddGrad",
        raw("BiasAddGrad"),
        bias_add_grad,
        [
            case(x(3, 4)),
            case(x(3, 3, 11)),
            case(x(2, 3, 4), data_format="NCHW"),
            case(x(0, 3)),
            case(x(3, 0)),
        ],
        [bad(x(4), says="rank 2 or more, got shape (4,)")],
    ),
]

ACTIVATIONS = [
    unary("Relu", tw.nn.relu, lambda v: 0 if v < 0 else v, EXTREMES),
    binary("ReluGrad", raw("ReluGrad"), lambda g, y: g if y > 0 else 0),
    unary("LeakyRelu", tw.nn.leaky_relu, lambda v, **k: leaky(v, v, **k), EXTREMES, case(x(5), alpha=3.0)),
    binary("LeakyReluGrad", raw("LeakyReluGrad"), leaky, case(x(5), x(5), alpha=3.0)),
    unary("Elu", tw.nn.elu, lambda v: math.expm1(v) if v < 0 else v, EXTREMES),
    unary("Tanh", tw.nn.tanh, lambda v: library(v).tanh(v), EXTREMES),
    unary("Sigmoid", tw.nn.sigmoid, lambda v: (1 + library(v).tanh(v / 2)) / 2, EXTREMES),
    binary("TanhGrad", raw("TanhGrad"), lambda y, g: g - g * y**2),
    binary("SigmoidGrad", raw("SigmoidGrad"), lambda y, g: g * y - g * y**2),
    unary("Softplus", tw.nn.softplus, lambda v: math.log(1 + math.exp(v)), EXTREMES),
    unary("GeluLogit", raw("GeluLogit"), lambda v: (8 / math.pi) ** 0.5 * (v + 0.044715 * v**3)),
    unary("Erf", raw("Erf"), math.erf, EXTREMES),
    unary("Erfc", raw("Erfc"), math.erfc, EXTREMES),
    *(
        Row(
            op,
            call,
            oracle,
            [
                case(x(3, 4)),
                case(x(2, 3, 4), axis=1),
                case(x(5), axis=0),
                case(x(0, 3)),
                case(x(3, 0)),
                case(given([[1000, 999, -math.inf], [0, math.nan, 1]]), smooth=False),
            ],
            [bad(x(3, 4), axis=2, says="axis 2 is out of range for shape (3, 4)"), bad(x(), says="shape ()")],
        )
        for op, call, oracle in [
            ("Softmax", tw.nn.softmax, lambda logits, axis=-1: np.exp(log_softmax(logits, axis))),
            ("LogSoftmax", tw.nn.log_softmax, log_softmax),
        ]
    ),
]

LABELS = ints([1, 0, 3])
LOSSES = [
    Row(
        "SparseSoftmaxCrossEntropyWithLogits",
        tw.nn.sparse_softmax_cross_entropy_with_logits,
        lambda labels, logits: softmax_loss(one_hot(labels, logits), logits),
        [
            case(LABELS, x(3, 4)),
            case(given([[0, 2], [2, 2]], tw.int64), x(2, 2, 3)),
            case(ints(1), x(2)),
            case(ints([]), x(0, 3)),
            case(ints([1, 0]), given([[1000, -1000], [0, math.nan]]), smooth=False),
        ],
        [
            bad(LABELS, x(3, 3), says="label 3 of example 2 is outside [0, 3)"),
            bad(ints([-1]), x(1, 3), says="label -1 of example 0"),
            bad(LABELS, x(2, 4), says="shape (2,), but labels have shape (3,)"),
            bad(ints(0), x(), says="rank 1 or more"),
        ],
    ),
    Row(
        "SparseSoftmaxCrossEntropyWithLogitsGrad",
        raw("SparseSoftmaxCrossEntropyWithLogitsGrad"),
        lambda logits, labels, g: (np.exp(log_softmax(logits)) - one_hot(labels, logits)) * g[..., None],
        [case(x(3, 4), LABELS, x(3)), case(x(2), ints(1), x()), case(x(0, 3), ints([]), x(0))],
        [bad(x(3, 4), LABELS, x(1), says="(3,) and (1,)"), bad(x(3, 2), LABELS, x(3), says="label 3")],
    ),
    Row(
        "SoftmaxCrossEntropyWithLogits",
        tw.nn.softmax_cross_entropy_with_logits,
        softmax_loss,
        [
            case(x(3, 4, low=0, high=1), x(3, 4)),
            case(x(2, 3, 4), x(2, 3, 4), axis=1),
            case(x(3), x(3)),
            case(x(0, 3), x(0, 3)),
            case(given([[0, 1], [0, 0]]), given([[1000, -1000], [0, math.nan]]), smooth=False),
        ],
        [
            bad(x(3, 1), x(3, 4), says="(3, 4) and (3, 1)"),
            bad(x(3), x(3), axis=1, says="axis 1 is out of range"),
        ],
    ),
    Row(
        "SigmoidCrossEntropyWithLogits",
        tw.nn.sigmoid_cross_entropy_with_logits,
        each(sigmoid_loss),
        [
            case(x(3, 4, low=0, high=1), x(3, 4)),
            case(x(), x()),
            case(x(0, 3), x(0, 3)),
            case(given([1, 0, 1, 1]), given([0, 1000, -1000, math.nan]), smooth=False),
        ],
        [bad(x(3), x(3, 1), says="(3, 1) and (3,)")],
    ),
]

ROWS = [*BIASES, *ACTIVATIONS, *LOSSES]
