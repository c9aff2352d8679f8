"""Ops that make tensors, or change only their shape."""

import math

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, build, case, given, ints, raw, x

ANY_SHAPE = [case(x(2, 3)), case(x()), case(x(0, 3))]
RANGE_DTYPES = dt.FLOATS | dt.INDICES


def refilled(array, shape):
    """The values in row-major order, in a new shape."""
    values = iter([array[at] for at in np.ndindex(array.shape)])
    return build(shape, lambda at: next(values))


def reshape(array, shape):
    known = math.prod(size for size in shape if size != -1)
    return refilled(array, [array.size // known if size == -1 else size for size in shape])


def transpose(array, perm=None):
    perm = [axis % array.ndim for axis in (range(array.ndim)[::-1] if perm is None else perm)]
    shape = [array.shape[axis] for axis in perm]
    return build(shape, lambda at: array[tuple(at[perm.index(axis)] for axis in range(array.ndim))])


def expand_dims(array, axis):
    shape = list(array.shape)
    shape.insert(axis % (array.ndim + 1), 1)
    return refilled(array, shape)


def squeeze(array, axis=None):
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis) % array.ndim
    return refilled(array, [size for at, size in enumerate(array.shape) if size != 1 or at not in axes])


def source_of(at, shape):
    """Where an element of a broadcast comes from."""
    return tuple(index % size for index, size in zip(at[len(at) - len(shape) :], shape, strict=True))


def sum_to_shape(array, shape):
    return build(
        shape, lambda at: sum(array[i] for i in np.ndindex(array.shape) if source_of(i, shape) == at)
    )


def counted(start, limit=None, delta=1, dtype=None):
    start, limit = (0, start) if limit is None else (start, limit)
    return np.array([start + step * delta for step in range(math.ceil((limit - start) / delta))])


def eye(num_rows, num_columns=None, batch_shape=()):
    return build(
        (*batch_shape, num_rows, num_rows if num_columns is None else num_columns),
        lambda at: at[-1] == at[-2],
    )


IDENTITIES = [
    Row("Identity", tw.identity, lambda v: v, ANY_SHAPE),
    Row("StopGradient", tw.stop_gradient, lambda v: v, ANY_SHAPE),
    Row("IdentityN", lambda *v: tw.identity_n(v), lambda *v: list(v), [case(x(2, 3), x(), x(0)), case(x(2))]),
    Row(
        "Shape",
        tw.shape,
        lambda v, out_type=None: v.shape,
        [*ANY_SHAPE, case(x(2), out_type=tw.int64)],
        [bad(x(2), out_type=tw.float32, says="float32")],
        result=lambda dtype, out_type=tw.int32: out_type,
    ),
    Row(
        "Size",
        tw.size,
        lambda v, out_type=None: math.prod(v.shape),
        [*ANY_SHAPE, case(x(2), out_type=tw.int64)],
        [bad(x(2), out_type=tw.float32, says="float32")],
        result=lambda dtype, out_type=tw.int32: out_type,
    ),
    Row("Rank", tw.rank, lambda v: len(v.shape), ANY_SHAPE, result=tw.int32),
]

RESHAPES = [
    Row(
        "Reshape",
        tw.reshape,
        reshape,
        [
            case(x(2, 6), shape=[3, -1, 2]),
            case(x(1, 1), shape=[]),
            case(x(), shape=[1, -1]),
            case(x(0, 3), shape=[-1, 6]),
        ],
        [
            bad(x(2, 3), shape=[4, -1], says="6 values of shape (2, 3) the shape (4, -1)"),
            bad(x(2, 3), shape=[-1, -1], says="only one size may be -1"),
            bad(x(2, 3), shape=[-2, 3], says="(-2, 3)"),
            bad(x(2, 3), shape=[None, 3], says="shape needs numbers, got (None, 3)"),
            bad(x(2, 3), shape=[2.0, 3], says="(2.0, 3)"),
            bad(x(1), shape=[1] * 33, says="rank 33"),
        ],
    ),
    Row(
        "Reshape",
        lambda v, size: tw.reshape(v, [size, -1] if size.dtype is tw.int64 else size),
        lambda v, size: reshape(v, size if size.ndim else [size, -1]),
        [case(x(2, 6), ints([4, 3])), case(x(2, 6), given(3, tw.int64))],
        sized_by_values=True,
        label="fed",
    ),
    Row(
        "Transpose",
        tw.transpose,
        transpose,
        [case(x(2, 3, 4), perm=[1, -1, 0]), *ANY_SHAPE],
        [
            bad(x(2, 3), perm=[0, 0], says="(0, 0) names an axis of shape (2, 3) twice"),
            bad(x(2, 3), perm=[0, 1, 2], says="must have rank 3, got shape (2, 3)"),
        ],
    ),
    Row(
        "ExpandDims",
        tw.expand_dims,
        expand_dims,
        [case(x(2, 3), axis=-1), case(x(2, 3), axis=1), case(x(), axis=0), case(x(0), axis=-2)],
        [
            bad(x(2, 3), axis=3, says="axis 3 is out of range for shape (2, 3)"),
            bad(x(2, 3), axis=-4, says="axis -4"),
            bad(x(2, 3), axis=[0, 1], says="(0, 1)"),
        ],
    ),
    Row(
        "Squeeze",
        tw.squeeze,
        squeeze,
        [case(x(1, 3, 1)), case(x(1, 3, 1), axis=-1), case(x(1, 0, 1), axis=[0, 2]), case(x())],
        [
            bad(x(1, 3), axis=1, says="axis 1 of shape (1, 3) does not have size 1"),
            bad(x(1, 3), axis=2, says="axis 2 is out of range"),
            bad(x(), axis=0, says="axis 0 is out of range for shape ()"),
        ],
    ),
    Row(
        "BroadcastTo",
        tw.broadcast_to,
        lambda v, shape: build(shape, lambda at: v[source_of(at, v.shape)]),
        [case(x(3, 1), shape=[2, 3, 4]), case(x(), shape=[2]), case(x(), shape=[]), case(x(1), shape=[2, 0])],
        [
            bad(x(3), shape=[3, 2], says="shape (3,) cannot be broadcast to (3, 2)"),
            bad(x(1, 3), shape=[3], says="shape (1, 3) cannot be broadcast to (3,)"),
        ],
    ),
    Row(
        "SumToShape",
        raw("SumToShape"),
        sum_to_shape,
        [
            case(x(2, 3, 4), shape=(3, 1)),
            case(x(2), shape=()),
            case(x(), shape=()),
            case(x(0, 2), shape=(1, 2)),
        ],
        [
            bad(x(2, 3), shape=shape, says=f"shape {shape} cannot be broadcast to (2, 3)")
            for shape in [(2,), (3, 2), (1, 2, 3)]
        ],
    ),
]

CREATION = [
    Row(
        "Fill",
        lambda value, dims: tw.fill(dims, value),
        lambda value, dims: build(dims, lambda at: value),
        [case(x(), dims=[2, 3]), case(x(), dims=[]), case(x(), dims=[0, 2])],
        [
            bad(x(2), dims=[2], says="value must have rank 0, got shape (2,)"),
            bad(x(), dims=[-1], says="(-1,)"),
        ],
    ),
    Row(
        "Fill",
        lambda like: [tw.zeros_like(like), tw.ones_like(like), tw.ones(tw.shape(like), like.dtype)],
        lambda like: [like * 0, like * 0 + 1, like * 0 + 1],
        [case(x(2, 3)), case(x(0, 3))],
        runs={"Fill": 3, "Shape": 1},
        derivatives=False,
        sized_by_values=True,
        label="like",
    ),
    Row(
        "Range",
        tw.range,
        counted,
        [
            case(start=5),
            case(start=0),
            case(start=3, limit=-4, delta=-3),
            case(start=2**40, limit=2**40 + 2, dtype=tw.int64),
            case(start=1, limit=2, delta=0.25, dtype=tw.float64),
            case(start=3, dtype=tw.float32),
        ],
        [
            bad(start=-1, says="got start 0, limit -1 and delta 1"),
            bad(start=1, limit=2, delta=0, says="delta 0"),
            bad(start=math.inf, says="limit inf"),
            bad(start=math.nan, says="limit nan"),
            bad(start=2.5, dtype=tw.int32, says="fit int32, got start 0, limit 2.5"),
            bad(start=[1, 2], says="limit (1, 2)"),
            bad(start=3, dtype=tw.bool, says="got bool"),
        ],
        dtypes={tw.int32},
        result=lambda default, dtype=None, **numbers: dtype or default,
    ),
    Row(
        "Range",
        tw.range,
        counted,
        [
            case(given(4)),
            case(given(7), given(1), given(-2)),
            case(given(0.5), given(2), given(0.25), only=dt.FLOATS),
        ],
        dtypes=RANGE_DTYPES,
        sized_by_values=True,
        label="fed",
    ),
    Row(
        "OneHot",
        tw.eye,
        eye,
        [
            case(num_rows=3),
            case(num_rows=0),
            case(num_rows=3, num_columns=2, batch_shape=[2]),
            case(ints(2), ints(3)),
        ],
        dtypes={tw.float32},
        runs={"Range": 1, "OneHot": 1},
        sized_by_values=True,
        label="eye",
    ),
]

ROWS = [*IDENTITIES, *RESHAPES, *CREATION]
