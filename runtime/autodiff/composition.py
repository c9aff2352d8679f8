"""Reverse rules that are easier to get from other ops than to write."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from ..core._tape import Record
from ..core._tensor import Tensor
from ..core.hooks import HOOKS
from .tape import GradientTape


def composed_vjp(op: Record, *gradients: Tensor) -> list[Any]:
    """Runs the composed form again under a tape of its own. Tapes further out see that, and can go on from it."""
    composed = op.op.definition._composed
    assert composed is not None
    # One tensor may be several of the inputs, and each needs a gradient of its own.
    inputs = [HOOKS.identity(x) if needed else x for x, needed in zip(op.inputs, op.needs, strict=True)]
    sources = [
        x for x, needed in zip(inputs, op.needs, strict=True) if needed and x.dtype in dt.DIFFERENTIABLE
    ]
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = composed(*inputs, **op.attrs)
    results = tape.gradient(list(outputs) if op.op.multiple else [outputs], sources, list(gradients))
    by_source = dict(zip(map(id, sources), results, strict=True))
    return [by_source.get(id(x)) for x in inputs]


def pull_back(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], gradients: Sequence[Tensor]
) -> list[Tensor]:
    """The gradients of a function's inputs, given those of its outputs."""
    sources = [HOOKS.identity(x) for x in inputs]
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = list(function(*sources))
    return tape.gradient(outputs, sources, list(gradients))


HOOKS.composed_vjp, HOOKS.pull_back = composed_vjp, pull_back
