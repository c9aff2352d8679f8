"""The fused ops of layers: normalizations, gated activations, dropout and attention."""

import math

import numpy as np

import tapewatch.runtime as tw

from . import Row, bad, build, case, each, given, ints, raw, unary, x

SEED = (123456789, -987654321)


def pulled_back(function, g, *arrays):
    """For the oracles of gradient ops: `g` times the Jacobian, by a complex step, which is exact to rounding."""

    def slope(index, at):
        moved = [array.astype(complex) for array in arrays]
        moved[index][at] += 1e-30j
        return np.sum(g * function(*moved).imag) / 1e-30

    return [build(a.shape, lambda at, index=index: slope(index, at)) for index, a in enumerate(arrays)]


def mean(values, axis):
    return values.sum(axis, keepdims=True) / np.ones(values.shape).sum(axis, keepdims=True)


def rms_norm(values, scale, epsilon=1e-3, axis=-1):
    return values / np.sqrt(mean(values**2, axis) + epsilon) * scale


def layer_norm(values, scale, offset, epsilon=1e-3, axis=-1):
    return rms_norm(values - mean(values, axis), scale, epsilon, axis) + offset


def batch_norm(values, scale, offset, epsilon=1e-3):
    return layer_norm(values, scale, offset, epsilon, tuple(range(values.ndim - 1)))


def batch_statistics(values, scale, offset):
    rows = values.reshape(-1, values.shape[-1])
    return [rows.mean(0), rows.var(0)]


def normalization(op, call, oracle, vectors, shapes, **fields):
    def inputs(shape):
        return x(*shape), *[x(shape[-1])] * vectors

    def gradient(g, values, scale, **attrs):
        return pulled_back(lambda *xs: oracle(*xs, **attrs), g, values, *[scale] * vectors)

    nan = case(given([[1, 2, math.nan], [3, 5, 4]]), *[x(3)] * vectors, smooth=False)
    return [
        Row(
            op,
            call,
            oracle,
            [*(case(*inputs(shape)) for shape in shapes), case(*inputs((3, 4)), epsilon=0.5), nan],
            [
                bad(x(3, 4), *[x(1)] * vectors, says="has 4 channels, but scale has shape (1,)"),
                bad(x(), *[x(1)] * vectors, says="or more, got shape ()"),
                bad(*inputs((3, 4)), epsilon=-1.0, says="epsilon must be at least 0"),
            ],
            **fields,
        ),
        Row(
            f"{op}Grad",
            raw(f"{op}Grad"),
            gradient,
            [case(x(*shape), x(*shape), x(shape[-1])) for shape in shapes],
            [bad(x(3, 1), x(3, 4), x(4), says="(3, 1) and (3, 4)")],
            **fields,
        ),
    ]


NORMALIZATIONS = [
    *normalization("LayerNorm", raw("LayerNorm"), layer_norm, 2, [(2, 2, 3), (5,), (0, 3)]),
    *normalization("RMSNorm", raw("RMSNorm"), rms_norm, 1, [(2, 2, 3), (5,), (0, 3)]),
    *normalization(
        "BatchNorm",
        lambda *inputs, **attrs: raw("BatchNorm")(*inputs, **attrs)[0],
        batch_norm,
        2,
        [(2, 3, 2), (5, 1)],
        needs="rank",
    ),
    Row(
        "BatchNorm",
        lambda *inputs: raw("BatchNorm")(*inputs)[1:],
        batch_statistics,
        [case(x(2, 3, 4), x(4), x(4))],
        derivatives=False,
        needs="rank",
        label="statistics",
    ),
]


def gelu(v, approximate=False):
    if approximate:
        return v / 2 * (1 + math.tanh((2 / math.pi) ** 0.5 * (v + 0.044715 * v**3)))
    return v / 2 * (1 + math.erf(v / 2**0.5))


def gelu_grad(g, v, approximate=False):
    if approximate:
        u, slope = (2 / math.pi) ** 0.5 * (v + 0.044715 * v**3), (2 / math.pi) ** 0.5 * (1 + 0.134145 * v**2)
        return g * (1 + math.tanh(u) + v * slope * (1 - math.tanh(u) ** 2)) / 2
    return g * ((1 + math.erf(v / 2**0.5)) / 2 + v * math.exp(-v * v / 2) / (2 * math.pi) ** 0.5)


def silu_grad(g, v):
    return g * (1 + math.exp(-v) + v * math.exp(-v)) / (1 + math.exp(-v)) ** 2


