"""The switch for mixed precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .. import dtypes as dt
from ..core._dispatch import current_scope
from ..errors import FailedPreconditionError, InvalidArgumentError

PRECISION: ContextVar[dt.DType] = ContextVar("tapewatch.precision", default=dt.float32)


def checked_precision(dtype: dt.DTypeLike) -> dt.DType:
    # float16 is left out, since its gradients underflow unless the loss is scaled.
    for allowed in (dt.float32, dt.bfloat16):
        if allowed == dtype:
            return allowed
    raise InvalidArgumentError(f"precision must be 'float32' or 'bfloat16', got {dtype!r}")


@contextmanager
def precision(dtype: dt.DTypeLike) -> Iterator[None]:
    """With `bfloat16`, XLA devices compute the block's products, convolutions and attention in that dtype.

    Tensors, weights and gradients stay float32, and so does all other arithmetic.
    """
    if current_scope().tracer is not None:
        raise FailedPreconditionError(
            "a function is compiled in one precision, so put tw.precision around its call"
        )
    token = PRECISION.set(checked_precision(dtype))
    try:
        yield
    finally:
        PRECISION.reset(token)
