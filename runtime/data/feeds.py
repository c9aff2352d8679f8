"""Traced tensors that a data set depends on. Their values come with each iterator that the graph makes."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ..core._dispatch import current_scope
from ..core._tensor import Tensor
from ..core.conversion import is_symbolic
from ..errors import FailedPreconditionError
from .measuring import Element, Pass

_BY_TRACER: weakref.WeakKeyDictionary[Any, dict[object, Tensor]] = weakref.WeakKeyDictionary()


def values_of(tensors: Sequence[Tensor]) -> Callable[[Pass], Element]:
    """A function that gives the tensors' values in a pass."""
    tracer = current_scope().tracer
    if tracer is None or not any(map(is_symbolic, tensors)):
        values = tuple(x._value() for x in tensors)
        return lambda run: values
    keys = [object() for _ in tensors]
    _BY_TRACER.setdefault(tracer, {}).update(zip(keys, tensors, strict=True))

    def fed(run: Pass) -> Element:
        if keys[0] not in run.feeds:
            raise FailedPreconditionError(
                "this data set was made inside tw.function, and cannot be used outside it"
            )
        return tuple(run.feeds[key] for key in keys)

    return fed


def in_reach() -> dict[object, Tensor]:
    """Those of the current trace and of the traces around it."""
    found, tracer = {}, current_scope().tracer
    while tracer is not None:
        found.update(_BY_TRACER.get(tracer, {}))
        tracer = tracer._outer
    return found
