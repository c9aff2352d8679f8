"""Reading and writing at coordinates, sorting, and distinct values."""

import operator

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt

from . import Row, bad, case, given, ints, x

REPEATED, DISTINCT, NOWHERE = ints([[1, 2], [0, 0], [1, 2]]), ints([[1, 2], [0, 0]]), ints(np.zeros((0, 1)))


def gather_nd(params, indices):
    picked = [params[tuple(indices[at])] for at in np.ndindex(indices.shape[:-1])]
    return np.reshape(picked, indices.shape[:-1] + params.shape[indices.shape[-1] :])


def writing(combine):
    def oracle(tensor, indices, updates):
        result = tensor.copy()
        for at in np.ndindex(indices.shape[:-1]):
            result[tuple(indices[at])] = combine(result[tuple(indices[at])], updates[at])
        return result

    return oracle


def writer(op, call, combine, *more):
    return Row(
        op,
        call,
        writing(combine),
        [
            case(x(2, 3, 2), DISTINCT, x(2, 2)),
            case(x(3), ints([1]), x()),
            case(x(2, 3), NOWHERE, x(0, 3)),
            *more,
        ],
        [
            bad(x(2, 3), DISTINCT, x(3), says="need updates of shape (2,), got (3,)"),
            bad(x(2, 2), DISTINCT, x(2), says="indices[0] = [1, 2] does not index into shape (2, 2)"),
        ],
    )


def order(values, descending, k=None):
    """Python's sort keeps the order of equal values in either direction."""
    rows = values.reshape(np.prod(values.shape[:-1], dtype=int), values.shape[-1]).tolist()
    keys = [[(v != v, 0 if v != v else v) for v in row] for row in rows]
    ranked = [sorted(range(len(row)), key=row.__getitem__, reverse=descending) for row in keys]
    return np.reshape(ranked, values.shape)[..., :k]


def unique(values):
    distinct = list(dict.fromkeys(values.tolist()))
    return [distinct, [distinct.index(v) for v in values.tolist()]]


ROWS = [
    Row(
        "GatherNd",
        tw.gather_nd,
        gather_nd,
        [
            case(x(2, 3, 2), REPEATED),
            case(x(2, 3), given([1, 2], tw.int64)),
            case(x(2, 3), NOWHERE),
            case(x(2), ints(np.zeros((3, 0)))),
        ],
        [
            bad(x(2, 3), ints([[0, -1]]), says="indices[0] = [0, -1] does not index into shape (2, 3)"),
            bad(x(2), REPEATED, says="name 2 axes, more than shape (2,) has"),
        ],
    ),
    Row(
        "ScatterNd",
        tw.scatter_nd,
        lambda indices, updates, shape: writing(operator.add)(
            np.zeros(shape, updates.dtype), indices, updates
        ),
        [
            case(REPEATED, x(3, 2), shape=(2, 3, 2)),
            case(ints([1]), x(), shape=(3,)),
            case(NOWHERE, x(0), shape=(0,)),
        ],
        [bad(REPEATED, x(3), shape=(2, 2), says="does not index into shape (2, 2)")],
    ),
    writer(
        "TensorScatterUpdate",
        tw.tensor_scatter_nd_update,
        lambda old, new: new,
        case(x(2, 3), REPEATED, x(3), smooth=False),
    ),
    writer("TensorScatterMax", tw.tensor_scatter_nd_max, np.maximum, case(x(2, 3), REPEATED, x(3))),
    writer("TensorScatterMin", tw.tensor_scatter_nd_min, np.minimum, case(x(2, 3), REPEATED, x(3))),
    Row(
        "ArgSort",
        tw.argsort,
        lambda values, direction="": order(values, bool(direction)),
        [
            case(x(3, 9)),
            case(x(3, 9), direction="DESCENDING"),
            case(x(2, 0)),
            case(given([1, np.nan, -np.inf]), only=dt.FLOATS),
        ],
        [bad(x(), says="must have rank 1 or more")],
        result=tw.int32,
    ),
    Row(
        "ArgSort",
        lambda values, k: tw.math.top_k(values, k).indices,
        lambda values, k: order(values, True, k),
        [
            case(x(3, 40), k=4),
            case(x(5), k=5),
            case(x(0, 40), k=2),
            case(x(2, 3), k=0),
            case(given([0, 1, np.nan] * 8), k=3, only=dt.FLOATS),
        ],
        [bad(x(2, 3), k=4, says="k must be from 0 to the last size of shape (2, 3), got 4")],
        result=tw.int32,
        runs={"ArgSort": 1, "GatherV2": 1},
        label="top",
    ),
    Row(
        "Unique",
        lambda values: [(found := tw.unique(values)).y, tw.cast(found.idx, values.dtype)],
        unique,
        [case(given([1, 0, 1, 1, 0])), case(x(9)), case(x(0))],
        [bad(x(2, 2), says="must have rank 1")],
        runs={"Unique": 1, "Cast": 1},
        sized_by_values=True,
    ),
]
