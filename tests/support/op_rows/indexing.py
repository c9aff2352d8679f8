"""Indexing, gathering and one-hot encoding."""

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, build, case, given, ints, raw, transposed, x


def flags(values):
    return given(values, tw.bool)


def indexed(value, *tensors, by):
    return by(value, *tensors)


def by_nested_lists(value, *arrays, by):
    """NumPy defines indexing, so it picks the positions. The values come from a plain list."""
    positions = by(np.arange(value.size).reshape(value.shape), *arrays)
    values = value.ravel().tolist()
    return build(np.shape(positions), lambda at: values[positions[at]])


def gather(params, indices, axis=None, batch_dims=0):
    batch = batch_dims + indices.ndim * (batch_dims < 0)
    axis = batch if axis is None else axis % params.ndim
    end = axis + indices.ndim - batch
    shape = (*params.shape[:axis], *indices.shape[batch:], *params.shape[axis + 1 :])
    return build(shape, lambda at: params[(*at[:axis], indices[at[:batch] + at[axis:end]], *at[end:])])


def one_hot(indices, on_value=1, off_value=0, *, depth, axis=-1):
    axis %= indices.ndim + 1
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return build(shape, lambda at: on_value if indices[at[:axis] + at[axis + 1 :]] == at[axis] else off_value)


BASIC = [
    Row(
        "StridedSlice",
        indexed,
        by_nested_lists,
        [
            case(x(3, 4, 5), by=lambda v: v[1, ::-2, None, 1:-1]),
            case(x(3, 4), by=lambda v: v[..., -1]),
            case(x(3), by=lambda v: v[np.int64(2)]),
            case(x(3), by=lambda v: v[-100:100]),
            case(x(3, 2), by=lambda v: v[2:1]),
            case(x(), by=lambda v: v[None, ...]),
            case(x(), by=lambda v: v[()]),
            case(x(0, 2), by=lambda v: v[:, 1]),
            case(x(3, 4), ints(-1), by=lambda v, i: v[:, i]),
        ],
        [
            bad(x(2, 3), by=lambda v: v[0, 3], says="index 3 is out of range for axis 1 of shape (2, 3)"),
            bad(x(2, 3), by=lambda v: v[-3], says="index -3"),
            bad(x(2), by=lambda v: v[2**70], says=f"index {2**70}"),
            bad(x(2), by=lambda v: v[0, 0], says="2 axes is too long for shape (2,)"),
            bad(x(2), by=lambda v: v[::0], says="slice(None, None, 0)"),
            bad(x(2), by=lambda v: v[:1.5], says="1.5"),
            bad(x(2), by=lambda v: v[..., ...], says="one ellipsis"),
            bad(x(2), by=lambda v: v[(None,) * 32], says="rank 33"),
        ],
    ),
    Row(
        "StridedSlice",
        indexed,
        by_nested_lists,
        [case(x(5, 2), ints(1), ints(2), by=lambda v, start, step: v[start::step])],
        sized_by_values=True,
        label="fed",
    ),
    Row(
        "StridedSliceGrad",
        raw("StridedSliceGrad"),
        lambda g, shape, bounds, pattern: transposed(lambda v: v[bounds[0], :: bounds[1]], shape, g),
        [
            case(x(2), shape=(3, 4), pattern=("#", "::#"), bounds=(1, -2)),
            case(x(0), shape=(1, 0), pattern=("#", "::#"), bounds=(0, 1)),
        ],
        [bad(x(1), shape=(3, 4), pattern=("#",), bounds=(1,), says="(4,) and (1,)")],
    ),
]

