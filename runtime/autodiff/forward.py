"""Forward-mode differentiation."""

import functools
import operator
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import dtypes as dt
from .. import errors, nest
from ..core import scopes
from ..core._dispatch import Interceptor, Link, Op, Scope, current_scope, proceed
from ..core._tape import Record
from ..core._tensor import Mark, Operand, Tensor
from ..core.conversion import convert_to_tensor
from ..core.copying import Uncopyable
from ..core.registry import GradientRegistry
from ..ops.creation import ones_like, zeros_like
from ..ops.shaping import BROADCAST_TO, SUM_TO_SHAPE
from ..shapes import compatible, is_known
from .tape import (
    GradientTape,
    add_derivatives,
    asks_for_zeros,
    count_gradient_error,
    gradient_site,
    operands,
)


@dataclass(frozen=True)
class _MissingRule:
    """Stands for a tangent that depends on an op without a rule. That is no error until someone asks for it."""

    op_type: str
    message: str


Tangent = Tensor | _MissingRule | None


class _Tangents(dict[weakref.ref[Mark], Tangent]):
    """Each tensor's tangent, for as long as the tensor lives.

    A WeakKeyDictionary would drop its entries in a Python callback, and a KeyboardInterrupt in one of those is lost.
    """

    def of(self, mark: Mark) -> Tangent:
        return self.get(weakref.ref(mark))

    def set(self, mark: Mark, tangent: Tangent) -> None:
        self[weakref.ref(mark, functools.partial(operator.delitem, weakref.proxy(self)))] = tangent


class ForwardAccumulator(Uncopyable, Interceptor):
    """Computes, as the ops of its block run, how their outputs change when `primals` move along `tangents`.

    The work is seen by the tapes and accumulators that were entered before it. For one thread at a time.
    """

    _instead_of_copying = "take its results, and keep those"

    _already_entered = "this accumulator is already recording"

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._tangents = _Tangents()
        flat_primals = operands(primals, "primals")
        flat_tangents = [tangents] if isinstance(primals, Operand) else nest.flatten(tangents)
        if len(flat_primals) != len(flat_tangents):
            raise errors.InvalidArgumentError(
                f"got {len(flat_tangents)} tangents for {len(flat_primals)} primals"
            )
        for primal, value in zip(flat_primals, flat_tangents, strict=True):
            tangent = convert_to_tensor(value, primal.dtype)
            if not compatible(tangent._dims, primal._dims):
                raise errors.InvalidArgumentError(
                    f"a primal of shape {primal.shape} cannot take a tangent of shape {tangent.shape}"
                )
            if primal.dtype in dt.DIFFERENTIABLE:
                earlier = _known(self._tangents.of(primal._mark()))
                self._tangents.set(
                    primal._mark(), tangent if earlier is None else add_derivatives(earlier, tangent)
                )

    def jvp(self, primals: Any, unconnected_gradients: str = "none") -> Any:
        """The tangent of each tensor in a structure; None, or zeros on request, where it has none."""
        wants_zeros = asks_for_zeros(unconnected_gradients)
        results = []
        for operand in operands(primals, "jvp"):
            tangent = self._tangents.of(operand._mark())
            if isinstance(tangent, _MissingRule):
                count_gradient_error(current_scope(), tangent.op_type, errors.NotFoundError())
                raise errors.NotFoundError(tangent.message)
            results.append(zeros_like(operand) if tangent is None and wants_zeros else tangent)
        return nest.rebuild(primals, iter(results))

    def intercept(
        self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
    ) -> Any:
        result = proceed(scope, below, op, inputs, attrs)
        sources = (op.variable(attrs),) if op.reads_variable else inputs
        outputs = result if op.multiple else (result,)
        tangents = [self._tangents.of(source._mark()) for source in sources]
        if not op.differentiable or all(t is None for t in tangents):
            return result
        if not any(y.dtype in dt.DIFFERENTIABLE for y in outputs):
            return result
        record = Record(op, sources, outputs, attrs)
        pushed: Sequence[Tangent]
        try:
            with scopes.using(scope.with_link(below)):
                pushed = _push(scope, record, tangents)
        except _Unknown as unknown:
            pushed = [unknown.missing] * len(outputs)
        except Exception as error:
            count_gradient_error(scope, op.name, error)
            raise
        for y, tangent in zip(outputs, pushed, strict=True):
            if tangent is not None and y.dtype in dt.DIFFERENTIABLE:
                self._tangents.set(y._mark(), tangent)
        return result


class _Unknown(Exception):
    def __init__(self, missing: _MissingRule) -> None:
        self.missing = missing


def _known(tangent: Tangent) -> Tensor | None:
    if isinstance(tangent, _MissingRule):
        raise _Unknown(tangent)
    return tangent


def _push(scope: Scope, record: Record, tangents: list[Tangent]) -> Sequence[Tensor | None]:
    rule = record.op.definition.jvp
    if rule is None:
        results = _by_transposing(record, tangents)
    else:
        results = rule(record, *map(_known, tangents))
        results = list(results) if record.op.multiple else [results]
        if len(results) != len(record.outputs):
            raise errors.InvalidArgumentError(
                f"the forward rule of {record.type} gave {len(results)} value(s) for {len(record.outputs)} output(s)"
            )
    site = None if record.op.structural else gradient_site(scope)
    return [_conform(record, at, t) for at, t in enumerate(site(record.type, results) if site else results)]


def _conform(record: Record, index: int, value: Any) -> Tensor | None:
    y = record.outputs[index]
    if value is None or y.dtype not in dt.DIFFERENTIABLE:
        return None
    tangent = convert_to_tensor(value, dtype_hint=y.dtype)
    if record.op.broadcasts and not (is_known(y._dims) and tangent._dims == y._dims):
        tangent = BROADCAST_TO(tangent, shape=record.output_shape(index))
    if not y._spec.is_compatible_with(tangent):
        raise errors.InvalidArgumentError(
            f"the tangent of {record.type} must be {y._spec}, got {tangent._spec}"
        )
    return tangent


def _by_transposing(record: Record, tangents: list[Tangent]) -> list[Tensor | None]:
    """The reverse rule is linear in its gradients, so differentiating it by them gives the forward rule."""
    try:
        rule = record.op.definition.vjp or GradientRegistry.default().lookup(record.type)
    except errors.NotFoundError as error:
        raise _Unknown(_MissingRule(record.type, error.message)) from None
    record.needs = tuple(t is not None for t in tangents)
    probes = [ones_like(y) if y.dtype in dt.DIFFERENTIABLE else None for y in record.outputs]
    watched = [probe for probe in probes if probe is not None]
    targets, weights = [], []
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(watched)
        gradients = rule(record, *probes)
        gradients = gradients if isinstance(gradients, tuple | list) else [gradients]
        for index, (g, tangent) in enumerate(zip(gradients, tangents, strict=True)):
            if g is not None and tangent is not None:
                g = convert_to_tensor(g, dtype_hint=record.dtype(index))
                targets.append(SUM_TO_SHAPE(g, shape=record.shape(index)) if record.op.broadcasts else g)
                weights.append(_known(tangent))
    results = iter(tape.gradient(targets, watched, weights))
    return [None if probe is None else next(results) for probe in probes]
