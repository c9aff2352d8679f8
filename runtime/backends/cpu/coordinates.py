"""Reading and writing at coordinates. The axes that the coordinates name are seen as one axis of rows."""

import functools
import math

import numpy as np

from ...core.opdef import Array
from ...core.registry import kernel_of, set_kernel
from ...dtypes import kind_of
from ...errors import InvalidArgumentError
from ...ops.lookup.coordinates import GATHER_ND, SCATTER_MAX, SCATTER_MIN, SCATTER_ND, SCATTER_UPDATE
from .summation import add_rows


def _rows(indices: Array, shape: tuple[int, ...]) -> Array:
    """Each position's row number, in one vector."""
    lead = shape[: indices.shape[-1]]
    positions = indices.reshape(math.prod(indices.shape[:-1]), len(lead))
    if not positions.size:
        return np.zeros(len(positions), np.intp)
    try:
        return np.asarray(np.ravel_multi_index(tuple(positions.T), lead))
    except ValueError:
        at = tuple(np.argwhere(((indices < 0) | (indices >= lead)).any(-1))[0].tolist())
        raise InvalidArgumentError(
            f"indices{list(at) or ''} = {indices[at].tolist()} does not index into shape {shape}"
        ) from None


def _table(x: Array, depth: int) -> Array:
    return x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))


@kernel_of(GATHER_ND)
def _gather_nd(params: Array, indices: Array) -> Array:
    depth = indices.shape[-1]
    return _table(params, depth)[_rows(indices, params.shape)].reshape(
        indices.shape[:-1] + params.shape[depth:]
    )


def _scatter(combine: np.ufunc | None, tensor: Array, indices: Array, updates: Array) -> Array:
    result, rows = np.array(tensor, order="C"), _rows(indices, tensor.shape)
    table, values = _table(result, indices.shape[-1]), _table(updates, indices.ndim - 1)
    if combine is None:
        table[rows] = values
    else:
        combine.at(table, rows, values)
    return result


@kernel_of(SCATTER_ND)
def _scatter_nd(indices: Array, updates: Array, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, updates.dtype)
    if kind_of(updates.dtype) not in "fc":
        return _scatter(np.add, result, indices, updates)
    return add_rows(result, _rows(indices, shape), _table(updates, indices.ndim - 1))


set_kernel(SCATTER_UPDATE, functools.partial(_scatter, None))
set_kernel(SCATTER_MAX, functools.partial(_scatter, np.maximum))
set_kernel(SCATTER_MIN, functools.partial(_scatter, np.minimum))
