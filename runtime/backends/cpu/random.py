"""Drawing random numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.opdef import Array, Kernel
from ...core.registry import kernel_of, set_kernel
from ...dtypes import DType
from ...errors import InvalidArgumentError
from ...execution.random_state import RandomState
from ...ops.random import MULTINOMIAL, NORMAL, TRUNCATED_NORMAL, UNIFORM, UNIFORM_INT


def _sampler(draw: Callable[..., Array]) -> Kernel:
    def kernel(shape: Any, dtype: DType, seed: int | None, state: RandomState, **rest: Any) -> Array:
        return draw(state.stream(seed), tuple(shape), dtype.dtype, **rest)

    return kernel


def _truncated_normal(stream: "np.random.Generator", shape: tuple[int, ...], dtype: Any) -> Array:
    values: Array = stream.standard_normal(shape, dtype)
    while (outside := np.abs(values) > 2).any():
        values[outside] = stream.standard_normal(np.count_nonzero(outside), dtype)
    return values


set_kernel(UNIFORM, _sampler(lambda stream, shape, dtype: stream.random(shape, dtype)))
set_kernel(NORMAL, _sampler(lambda stream, shape, dtype: stream.standard_normal(shape, dtype)))
set_kernel(TRUNCATED_NORMAL, _sampler(_truncated_normal))
set_kernel(
    UNIFORM_INT,
    _sampler(lambda stream, shape, dtype, minval, maxval: stream.integers(minval, maxval, shape, dtype)),
)


@kernel_of(MULTINOMIAL)
def _classes(logits: Array, num_samples: int, dtype: DType, seed: int | None, state: RandomState) -> Array:
    peaks = logits.max(1, keepdims=True)
    for row in np.flatnonzero(~np.isfinite(peaks)):
        raise InvalidArgumentError(
            f"row {row} of logits is no distribution: its largest value is {peaks[row, 0]}"
        )
    limits = np.exp(logits - peaks, dtype=np.float64).cumsum(1)
    limits /= limits[:, -1:].copy()  # The last is now exactly 1, which is above every draw.
    draws = state.stream(seed).random((len(logits), num_samples))
    result = np.empty(draws.shape, dtype.dtype)
    for at, (limit, draw) in enumerate(zip(limits, draws, strict=True)):
        result[at] = limit.searchsorted(draw, "right")
    return result
