"""Finds where NaN and infinity begin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ..monitoring import CollectionRegistry, catalogue
from .core import scopes
from .core._dispatch import Link, Op, Scope, proceed
from .core._tensor import Operand, Tensor
from .core.opdef import Array
from .core.sites import Site, current_site
from .errors import InvalidArgumentError
from .execution._watch import FiniteCheck, all_finite
from .execution.context import executing_eagerly
from .ops.checks import check_numerics, what_is_not_finite
from .shapes import TensorSpec

__all__ = ["NumericsError", "NumericsWatch", "Origin", "check_numerics"]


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

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        where = f"the backward pass of {self.site.forward_op}" if self.site.forward_op else "the forward pass"
        return f"{self.op}({inputs}) gave {self.found} in {outputs} at step {self.step}, in {where}, from {self.site}"


class NumericsError(InvalidArgumentError, FloatingPointError):
    """`origin` is None where no op is to blame, as when the data held NaN."""

    def __init__(self, message: str, origin: Origin | None = None) -> None:
        super().__init__(message)
        self.origin = origin


class NumericsWatch(FiniteCheck):
    """Counts the ops of its block that turn finite inputs into NaN or infinity, and keeps the first as `origin`.

    Put it around the forward pass as well as the backward, to learn a backward op's line. `step` goes up by one
    at each optimizer update. It reads every result, so an async executor does not run ahead.
    """

    def __init__(
        self, raise_error: bool = False, step: int = 1, registry: CollectionRegistry | None = None
    ) -> None:
        self.step = step
        self.origin: Origin | None = None
        self.first_seen: Origin | None = None
        """The first op to give such a value, even if it only passed on what it was given."""
        self._raises, self._registry = raise_error, registry
        self._link: Link | None = None

    def __enter__(self) -> Self:
        if self._link is not None:
            raise ValueError("this watch is already on")
        if not executing_eagerly():
            raise InvalidArgumentError(
                "a trace has no values to watch; put the watch around the function's call"
            )
        self._link = scopes.push(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._link is not None:
            scopes.pop(self._link)
            self._link = None

    def _write(self, scope: Scope, below: Link | None, op: Op, inputs: tuple[Tensor, ...], attrs: Any) -> Any:
        is_update = "groups" in attrs
        variables = [group[0] for group in attrs["groups"]] if is_update else [attrs["variable"]]
        # An update's gradients speak for its weights, which would take one more pass to check.
        was_finite = is_update or op.name == "AssignVariableOp" or _finite(variables)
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
    arrays: list[Array] = []
    for x in operands:
        source: Any = getattr(x, "_source", None)  # On a custom device, it has an array for each component.
        arrays += source.arrays() if hasattr(source, "arrays") else [x._value()]
    return arrays
