"""Checks of values and shapes, which a traced function makes at every call."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import dtypes as dt
from .. import shapes
from ..core import attributes as attr
from ..core import costs
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor, convert_together
from ..core.opdef import Array
from ..core.registry import define
from ..errors import ArgumentValueError, InvalidArgumentError
from ..shapes import TensorSpec
from .checks import check_numerics
from .extremes import reduce_all
from .printing import check_template, fill_template, template_of
from .shaping import RANK, shape


def _assert(condition: Array, *data: Array, template: tuple[str, ...], summarize: int) -> tuple[()]:
    if not condition:
        raise InvalidArgumentError(fill_template(template, data, summarize))
    return ()


def _no_outputs(
    condition: TensorSpec, *data: TensorSpec, template: tuple[str, ...], summarize: int
) -> list[Any]:
    check_template(template, len(data))
    if shapes.num_elements(condition.dims) not in (1, None):
        raise InvalidArgumentError(f"the condition must be one bool, got {condition}")
    return []


ASSERT: Op = define(
    "Assert",
    inputs={"condition": dt.BOOLS, "*data": dt.ALL},
    attrs={"template": attr.nested(str)(), "summarize": attr.instance(int)()},
    multiple=True,
    kernel=_assert,
    infer=_no_outputs,
    cost=costs.FREE,
    differentiable=False,
    stateful=True,
)


def Assert(
    condition: TensorLike, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> None:
    """Raises InvalidArgumentError, with the text and tensors of `data`, unless the condition holds."""
    template, tensors = template_of(data, " ")
    ASSERT(
        condition,
        *tensors,
        template=tuple(template),
        summarize=3 if summarize is None else summarize,
        name=name,
    )


def _require(holds: Tensor, claim: str, message: str | None, summarize: int | None, **values: Tensor) -> None:
    shown = [part for label, value in values.items() for part in (f"\n{label} =", value)]
    Assert(
        reduce_all(holds), [f"{message or ''} Condition {claim} did not hold.".lstrip(), *shown], summarize
    )


def _comparison(symbol: str, holds: Callable[[Any, Any], Tensor]) -> Callable[..., None]:
    def check(
        x: TensorLike,
        y: TensorLike,
        message: str | None = None,
        summarize: int | None = None,
        name: str | None = None,
    ) -> None:
        x, y = convert_together(x, y)
        _require(holds(x, y), f"x {symbol} y", message, summarize, x=x, y=y)

    check.__doc__ = f"Raises InvalidArgumentError unless `x {symbol} y` everywhere."
    return check


def _sign(symbol: str, holds: Callable[[Any, Any], Tensor]) -> Callable[..., None]:
    def check(
        x: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
    ) -> None:
        x = convert_to_tensor(x)
        _require(holds(x, 0), f"x {symbol} 0", message, summarize, x=x)

    check.__doc__ = f"Raises InvalidArgumentError unless `x {symbol} 0` everywhere."
    return check


assert_equal = _comparison("==", operator.eq)
assert_none_equal = _comparison("!=", operator.ne)
assert_less = _comparison("<", operator.lt)
assert_less_equal = _comparison("<=", operator.le)
assert_greater = _comparison(">", operator.gt)
assert_greater_equal = _comparison(">=", operator.ge)
assert_positive = _sign(">", operator.gt)
assert_negative = _sign("<", operator.lt)
assert_non_negative = _sign(">=", operator.ge)
assert_non_positive = _sign("<=", operator.le)


def assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: TensorLike = None,
    atol: TensorLike = None,
    message: str | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> None:
    """Raises unless `|x - y| <= atol + rtol * |y|`. Each tolerance is by default ten times the dtype's epsilon."""
    x, y = convert_together(x, y)
    default = 10 * 2.0 ** (-52 if x.dtype.real_dtype is dt.float64 else -23)
    tolerance = (default if atol is None else atol) + (default if rtol is None else rtol) * abs(y)
    _require(abs(x - y) <= tolerance, "x near y", message, summarize, x=x, y=y)


def assert_all_finite(x: TensorLike, message: str, name: str | None = None) -> Tensor:
    return check_numerics(x, message, name)


def _check_rank(x: TensorLike, holds: Callable[[Any], Any], claim: str, message: str | None) -> None:
    """What tracing knows to be wrong is a ValueError at once."""
    x = convert_to_tensor(x)
    outcome = holds(RANK(x) if x._dims is None else len(x._dims))
    text = f"{message or ''} Expected a tensor of rank {claim}, got".lstrip()
    if isinstance(outcome, Tensor):
        Assert(outcome, [text, "shape", shape(x)])
    elif not outcome:
        raise ArgumentValueError(f"{text} shape {x.shape}")


def assert_rank(x: TensorLike, rank: int, message: str | None = None, name: str | None = None) -> None:
    _check_rank(x, lambda found: found == rank, str(rank), message)


def assert_rank_at_least(
    x: TensorLike, rank: int, message: str | None = None, name: str | None = None
) -> None:
    _check_rank(x, lambda found: found >= rank, f"{rank} or more", message)


def assert_rank_in(
    x: TensorLike, ranks: Iterable[int], message: str | None = None, name: str | None = None
) -> None:
    ranks = list(ranks)
    _check_rank(
        x, lambda found: functools.reduce(operator.or_, [found == n for n in ranks]), f"in {ranks}", message
    )


def assert_scalar(tensor: TensorLike, message: str | None = None, name: str | None = None) -> None:
    assert_rank(tensor, 0, message)


def assert_type(
    tensor: TensorLike, tf_type: dt.DTypeLike, message: str | None = None, name: str | None = None
) -> None:
    if (dtype := convert_to_tensor(tensor).dtype) is not dt.as_dtype(tf_type):
        raise TypeError(f"{message or ''} Expected {dt.as_dtype(tf_type).name}, got {dtype.name}".lstrip())


def assert_integer(x: TensorLike, message: str | None = None, name: str | None = None) -> None:
    if not (dtype := convert_to_tensor(x).dtype).is_integer:
        raise TypeError(f"{message or ''} Expected integers, got {dtype.name}".lstrip())


def assert_shapes(
    shapes: Iterable[tuple[TensorLike, Sequence[Any]]],
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> None:
    """Checks pairs of a tensor and its sizes, such as `(x, ("N", 3))`. Sizes of one name must be equal.

    None or "." stands for any size, and a leading `...` or "*" for any number of axes.
    """
    named: dict[Any, Any] = {}
    for at, (value, pattern) in enumerate(shapes):
        x, sizes = convert_to_tensor(value), list(pattern or ())
        if pattern is None or (x._dims == () and len(sizes) == 1 and sizes[0] in (1, "1")):
            continue
        open_ended = bool(sizes) and sizes[0] in (..., "*")
        sizes = sizes[open_ended:]
        (assert_rank_at_least if open_ended else assert_rank)(x, len(sizes), message)
        for axis, size in enumerate(sizes, -len(sizes)):
            if size not in (None, "."):
                actual = shape(x)[axis] if x.shape[axis] is None else x.shape[axis]
                wanted = int(size) if str(size).isdigit() else named.setdefault(size, actual)
                text = (
                    f"{message or ''} Axis {axis} of tensor {at} must have size {size!r}, which is".lstrip()
                )
                if isinstance(actual, Tensor) or isinstance(wanted, Tensor):
                    Assert(actual == wanted, [text, wanted, "but has", actual])
                elif actual != wanted:
                    raise ArgumentValueError(f"{text} {wanted} but has {actual}")
