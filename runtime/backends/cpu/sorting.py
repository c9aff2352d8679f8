"""Sorting, and finding distinct values."""

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of
from ...dtypes import DType
from ...ops.lookup.sorting import ALL, ARG_SORT, UNIQUE

# With this many times `k` values in a row, selecting the candidates first is quicker than sorting everything.
_SELECT_FROM = 8


def _order(x: Array, descending: bool) -> Array:
    if not descending:
        return x.argsort(-1, kind="stable")
    # Negating would overflow the lowest integer, and leave NaN at the end.
    return x.shape[-1] - 1 - x[..., ::-1].argsort(-1, kind="stable")[..., ::-1]


def _largest(x: Array, k: int) -> Array | None:
    """The positions of each row's `k` largest values, in ascending order. None if a NaN is among them."""
    top = np.partition(x, -k, -1)[..., -k:]
    if (top != top).any():
        return None
    chosen = x >= top[..., :1]
    # Of the values that tie for the last place, the first ones count.
    if np.count_nonzero(chosen) > top.size:
        ties = x == top[..., :1]
        chosen &= ~ties | (ties.cumsum(-1) <= (top == top[..., :1]).sum(-1, keepdims=True))
    return (np.flatnonzero(chosen) % x.shape[-1]).reshape(top.shape)


@kernel_of(ARG_SORT)
def _arg_sort(x: Array, k: int, descending: bool) -> Array:
    if descending and 0 < k * _SELECT_FROM <= x.shape[-1] and (places := _largest(x, k)) is not None:
        return np.take_along_axis(places, _order(np.take_along_axis(x, places, -1), True), -1).astype(
            np.int32
        )
    return _order(x, descending)[..., : None if k == ALL else k].astype(np.int32)


@kernel_of(UNIQUE)
def _unique(x: Array, out_idx: DType) -> tuple[Array, Array]:
    _, first, sorted_places = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    places = np.empty(len(first), out_idx.dtype)
    places[first.argsort()] = np.arange(len(first))
    return x[np.sort(first)], places[sorted_places]
