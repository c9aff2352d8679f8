"""Matrix products and bands."""

from typing import Any

from ... import dtypes as dt
from ... import shapes
from ...core import attributes as attr
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, convert_together, static
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..families import bilinear, linear, safe_conj
from ..shaping import RESHAPE


def _product_spec(a: TensorSpec, b: TensorSpec, transpose_a: bool, transpose_b: bool) -> TensorSpec:
    shapes.check_min_rank(a.dims, 2, "a")
    shapes.check_min_rank(b.dims, 2, "b")
    if a.dims is None or b.dims is None:
        return a.with_dims(None)
    rows, inner_a = a.dims[:-3:-1] if transpose_a else a.dims[-2:]
    inner_b, columns = b.dims[:-3:-1] if transpose_b else b.dims[-2:]
    if not shapes.same_size(inner_a, inner_b):
        hint = ""
        if inner_a == columns or rows == inner_b:
            flag, value = ("b", transpose_b) if inner_a == columns else ("a", transpose_a)
            hint = f" Did you mean transpose_{flag}={not value}?"
        raise InvalidArgumentError(
            f"inner dimensions differ, {a.dims}{'.T' * transpose_a} @ {b.dims}{'.T' * transpose_b}.{hint}"
        )
    return a.with_dims((*(shapes.broadcast(a.dims[:-2], b.dims[:-2]) or ()), rows, columns))


def matmul_spec(a: TensorSpec, b: TensorSpec, transpose_a: bool, transpose_b: bool) -> TensorSpec:
    a, b = (x.with_dims(shapes.with_rank(x.dims, 2, name)) for name, x in (("a", a), ("b", b)))
    return _product_spec(a, b, transpose_a, transpose_b)


def _gradient_of_a(op: Record, g: Tensor, b: Tensor) -> Tensor:
    if op.attrs["transpose_a"]:
        return op.op(b, g, transpose_a=op.attrs["transpose_b"], transpose_b=True)
    return op.op(g, b, transpose_a=False, transpose_b=not op.attrs["transpose_b"])


def _gradient_of_b(op: Record, g: Tensor, a: Tensor) -> Tensor:
    if op.op is BATCH_MATMUL and not op.attrs["transpose_a"]:
        dims = op.shape(1)
        if isinstance(dims, tuple) and len(dims) == 2 and all(dims):
            # The batch shares one matrix, so one product can sum over it, with no copy of `b` for each item.
            inner, columns = dims[::-1] if op.attrs["transpose_b"] else dims
            a, g = RESHAPE(a, shape=(-1, inner)), RESHAPE(g, shape=(-1, columns))
    if op.attrs["transpose_b"]:
        return op.op(g, a, transpose_a=True, transpose_b=op.attrs["transpose_a"])
    return op.op(a, g, transpose_a=not op.attrs["transpose_a"], transpose_b=False)


def _product(name: str, **fields: Any) -> Op:
    return bilinear(
        name,
        cost=costs.PRODUCT,
        dtypes=dt.INEXACT | dt.INDICES,
        attrs={"transpose_a": attr.flag(False), "transpose_b": attr.flag(False)},
        transposes=(_gradient_of_a, _gradient_of_b),
        kernel_checks_shapes=True,
        **fields,
    )


MATMUL = _product("MatMul", infer=matmul_spec)
BATCH_MATMUL = _product("BatchMatMulV2", infer=_product_spec, broadcasts=True)


def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The product over the last two axes. Any axes before them broadcast."""
    if not (isinstance(a, Operand) and isinstance(b, Operand)):
        a, b = convert_together(a, b)
    if adjoint_a or adjoint_b:
        if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
            raise InvalidArgumentError("MatMul: an operand can be transposed or adjoint, not both")
        a, b = safe_conj(a) if adjoint_a else a, safe_conj(b) if adjoint_b else b
    dims_a, dims_b = a._dims, b._dims
    batched = dims_a is None or dims_b is None or len(dims_a) > 2 or len(dims_b) > 2
    return (BATCH_MATMUL if batched else MATMUL)(
        a,
        b,
        transpose_a=bool(transpose_a or adjoint_a),
        transpose_b=bool(transpose_b or adjoint_b),
        name=name,
    )


def _band_spec(x: TensorSpec, num_lower: int | None, num_upper: int | None) -> TensorSpec:
    shapes.check_min_rank(x.dims, 2, "input")
    sizes = (None, None) if x.dims is None else x.dims[-2:]
    for name, count, size in zip(("num_lower", "num_upper"), (num_lower, num_upper), sizes, strict=True):
        if count is not None and (type(count) is not int or (size is not None and count > size)):
            raise InvalidArgumentError(f"{name} must be a whole number within shape {x.dims}, got {count}")
    return x


BAND_PART: Op = linear(
    "MatrixBandPart",
    cost=costs.COPY,
    attrs={"num_lower": attr.ints(fed=True), "num_upper": attr.ints(fed=True)},
    infer=_band_spec,
    transpose=lambda op, g: BAND_PART(g, **op.attrs),
)


def band_part(input: TensorLike, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Keeps each matrix's diagonal and that many diagonals below and above it. A negative count keeps all."""
    return BAND_PART(input, num_lower=static(num_lower), num_upper=static(num_upper), name=name)