TAILS = given([0, 80, -80, 9, -9, math.nan])
PAIRS = [case(x(3, 4), x(3, 4)), case(x(), x()), case(x(0, 3), x(0, 3)), case(x(6), TAILS, smooth=False)]
UNLIKE = [bad(x(3), x(4), says="(3,) and (4,)")]
GATES = [
    unary(
        "Gelu",
        tw.nn.gelu,
        gelu,
        case(x(7), approximate=True),
        case(TAILS, smooth=False),
        case(TAILS, smooth=False, approximate=True),
    ),
    Row(
        "GeluGrad",
        raw("GeluGrad"),
        each(gelu_grad),
        [*PAIRS, case(x(7), x(7), approximate=True), case(x(6), TAILS, smooth=False, approximate=True)],
        UNLIKE,
    ),
    unary("Silu", tw.nn.silu, lambda v: v / (1 + math.exp(-v)), case(TAILS, smooth=False)),
    Row("SiluGrad", raw("SiluGrad"), each(silu_grad), PAIRS, UNLIKE),
]


def stays(position, seed, rate):
    """The hash of Dropout, in Python's integers."""

    def wrapped(number):
        return (number + 2**31) % 2**32 - 2**31

    bits = wrapped((position + int(seed[0])) * 0x9E3779B1)
    bits = wrapped(bits * ((bits >> 16) + 0x85EBCA6B) + int(seed[1]))
    return wrapped(bits * ((bits >> 16) + 0xC2B2AE35)) + 2**31 >= int(rate * 2**32)


def dropout(values, seed, rate):
    kept = np.reshape([stays(at, seed, rate) for at in range(values.size)], values.shape)
    return np.where(kept, values / (1 - rate), 0)


DROPOUT = Row(
    "Dropout",
    raw("Dropout"),
    dropout,
    [
        *(case(x(*shape), ints(SEED), rate=0.4) for shape in [(3, 7), (), (0, 3)]),
        case(given([math.nan, math.inf] * 4), ints([0, 1]), rate=0.5, smooth=False),
    ],
    [
        bad(x(3), ints([1]), rate=0.5, says="seed must have shape (2,)"),
        bad(x(3), ints(SEED), rate=1.0, says="below 1"),
    ],
)


def attention(query, key, value, mask, scale=1.0, causal=False, rate=0.0):
    scores = np.einsum("bqhd,bkhd->bhqk", query, key) * scale
    allowed = mask & np.tri(*scores.shape[2:], dtype=bool) if causal else mask
    weights = np.where(allowed, np.exp(scores), 0)
    totals = weights.sum(-1, keepdims=True)
    weights = weights / np.where(totals == 0, 1, totals)
    return np.einsum("bhqk,bkhd->bqhd", dropout(weights, SEED, rate), value)


def attention_grad(g, query, key, value, mask, **attrs):
    return pulled_back(lambda *xs: attention(*xs, mask, **attrs), g, query, key, value)


def attention_row(op, oracle, with_gradient):
    def inputs(batch, queries, keys, heads, mask=True):
        gradient = [x(batch, queries, heads, 1)] * with_gradient
        pair = x(batch, keys, heads, 2), x(batch, keys, heads, 1)
        return *gradient, x(batch, queries, heads, 2), *pair, given(mask, tw.bool)

    return Row(
        op,
        lambda *tensors, **attrs: raw(op)(*tensors, tw.constant(SEED), **attrs),
        oracle,
        [
            case(*inputs(2, 2, 3, 2), scale=0.7),
            case(*inputs(1, 3, 3, 1), causal=True, rate=0.3),
            case(*inputs(1, 3, 2, 1, [[1, 1], [0, 0], [0, 1]])),
            case(*inputs(1, 2, 0, 1)),
            case(*inputs(0, 2, 2, 1)),
        ],
        [
            bad(*inputs(1, 2, 3, 1, [1, 1]), says="a mask of shape (2,) cannot be broadcast"),
            bad(
                *inputs(1, 2, 3, 1)[:-2], x(1, 2, 1, 1), given(True, tw.bool), says="key and value the length"
            ),
            bad(*inputs(1, 2, 3, 1), rate=1.0, says="below 1"),
        ],
        needs="rank",
    )


SQUARE_PLUS = (("Mul", (0, 0)), ("AddV2", (2, 1)), ("Relu", (3,)))
CHAIN = Row(
    "_FusedElementwise",
    lambda *values, steps=SQUARE_PLUS: raw("_FusedElementwise")(*values, steps=steps),
    lambda a, b: np.maximum(a * a + b, 0),
    [case(x(3, 4), x(3, 4)), case(x(2, 1, 3), x(4, 1)), case(x(), x()), case(x(0, 3), x(1))],
    [
        bad(x(2, 3), x(4), says="shapes (2, 3) and (4,) cannot be broadcast"),
        bad(x(2), steps=(("Sum", (0,)),), says="Sum cannot be part of a chain"),
        bad(x(2), steps=(("Mul", (0, 1)),), says="Mul cannot take the values (0, 1)"),
        bad(x(2), x(2), steps=(("Exp", (0,)),), says="must be used"),
        bad(x(2), steps=(), says="from 1 to 16 steps"),
    ],
)

ROWS = [
    CHAIN,
    *NORMALIZATIONS,
    *GATES,
    DROPOUT,
    attention_row("Attention", attention, False),
    attention_row("AttentionGrad", attention_grad, True),
]