ADVANCED = [
    Row(
        "AdvancedIndex",
        indexed,
        by_nested_lists,
        [
            case(x(3, 4), ints([0, -1, 0]), ints([[1], [3]]), by=lambda v, i, j: v[i, j]),
            case(x(2, 3, 4), ints([1, 1, 0]), by=lambda v, i: v[0, :, i]),
            case(x(2, 3, 4), ints([1, 1, 0]), by=lambda v, i: v[::-1, 0, i]),
            case(x(2, 3, 4), ints([1]), by=lambda v, i: v[:, i, ..., i]),
            case(x(3, 2), by=lambda v: v[[2, 0], None]),
            case(x(3, 2), by=lambda v: v[[]]),
            case(x(0, 2), given([1], tw.uint8), by=lambda v, i: v[:, i]),
        ],
        [
            bad(
                x(2, 3),
                ints([0, 3]),
                by=lambda v, i: v[:, i],
                says="index 3 is out of bounds for axis 1 with size 3",
            ),
            bad(x(2, 3), by=lambda v: v[[0, 1], [0, 1, 2]], says="(2,) and (3,) cannot be broadcast"),
            bad(
                x(2, 3),
                by=lambda v: v[[True] * 3],
                says="mask of shape (3,) does not fit axes (2,) of shape (2, 3)",
            ),
            bad(x(2), by=lambda v: v[1.0], says="got float32"),
            bad(x(2), by=lambda v: v["a"], says="'a'"),
        ],
    ),
    Row(
        "AdvancedIndex",
        indexed,
        by_nested_lists,
        [
            case(x(2, 2, 3), flags([[True, False], [True, True]]), by=lambda v, m: v[m]),
            case(x(2, 3), flags([True, False, True]), by=lambda v, m: v[[0, 1], m]),
            case(x(2), flags([False, False]), by=lambda v, m: v[..., m]),
            case(x(), flags(True), by=lambda v, m: v[m]),
        ],
        sized_by_values=True,
        label="masks",
    ),
    Row(
        "AdvancedIndexGrad",
        raw("AdvancedIndexGrad"),
        lambda g, i, shape, **index: transposed(lambda v: v[:, i], shape, g),
        [
            case(x(2, 3), ints([0, -1, 0]), shape=(2, 4), pattern=("::", "@"), bounds=()),
            case(x(2, 0), ints([]), shape=(2, 4), pattern=("::", "@"), bounds=()),
        ],
        [
            bad(x(1), ints([0, 1]), shape=(2,), pattern=("@",), bounds=(), says="(2,) and (1,)"),
            bad(x(1), ints([2]), shape=(2,), pattern=("@",), bounds=(), says="index 2"),
        ],
    ),
]

