"""Joining, splitting, tiling and padding."""

import itertools

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, build, case, ints, raw, transposed, x


def changed(sequence, axis, *items):
    """With `items` in place of the one at `axis`."""
    axis %= len(sequence)
    return (*sequence[:axis], *items, *sequence[axis + 1 :])


def concat(*values, axis):
    owners = [(value, index) for value in values for index in range(value.shape[axis])]

    def element(at):
        value, index = owners[at[axis]]
        return value[changed(at, axis, index)]

    return build(changed(values[0].shape, axis, len(owners)), element)


def split(value, num_or_size_splits, axis=0, num=None):
    sizes, whole = num_or_size_splits, value.shape[axis]
    if np.ndim(sizes) == 0:
        sizes = [whole // sizes] * sizes
    sizes = [whole - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return [
        build(
            changed(value.shape, axis, size),
            lambda at, start=start: value[changed(at, axis, at[axis] + start)],
        )
        for size, start in zip(sizes, itertools.accumulate([0, *sizes]), strict=False)
    ]


def stack(*values, axis=0):
    shape = list(values[0].shape)
    shape.insert(axis % (len(shape) + 1), len(values))
    return build(shape, lambda at: values[at[axis]][changed(at, axis)])


def unstack(value, axis=0, num=None):
    return [value.take(index, axis) for index in range(value.shape[axis])]


def tile(value, multiples):
    return build(
        np.multiply(value.shape, multiples), lambda at: value[tuple(np.mod(at, value.shape).astype(int))]
    )


def pad(value, paddings, mode="CONSTANT", constant_values=0):
    def mirrored(index, size):
        shift = mode == "SYMMETRIC"
        return -index - shift if index < 0 else 2 * size - 2 - index + shift if index >= size else index

    def element(at):
        inside = [index - before for index, (before, _) in zip(at, paddings, strict=True)]
        source = tuple(map(mirrored, inside, value.shape))
        return constant_values if mode == "CONSTANT" and source != tuple(inside) else value[source]

    return build([size + sum(pair) for size, pair in zip(value.shape, paddings, strict=True)], element)


def unpad(g, before, after, mode="CONSTANT"):
    paddings = list(zip(before, after, strict=True))
    shape = [size - sum(pair) for size, pair in zip(g.shape, paddings, strict=True)]
    return transposed(lambda value: pad(value, paddings, mode), shape, g)


JOINS = [
    Row(
        "ConcatV2",
        lambda *values, axis: tw.concat(values, axis),
        concat,
        [
            case(x(2, 1), x(2, 3), axis=-1),
            case(x(1, 2), x(0, 2), x(2, 2), axis=0),
            case(x(3), axis=0),
            case(x(0, 1), x(0, 2), axis=1),
        ],
        [
            bad(x(2, 3), x(3, 3), axis=1, says="only along axis 1, got (2, 3), (3, 3)"),
            bad(x(2, 3), x(3), axis=0, says="(2, 3), (3,)"),
            bad(x(2), x(2), axis=1, says="axis 1 is out of range for shape (2,)"),
            bad(x(2), x(2), axis=None, says="got None"),
            bad(x(), x(), axis=0, says="shape ()"),
            bad(axis=0, says="at least one"),
        ],
    ),
    Row(
        "Split",
        tw.split,
        split,
        [
            case(x(2, 6), num_or_size_splits=3, axis=-1),
            case(x(2), num_or_size_splits=1),
            case(x(0, 2), num_or_size_splits=2),
        ],
        [
            bad(x(2, 5), num_or_size_splits=2, axis=1, says="axis 1 of shape (2, 5) into 2 equal parts"),
            bad(x(2), num_or_size_splits=0, says="into 0"),
            bad(x(), num_or_size_splits=1, says="shape ()"),
        ],
    ),
    Row(
        "SplitV",
        tw.split,
        split,
        [case(x(2, 6), num_or_size_splits=[1, -1, 2], axis=1), case(x(3), num_or_size_splits=[0, 3])],
        [
            bad(x(5), num_or_size_splits=[2, 2], says="sizes (2, 2) do not add up to axis 0 of shape (5,)"),
            bad(x(5), num_or_size_splits=[6, -1], says="(6, -1) do not add up"),
            bad(x(5), num_or_size_splits=[-1, -1], says="(-1, -1)"),
        ],
    ),
    Row("SplitV", tw.split, split, [case(x(4, 2), ints([1, 3]), num=2)], sized_by_values=True, label="fed"),
    Row(
        "Pack",
        lambda *values, axis=0: tw.stack(values, axis),
        stack,
        [case(x(2, 3), x(2, 3), axis=-2), case(x(), x(), x()), case(x(2)), case(x(0), x(0), axis=1)],
        [
            bad(x(2), x(3), says="(2,) and (3,)"),
            bad(x(1), x(), says="(1,) and ()"),
            bad(x(2), axis=2, says="axis 2 is out of range for shape (2,)"),
            bad(says="at least one"),
        ],
    ),
    Row(
        "Unpack",
        tw.unstack,
        unstack,
        [case(x(2, 3), num=3, axis=-1), case(x(2), num=2), case(x(2, 0), num=2)],
        [
            bad(x(2, 3), num=3, says="axis 0 of shape (2, 3) into 3"),
            bad(x(2, 3), axis=2, says="axis 2 is out of range"),
            bad(x(), says="shape ()"),
        ],
    ),
    Row("Unpack", tw.unstack, unstack, [case(x(2, 3), axis=1)], needs="shape", label="counted"),
]

TILES = [
    Row(
        "Tile",
        tw.tile,
        tile,
        [
            case(x(2, 3), multiples=[3, 2]),
            case(x(), multiples=[]),
            case(x(2, 1), multiples=[0, 2]),
            case(x(0), multiples=[2]),
        ],
        [
            bad(x(2, 3), multiples=[2], says="rank 1, got shape (2, 3)"),
            bad(x(2), multiples=[-1], says="(-1,)"),
        ],
    ),
    Row("Tile", tw.tile, tile, [case(x(2, 3), ints([2, 1]))], sized_by_values=True, label="fed"),
    Row(
        "TileGrad",
        raw("TileGrad"),
        lambda g, shape, multiples: transposed(lambda value: tile(value, multiples), shape, g),
        [case(x(4, 3), shape=(2, 1), multiples=(2, 3)), case(x(0), shape=(2,), multiples=(0,))],
        [bad(x(5), shape=(2,), multiples=(2,), says="(4,) and (5,)")],
    ),
]

WIDTHS = [[1, 2], [2, 0]]
PADS = [
    Row(
        "Pad",
        tw.pad,
        pad,
        [case(x(2, 3), paddings=WIDTHS), case(x(), paddings=[]), case(x(0, 1), paddings=WIDTHS)],
        [
            bad(x(2), paddings=WIDTHS, says="rank 2, got shape (2,)"),
            bad(x(2), paddings=[[1, -1]], says="-1"),
            bad(x(2), paddings=[1, 1], says="a pair of counts for each axis"),
        ],
    ),
    Row("Pad", tw.pad, pad, [case(x(2, 3), ints(WIDTHS))], sized_by_values=True, label="fed"),
    Row(
        "PadV2",
        lambda value, fill, paddings: tw.pad(value, paddings, constant_values=fill),
        lambda value, fill, paddings: pad(value, paddings, constant_values=fill),
        [
            case(x(2, 3), x(), paddings=WIDTHS),
            case(x(), x(), paddings=[]),
            case(x(0), x(), paddings=[[1, 1]]),
        ],
        [bad(x(2), x(1), paddings=[[1, 1]], says="constant_values must have rank 0, got shape (1,)")],
    ),
    Row(
        "PadGrad",
        raw("PadGrad"),
        unpad,
        [case(x(4, 3), before=(1, 2), after=(1, 0)), case(x(2), before=(1,), after=(1,))],
        [bad(x(2), before=(2,), after=(1,), says="(-1,)")],
    ),
    Row(
        "MirrorPad",
        tw.pad,
        pad,
        [
            case(x(3, 3), paddings=WIDTHS, mode="REFLECT"),
            case(x(2, 2), paddings=WIDTHS, mode="SYMMETRIC"),
            case(x(), paddings=[], mode="REFLECT"),
            case(x(0, 2), paddings=[[0, 0], [1, 1]], mode="REFLECT"),
        ],
        [
            bad(
                x(2),
                paddings=[[0, 2]],
                mode="REFLECT",
                says="axis 0 of shape (2,) is too short to REFLECT by 2",
            ),
            bad(x(2), paddings=[[3, 0]], mode="SYMMETRIC", says="SYMMETRIC by 3"),
            bad(x(2), paddings=[[1, 1]], mode="wrap", says="got 'WRAP'"),
        ],
    ),
    Row(
        "MirrorPadGrad",
        raw("MirrorPadGrad"),
        unpad,
        [case(x(6, 5), before=(1, 2), after=(2, 0), mode=mode) for mode in ("REFLECT", "SYMMETRIC")],
        [bad(x(4), before=(2,), after=(0,), mode="REFLECT", says="too short")],
        dtypes=dt.INEXACT,
    ),
]

ROWS = [*JOINS, *TILES, *PADS]
