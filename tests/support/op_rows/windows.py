"""Convolution and pooling. The oracles visit one window at a time."""

import math

import tapewatch.runtime as tw

from . import Row, bad, build, case, raw, transposed, x


def windows(size, taps, stride, padding):
    """For each output along an axis, the (tap, input) pairs that lie inside the image."""
    count = math.ceil((size if padding == "SAME" else size - taps + 1) / stride)
    before = max((count - 1) * stride + taps - size, 0) // 2 if padding == "SAME" else 0
    starts = [output * stride - before for output in range(count)]
    return [[(tap, start + tap) for tap in range(taps) if 0 <= start + tap < size] for start in starts]


def slid(images, taps, strides, padding, channels, element):
    """`element(image, channel, pixels)` for each output, where `pixels` holds (tap, place) pairs."""
    down, across = map(windows, images.shape[1:3], taps, strides, [padding] * 2)

    def output(at):
        pixels = [((i, j), (row, column)) for i, row in down[at[1]] for j, column in across[at[2]]]
        return element(at[0], at[3], pixels)

    return build((len(images), len(down), len(across), channels), output)


def conv(images, filters, strides, padding):
    def element(n, channel, pixels):
        return sum(images[n][place] @ filters[tap][:, channel] for tap, place in pixels)

    return slid(images, filters.shape[:2], strides, padding, filters.shape[3], element)


def avg_pool(images, ksize, strides, padding):
    def element(n, channel, pixels):
        return sum(images[n][place][channel] for _, place in pixels) / len(pixels)

    return slid(images, ksize, strides, padding, images.shape[3], element)


def at_winners(images, values, ksize, strides, padding):
    def element(n, channel, pixels):
        return values[n][max((place for _, place in pixels), key=lambda p: images[n][p][channel])][channel]

    return slid(images, ksize, strides, padding, images.shape[3], element)


SAME = {"strides": (2, 1), "padding": "SAME"}
VALID = {"strides": (1, 2), "padding": "VALID"}
IMAGES, FILTERS, EMPTY = (2, 4, 3, 2), (3, 2, 2, 3), (0, 4, 3, 2)
# Pairs of attributes and the height and width that a window of 3 by 2 then gives.
SLIDES = [(SAME, (2, 3)), (VALID, (2, 1))]
POOLS = [({"ksize": (3, 2), **attrs}, sizes) for attrs, sizes in SLIDES]
POOL = POOLS[0][0]


def pooling(op, call, oracle):
    cases = [case(x(*IMAGES), **attrs) for attrs, _ in POOLS]
    cases += [case(x(1, 3, 4, 9), ksize=(2, 2), strides=(2, 2), padding="SAME"), case(x(*EMPTY), **POOL)]
    refuses = [
        bad(x(4, 3, 2), **POOL, says="input must have rank 4, got shape (4, 3, 2)"),
        bad(x(*IMAGES), ksize=(2, 2, 2), **SAME, says="ksize must be 1, 2 or 4 whole numbers"),
        bad(
            x(*IMAGES),
            ksize=5,
            **VALID,
            says="a window of (5, 5) does not fit in an input of shape (2, 4, 3, 2)",
        ),
        bad(x(*IMAGES), **POOL, data_format="HWC", says="got 'HWC'"),
    ]
    return Row(op, call, oracle, cases, refuses)