GATHERS = [
    Row(
        "GatherV2",
        tw.gather,
        gather,
        [
            case(x(3, 2), ints([[0, 0], [2, 1]])),
            case(x(2, 2, 3, 2), given([[2, 2], [0, 1]], tw.int64), axis=2, batch_dims=1),
            case(x(2, 3), ints([2, 0]), batch_dims=1),
            case(x(2, 3), ints([[2], [0]]), batch_dims=-1),
            case(x(2, 3), ints(1), axis=-1),
            case(x(3), ints(2)),
            case(x(3, 2), ints([])),
            case(x(0, 2), ints([1]), axis=1),
            case(x(0), ints([])),
        ],
        [
            bad(x(3), ints([0, 3]), says="indices[1] = 3 is not in [0, 3)"),
            bad(x(3), ints([[0], [-1]]), says="indices[1, 0] = -1 is not in [0, 3)"),
            bad(x(3, 0), ints(5), says="indices = 5 is not in [0, 3)"),
            bad(x(2, 3), ints([0, 3]), batch_dims=1, says="indices[1] = 3"),
            bad(x(2, 3), ints([0, 1, 2]), batch_dims=1, says="(2,) and (3,)"),
            bad(x(2, 3), ints([0, 1]), batch_dims=2, says="batch_dims 2"),
            bad(
                x(2, 3),
                ints([0, 1]),
                axis=0,
                batch_dims=1,
                says="axis 0 of shape (2, 3) is one of the 1 batch",
            ),
            bad(x(), ints(0), says="shape ()"),
        ],
    ),
    Row(
        "GatherGrad",
        raw("GatherGrad"),
        lambda g, indices, shape, **attrs: transposed(lambda v: gather(v, indices, **attrs), shape, g),
        [
            case(x(3, 2), ints([0, 0, 2]), shape=(3, 2)),
            case(x(2, 2, 2), ints([[1, 1], [0, 2]]), shape=(2, 2, 3), axis=2, batch_dims=1),
            case(x(), ints(1), shape=(2,)),
            case(x(0), ints([]), shape=(2,)),
        ],
        [
            bad(x(1), ints([-1]), shape=(2,), says="-1 is not in"),
            bad(x(2), ints([0]), shape=(2,), says="(1,) and (2,)"),
        ],
    ),
    Row(
        "OneHot",
        lambda indices, on, off, **rest: tw.one_hot(indices, on_value=on, off_value=off, **rest),
        one_hot,
        [
            case(ints([[0, 2], [-1, 3]]), given(1), given(0), depth=3),
            case(given([1, 255], tw.uint8), x(), x(), depth=300, axis=0),
            case(ints(1), x(), x(), depth=2),
            case(ints([]), x(), x(), depth=2),
            case(ints([0]), x(), x(), depth=0),
        ],
        [
            bad(ints([0]), x(), x(), depth=-1, says="got -1"),
            bad(ints([0]), x(), x(), depth=2, axis=2, says="axis 2 is out of range for shape (1,)"),
            bad(ints([0]), x(2), x(), depth=2, says="on_value must have rank 0, got shape (2,)"),
        ],
    ),
    Row(
        "OneHot",
        tw.one_hot,
        lambda indices, depth: one_hot(indices, depth=depth),
        [case(x(4, low=0, high=3), ints(3))],
        dtypes=dt.INTEGERS,
        result=tw.float32,
        sized_by_values=True,
        label="fed",
    ),
]

ROW_1, ALL_OF_IT = ("StridedSlice", 0, ("#",), (1,)), ("StridedSlice", 0, (), ())
GATHERED, PICKED = ("GatherV2", 1, 1, 0), ("AdvancedIndex", 1, ("@", "::"), ())
TAKERS = {
    ROW_1: lambda v: v[1],
    ALL_OF_IT: lambda v: v,
    GATHERED: lambda v, indices: v[:, indices],
    PICKED: lambda v, indices: v[indices],
}


def add_slices(*inputs, shape, slices):
    rest, result = iter(inputs), 0
    for taken in slices:
        g, indices = next(rest), [next(rest) for _ in range(taken[1])]
        result = result + transposed(lambda v, t=taken, i=indices: TAKERS[t](v, *i), shape, g)
    return result


SCATTERING = Row(
    "AddSlices",
    raw("AddSlices"),
    add_slices,
    [
        case(
            x(3),
            x(2, 2),
            ints([2, 2]),
            x(2, 3),
            ints([-1, 1]),
            shape=(2, 3),
            slices=(ROW_1, GATHERED, PICKED),
        ),
        case(x(2, 3), x(3), x(1, 3), flags([False, True]), shape=(2, 3), slices=(ALL_OF_IT, ROW_1, PICKED)),
        case(*[x()] * 20, shape=(2,), slices=(ROW_1,) * 20),
        case(x(0), x(2, 0), ints([0, 0]), shape=(2, 0), slices=(ROW_1, PICKED)),
    ],
    [
        bad(x(3), x(1), shape=(2, 3), slices=(ROW_1, ROW_1), says="(3,) and (1,)"),
        bad(x(3), shape=(2, 3), slices=(ROW_1, ROW_1), says="1 input(s) do not fit 2 slice(s)"),
        bad(x(3), ints([1, 2, 3]), shape=(2, 3), slices=(ROW_1, ROW_1), says="cannot add int32"),
        bad(x(2, 1), ints([3]), shape=(2, 3), slices=(GATHERED,), says="3 is not in [0, 3)"),
    ],
    dtypes=dt.DIFFERENTIABLE,
)

ROWS = [*BASIC, *ADVANCED, *GATHERS, SCATTERING]
