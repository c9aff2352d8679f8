"""Finds where NaN and infinity begin.

`assert_equal`, `assert_near`, `assert_all_finite` and their like check every element at every call.
`assert_rank`, `assert_rank_at_least`, `assert_rank_in`, `assert_scalar`, `assert_shapes`, `assert_type` and
`assert_integer` check shapes and dtypes, while tracing where they are known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ..monitoring import CollectionRegistry, catalogue
from .core._dispatch import Link, Op, Scope, proceed
from .core._tensor import Operand, Tensor
from .core.attributes import Access
from .core.opdef import Array
from .core.sites import Site, current_site, layer_text
from .errors import InvalidArgumentError
from .execution._finite_check import FiniteCheck, all_finite
from .execution.context import executing_eagerly
from .ops.assertions import (
    Assert,
    assert_all_finite,
    assert_equal,
    assert_greater,
    assert_greater_equal,
    assert_integer,
    assert_less,
    assert_less_equal,
    assert_near,
    assert_negative,
    assert_non_negative,
    assert_non_positive,
    assert_none_equal,
    assert_positive,
    assert_rank,
    assert_rank_at_least,
    assert_rank_in,
    assert_scalar,
    assert_shapes,
    assert_type,
)
from .ops.checks import check_numerics, what_is_not_finite
from .shapes import TensorSpec

__all__ = [
    "Assert", "NumericsError", "NumericsWatch", "Origin", "assert_all_finite", "assert_equal", "assert_greater",
    "assert_greater_equal", "assert_integer", "assert_less", "assert_less_equal", "assert_near", "assert_negative",
    "assert_non_negative", "assert_non_positive", "assert_none_equal", "assert_positive", "assert_rank",
    "assert_rank_at_least", "assert_rank_in", "assert_scalar", "assert_shapes", "assert_type", "check_numerics",
]  # fmt: skip

# Ops that are finite for only some inputs, and that people therefore guard with `where`.
_PARTIAL_FUNCTIONS = frozenset({"Acos", "Asin", "Exp", "Expm1", "Log", "Log1p", "Pow", "RealDiv"})
_WHERE_HINT = (
    "\nA tw.where around this op does not keep NaN out of the gradient. Guard the op's input too, "
    "as in tw.math.log(tw.where(x > 0, x, 1.0))."
)


@dataclass(frozen=True)
class Origin:
    """An op that gave NaN or infinity."""

    op: str
    found: str
    """`NaN`, `Inf`, or `Inf and NaN`."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    step: int
    site: Site
    """For a backward op, the line and type of its forward op."""

    @property
    def phase(self) -> str:
        return self.site.phase

    @property
    def layer(self) -> str | None:
        """The path of the layer that the op belongs to, or None outside any."""
        path = self.site._layer
        return path.label if path is not None and layer_text(path) else None

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        where = f"the backward pass of {self.site.forward_op}" if self.site.forward_op else "the forward pass"
        hint = _WHERE_HINT if (self.site.forward_op or self.op) in _PARTIAL_FUNCTIONS else ""
        found = f"{self.op}({inputs}) gave {self.found} in {outputs} at step {self.step}"
        layer = layer_text(self.site._layer)
        return f"{found},{layer and f' in {layer},'} in {where}, from {self.site}{hint}"


class NumericsError(InvalidArgumentError, FloatingPointError):
    """`origin` is None where no op is to blame, as when the data held NaN."""

    def __init__(self, message: str, origin: Origin | None = None) -> None:
        super().__init__(message)
        self.origin = origin


class NumericsWatch(FiniteCheck):
    """Counts the ops of its block that turn finite inputs into NaN or infinity, and keeps the first as `origin`.

    Put it around the forward pass as well as the backward, to learn a backward op's line. `step` goes up by one
    at each optimizer update. It reads every result, so an async executor does not run ahead.

    With `raise_error` it raises at the origin. It sees into traced functions, where a fused op is named as one,
    and into each component of a parallel device. The origin has the `op`, its shapes, the `phase`, the `layer`,
    the step and your line.
    """

    _already_entered = "this watch is already on"

    def __init__(
        self, raise_error: bool = False, step: int = 1, registry: CollectionRegistry | None = None
    ) -> None:
        self.step = step
        self.origin: Origin | None = None
        self.first_seen: Origin | None = None
        """The first op to give such a value, even if it only passed on what it was given."""
        self._raises, self._registry = raise_error, registry

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has what was found so far, and is off until it is entered."""
        return NumericsWatch.__new__, (type(self),), vars(self)

    def _begin(self) -> Self:
        if not executing_eagerly():
            raise InvalidArgumentError(
                "a trace has no values to watch; put the watch around the function's call"
            )
        return self

    def _write(self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: Any) -> Any:
        is_update = op.access is Access.OPTIMIZE
        variables = [group[0] for group in attrs[op.state]] if is_update else [op.variable(attrs)]
        # An update's gradients speak for its weights, which would take one more pass to check.
        was_finite = is_update or op.access is Access.OVERWRITE or _finite(variables)
        result = proceed(scope, below, op, inputs, attrs)
        try:
            if was_finite and not _finite(variables):
                self._found(scope, op, inputs, variables)
        finally:
            self.step += is_update
        return result

    def _is_finite(self, tensor: Tensor) -> bool:
        return _finite([tensor])

    def _found(self, scope: Scope, op: Op, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        begins_here = _finite(inputs)
        if self.first_seen is not None and not begins_here:
            return
        origin = Origin(
            op.name,
            what_is_not_finite(*_arrays(outputs)),
            tuple(TensorSpec.from_tensor(x) for x in inputs),
            tuple(TensorSpec.from_tensor(y) for y in outputs),
            self.step,
            current_site(scope),
        )
        self.first_seen = self.first_seen or origin
        if begins_here:
            self.origin = self.origin or origin
            origins = catalogue.NUMERICS_ORIGINS.on(self._registry or scope.context.registry)
            origins.get_cell(op.name, origin.phase).increase_by(1)
            if self._raises:
                raise NumericsError(str(origin), origin)


def _finite(operands: Sequence[Operand]) -> bool:
    return all(map(all_finite, _arrays(operands)))


def _arrays(operands: Sequence[Operand]) -> list[Array]:
    return [array for x in operands for array in (x._storage.arrays() if x._storage else [x._value()])]