CONVOLUTIONS = [
    Row(
        "Conv2D",
        tw.nn.conv2d,
        conv,
        [
            *(case(x(*IMAGES), x(*FILTERS), **attrs) for attrs, _ in SLIDES),
            case(x(1, 3, 3, 16, low=0, high=0.5), x(2, 2, 16, 16), strides=(1, 1), padding="SAME"),
            case(x(*EMPTY), x(*FILTERS), **SAME),
            case(x(2, 4, 3, 0), x(3, 2, 0, 3), **SAME),
        ],
        [
            bad(
                x(2, 4, 3, 3),
                x(*FILTERS),
                **SAME,
                says="has 3 channels, but filters of shape (3, 2, 2, 3) take 2",
            ),
            bad(x(4, 3, 2), x(*FILTERS), **SAME, says="input must have rank 4, got shape (4, 3, 2)"),
            bad(x(*IMAGES), x(3, 2, 2), **SAME, says="filters must have rank 4, got shape (3, 2, 2)"),
            bad(x(*IMAGES), x(0, 2, 2, 3), **SAME, says="1 or more, got shape (0, 2, 2, 3)"),
            bad(
                x(*IMAGES),
                x(*FILTERS),
                **VALID,
                dilations=2,
                says="(3, 2) with dilations (2, 2) does not fit",
            ),
            bad(x(*IMAGES), x(*FILTERS), strides=1, padding="same", says="got 'same'"),
            bad(
                x(*IMAGES), x(*FILTERS), strides=1, padding=[[0, 0], [-1, 0], [0, 0], [0, 0]], says="(-1, 0)"
            ),
        ],
    ),
    Row(
        "Conv2DBackpropInput",
        raw("Conv2DBackpropInput"),
        lambda w, g, input_sizes, **k: transposed(lambda images: conv(images, w, **k), input_sizes, g),
        [
            *(case(x(*FILTERS), x(2, *sizes, 3), input_sizes=IMAGES, **attrs) for attrs, sizes in SLIDES),
            case(x(*FILTERS), x(0, 2, 3, 3), input_sizes=EMPTY, **SAME),
        ],
        [
            bad(x(*FILTERS), x(2, 2, 2, 3), input_sizes=IMAGES, **SAME, says="(2, 2, 3, 3) and (2, 2, 2, 3)"),
            bad(x(*FILTERS), x(2, 2, 3, 3), input_sizes=(2, -4, 3, 2), **SAME, says="(2, -4, 3, 2)"),
        ],
    ),
    Row(
        "Conv2DBackpropFilter",
        raw("Conv2DBackpropFilter"),
        lambda images, g, filter_sizes, **k: transposed(lambda w: conv(images, w, **k), filter_sizes, g),
        [
            *(case(x(*IMAGES), x(2, *sizes, 3), filter_sizes=FILTERS, **attrs) for attrs, sizes in SLIDES),
            case(x(*EMPTY), x(0, 2, 3, 3), filter_sizes=FILTERS, **SAME),
        ],
        [bad(x(*IMAGES), x(1, 2, 3, 3), filter_sizes=FILTERS, **SAME, says="(2, 2, 3, 3) and (1, 2, 3, 3)")],
    ),
]

POOLINGS = [
    pooling("MaxPool", tw.nn.max_pool2d, lambda images, **k: at_winners(images, images, **k)),
    Row(
        "MaxPoolGrad",
        raw("MaxPoolGrad"),
        lambda images, g, **k: transposed(lambda t: at_winners(images, t, **k), images.shape, g),
        [
            *(case(x(*IMAGES), x(2, *sizes, 2), **attrs) for attrs, sizes in POOLS),
            case(x(*EMPTY), x(0, 2, 3, 2), **POOL),
        ],
        [bad(x(*IMAGES), x(2, 2, 3, 1), **POOL, says="(2, 2, 3, 2) and (2, 2, 3, 1)")],
    ),
    Row(
        "MaxPoolGradGrad",
        raw("MaxPoolGradGrad"),
        at_winners,
        [*(case(x(*IMAGES), x(*IMAGES), **attrs) for attrs, _ in POOLS), case(x(*EMPTY), x(*EMPTY), **POOL)],
        [bad(x(*IMAGES), x(*EMPTY), **POOL, says="(2, 4, 3, 2) and (0, 4, 3, 2)")],
    ),
    pooling("AvgPool", tw.nn.avg_pool2d, avg_pool),
    Row(
        "AvgPoolGrad",
        raw("AvgPoolGrad"),
        lambda g, shape, **k: transposed(lambda images: avg_pool(images, **k), shape, g),
        [
            *(case(x(2, *sizes, 2), shape=IMAGES, **attrs) for attrs, sizes in POOLS),
            case(x(0, 2, 3, 2), shape=EMPTY, **POOL),
        ],
        [bad(x(2, 2, 3, 1), shape=IMAGES, **POOL, says="(2, 2, 3, 2) and (2, 2, 3, 1)")],
    ),
]

ROWS = [*CONVOLUTIONS, *POOLINGS]
