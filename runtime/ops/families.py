"""Constructors that derive an op's shape rule, or both of its derivatives, from what kind of op it is."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes as dt
from ..core import costs
from ..core._dispatch import Op
from ..core._tape import ElementwiseRule, Record
from ..core._tensor import Tensor
from ..core.hooks import HOOKS
from ..core.opdef import Kernel, Rule
from ..core.registry import define
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec, broadcast, merge


def safe_conj(x: Tensor) -> Tensor:
    """The conjugate, which for a real tensor takes no op. Complex gradients are conjugated, as TensorFlow's are."""
    return HOOKS.conj(x) if x.dtype.is_complex else x


def add_present(terms: Sequence[Tensor | None]) -> Tensor | None:
    """The sum of the terms that are not None, or None if all are. It is meant for a few terms."""
    present = [term for term in terms if term is not None]
    return functools.reduce(HOOKS.add, present) if present else None


def unchanged(x: TensorSpec, *others: TensorSpec, **attrs: Any) -> TensorSpec:
    """The shape rule of an op whose output is like its first input."""
    return x


def alike(*values: TensorSpec) -> TensorSpec:
    """The shape rule of an op whose inputs and output all have one shape."""
    if not values:
        raise InvalidArgumentError("takes at least one tensor")
    return values[0].with_dims(functools.reduce(merge, [value.dims for value in values]))


def elementwise(
    name: str,
    kernel: Kernel | None = None,
    *,
    dtypes: frozenset[dt.DType],
    arity: int = 1,
    saves: tuple[str, ...] = (),
    partials: Sequence[Rule | None] = (),
    result: dt.DType | None = None,
    **fields: Any,
) -> Op:
    """`y = f(x)` or, with two partials or `arity=2`, `z = f(x, y)` with broadcasting.

    `partials[i](t, *saved, **attrs)` is `t` times the derivative by input `i`, or None where that is zero.
    Without partials the op is not differentiable. `result` is the output's dtype where it is not the inputs'.
    Without a `kernel`, the backends bring theirs.
    """
    fields.setdefault("cost", costs.per_output())
    binary = max(arity, len(partials)) == 2

    def infer(x: TensorSpec, y: TensorSpec | None = None, **attrs: Any) -> TensorSpec:
        return TensorSpec.of(x.dims if y is None else broadcast(x.dims, y.dims), result or x.dtype)

    def jvp(op: Record, *tangents: Tensor | None) -> Tensor | None:
        pairs = zip(partials, tangents, strict=True)
        return add_present(
            [partial(t, *op.saved, **op.attrs) for partial, t in pairs if partial and t is not None]
        )

    rules = {"vjp": ElementwiseRule(partials), "jvp": jvp, "saves": saves}
    return define(
        name,
        inputs={"x": "T", "y": "T"} if binary else {"x": "T"},
        output="z" if binary else "y",
        dtypes=dtypes,
        kernel=kernel,
        infer=infer,
        broadcasts=binary,
        kernel_checks_shapes=True,
        **(rules if partials else {"differentiable": False}),
        **fields,
    )


def linear(name: str, *, transpose: Rule, saves: tuple[str, ...] | None = (), **fields: Any) -> Op:
    """An op that is linear in its "T" inputs together, so that its forward derivative is the op itself.

    `transpose(op, *gradients)` is the reverse rule. Other inputs, such as indices, are held fixed.
    """
    fields.setdefault("inputs", {"x": "T"})
    constraints = list(fields["inputs"].values())

    def jvp(op: Record, *tangents: Tensor | None) -> Any:
        def argument(index: int, tangent: Tensor | None) -> Any:
            if constraints[min(index, len(constraints) - 1)] != "T":
                return op.inputs[index]
            return HOOKS.zeros(op.shape(index), op.dtype(index)) if tangent is None else tangent

        return op.op(*map(argument, range(len(tangents)), tangents), **op.attrs)

    return define(name, vjp=transpose, jvp=jvp, saves=saves, **fields)


def bilinear(
    name: str, *, transposes: Sequence[Callable[[Record, Tensor, Tensor], Tensor]], **fields: Any
) -> Op:
    """An op that is linear in each of its two inputs, like a product.

    `transposes[i](op, g, other)` is the gradient of input `i`. `other`, the other input, is already conjugated.
    """
    fields.setdefault("inputs", {"a": "T", "b": "T"})
    by_first, by_second = transposes

    def vjp(op: Record, g: Tensor) -> Any:
        a, b = op.saved
        return (
            by_first(op, g, safe_conj(b)) if op.needs[0] else None,
            by_second(op, g, safe_conj(a)) if op.needs[1] else None,
        )

    def jvp(op: Record, ta: Tensor | None, tb: Tensor | None) -> Tensor | None:
        a, b = op.saved
        return add_present(
            [op.op(x, y, **op.attrs) for x, y in ((ta, b), (a, tb)) if x is not None and y is not None]
        )

    return define(name, vjp=vjp, jvp=jvp, saves=tuple(fields["inputs"]), **fields)


def fused(name: str, composed: Callable[..., Any], **fields: Any) -> Op:
    """An op that does in one kernel what `composed(*tensors, **attrs)` does in other ops.

    Unless it has a `vjp` of its own, its derivatives of every order are those of the composed form.
    """
    fields.setdefault("vjp", lambda op, *gradients: HOOKS.composed_vjp(op, *gradients))
    return define(name, _composed=composed, kernel_checks_shapes=True, **fields)
