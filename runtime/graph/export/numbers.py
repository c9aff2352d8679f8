"""Rules for elementwise ops, reductions, products and matrices."""

import functools
import string
from typing import Any

from ... import dtypes as dt
from ...core._tensor import Tensor
from ...errors import UnimplementedError
from ...ops.algebra import equations
from ...ops.algebra.einsum import without
from ...ops.creation import ones, ones_like, zeros_like
from ...ops.elementwise.arithmetic import cast, sqrt
from ...ops.elementwise.components import divide_or_zero, real_product
from ...ops.elementwise.selection import SELECT, maximum, minimum
from ...ops.families import safe_conj
from ...ops.lookup.coordinates import SCATTER_UPDATE
from ...ops.lookup.gathering import gather
from ...ops.lookup.ranges import arange
from ...ops.product import reduce_prod
from ...ops.reduction import reduce_mean, reduce_sum
from ...ops.shaping import RANK, SUM_TO_SHAPE, broadcast_to, expand_dims, reshape, shape, size, static_shape
from ...shapes import TensorSpec
from .writer import RULES, ints, raw, rule, writer

_SAME_IN_TENSORFLOW = """
    AddV2 Sub Neg Mul RealDiv DivNoNan Exp Expm1 Log Log1p Sqrt Rsqrt Reciprocal Square SquaredDifference Pow Sign Abs
    Floor Ceil Round FloorDiv FloorMod Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual IsFinite IsNan
    IsInf LogicalAnd LogicalOr LogicalNot SelectV2 Sin Cos Tan Sinh Cosh Asin Acos Atan Atan2 Conj Tanh Sigmoid Softplus
    Erf Erfc Relu Elu MatrixInverse MatrixDeterminant LogMatrixDeterminant Cholesky SelfAdjointEigV2
    Identity StopGradient Rank GatherNd
"""
RULES.update({name: functools.partial(raw, name) for name in _SAME_IN_TENSORFLOW.split()})


def _to_output_type(op_type: str, *inputs: Tensor) -> Any:
    return raw(op_type, *inputs, Tout=writer().expected[0].dtype)


RULES.update(
    {name: functools.partial(_to_output_type, name) for name in ("Complex", "Real", "Imag", "ComplexAbs")}
)
RULES["AddN"] = lambda *inputs: raw("AddN", inputs)
RULES["Cast"] = lambda x, dtype: raw("Cast", x, DstT=dtype)
RULES["LogicalXor"] = lambda x, y: x != y
RULES["ClipByValue"] = lambda x, low, high: maximum(minimum(x, high), low)
RULES["MaximumGrad"] = lambda g, x, y: SELECT(x > y, g, SELECT(x == y, g / 2, 0))
RULES["SqrtGrad"] = lambda y, g: SELECT(g == 0, 0, g / (2 * y))
RULES["ReciprocalGrad"] = lambda y, g: SELECT(g == 0, 0, -g * y * y)
RULES["RsqrtGrad"] = lambda y, g: SELECT(g == 0, 0, g * y * y * y / -2)
RULES["WideDiv"] = lambda x, divisor: cast(cast(x, dt.float64) / divisor, x.dtype)


def _axes(axis: Any, rank: Tensor) -> Tensor:
    return arange(rank) if axis is None else ints(axis if isinstance(axis, tuple) else (axis,))


def _reduction(op_type: str, x: Tensor, axis: Any, keepdims: bool) -> Any:
    axes = ints(tuple(range(len(x._dims)))) if axis is None and x._dims is not None else _axes(axis, RANK(x))
    return raw(op_type, x, axes, keep_dims=bool(keepdims))


RULES.update(
    {
        name: functools.partial(_reduction, name)
        for name in ("Sum", "Mean", "Prod", "Max", "Min", "Any", "All")
    }
)
RULES["ArgMax"] = lambda x, axis, output_type: raw("ArgMax", x, ints(axis), output_type=output_type)
RULES["ArgMin"] = lambda x, axis, output_type: raw("ArgMin", x, ints(axis), output_type=output_type)


@rule("Cumsum")
def _cumsum(x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Any:
    return raw("Cumsum", x, ints(axis), exclusive=bool(exclusive), reverse=bool(reverse))


def _spread(g: Tensor, shape: Any, axis: Any, keepdims: bool, mean: bool) -> Tensor:
    sizes = ints(shape)
    axes = _axes(axis, rank := size(sizes)) % maximum(rank, 1)
    if mean:
        g = g / cast(reduce_prod(gather(sizes, axes)), g.dtype)
    if axis is not None and not keepdims:
        g = reshape(g, SCATTER_UPDATE(sizes, expand_dims(axes, -1), ones_like(axes)))
    return broadcast_to(g, shape)


RULES["SumGrad"] = functools.partial(_spread, mean=False)
RULES["MeanGrad"] = functools.partial(_spread, mean=True)


@rule("SumToShape")
def _sum_to_shape(x: Tensor, **attrs: Any) -> Tensor:
    vector = TensorSpec((None,), dt.int32)
    _, axes = raw("BroadcastGradientArgs", shape(x), ints(attrs["shape"]), like=[vector, vector])
    return reshape(raw("Sum", x, axes, like=x._spec.with_dims(None)), attrs["shape"])


@rule("ProdGrad")
def _product_of_others(x: Tensor, *directions: Tensor, axis: Any) -> Tensor:
    if directions:
        raise UnimplementedError(
            "ProdGrad, for a second derivative of reduce_prod, cannot be exported to TensorFlow"
        )
    zero, safe = x == 0, SELECT(x == 0, 1, x)
    other_zeros = reduce_sum(cast(zero, dt.int32), axis, keepdims=True) - cast(zero, dt.int32)
    return SELECT(other_zeros > 0, 0, reduce_prod(safe, axis, keepdims=True) / safe)


def _wide(x: Tensor) -> Tensor:
    """In double precision, which holds the square of any float32."""
    return cast(x, dt.complex128 if x.dtype.is_complex else dt.float64)


def _centered(x: Tensor, axis: Any) -> Tensor:
    return _wide(x) - reduce_mean(_wide(x), axis, keepdims=True)


def _variance(centered: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return reduce_mean(real_product(centered, centered), axis, keepdims)


def _length(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return sqrt(reduce_sum(real_product(x, x), axis, keepdims))


@rule("Variance")
def _rounded_variance(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return cast(_variance(_centered(x, axis), axis, keepdims), x.dtype.real_dtype)


@rule("StandardDeviation")
def _deviation(x: Tensor, axis: Any, keepdims: bool, epsilon: float) -> Tensor:
    return cast(sqrt(_variance(_centered(x, axis), axis, keepdims) + epsilon), x.dtype.real_dtype)


@rule("Standardize")
def _standardize(x: Tensor, axis: Any, epsilon: float) -> Tensor:
    centered = _centered(x, axis)
    return cast(divide_or_zero(centered, sqrt(_variance(centered, axis, True) + epsilon)), x.dtype)


@rule("EuclideanNorm")
def _norm(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return cast(_length(_wide(x), axis, keepdims), x.dtype.real_dtype)


@rule("L2Normalize")
def _normalize(x: Tensor, axis: Any, min_norm: float) -> Tensor:
    return cast(divide_or_zero(wide := _wide(x), maximum(_length(wide, axis, True), min_norm)), x.dtype)


@rule("GlobalNorm")
def _global_norm(*values: Tensor, wide: bool) -> Tensor:
    total = raw("AddN", [reduce_sum(x * x) for x in map(_wide, values)], like=TensorSpec((), dt.float64))
    return cast(sqrt(total), writer().expected[0].dtype)


@rule("MatMul")
def _matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Any:
    return raw("MatMul", a, b, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b))


@rule("BatchMatMulV2")
def _batch_matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Any:
    a, b = safe_conj(a) if transpose_a else a, safe_conj(b) if transpose_b else b
    return raw("BatchMatMulV2", a, b, adj_x=bool(transpose_a), adj_y=bool(transpose_b))


def _contract(operands: Any, terms: Any, output: str) -> Any:
    """TensorFlow's op takes one or two operands. A letter that its output repeats makes a diagonal."""
    while len(operands) > 2:
        wanted = "." + output + "".join(terms[2:])
        kept = "".join(letter for letter in dict.fromkeys(terms[0] + terms[1]) if letter in wanted)
        operands, terms = [_contract(operands[:2], terms[:2], kept), *operands[2:]], [kept, *terms[2:]]
    equation = f"{','.join(terms)}->{output}".replace(".", "...")
    return raw("Einsum", operands, equation=equation, like=operands[0]._spec.with_dims(None))


@rule("Einsum")
def _einsum(*operands: Tensor, equation: str) -> Any:
    return _contract(operands, *equations.parse(equation))


@rule("EinsumGrad")
def _einsum_gradient(g: Tensor, *others: Tensor, equation: str, index: int, shape: Any) -> Any:
    """The ellipsis is moved to the front, where the axes that it broadcast can be summed away."""
    terms, output = equations.parse(equation)
    own, blank = terms[index], ones(shape, g.dtype)
    letters = own.replace(".", "")
    whole = _contract(
        [g, *others, blank], [output, *without(terms, index), own], "." * ("." in equation) + letters
    )
    distinct = string.ascii_letters[: len(letters)]
    at = own.find(".")
    back, front = (distinct, distinct) if at < 0 else (f"{distinct[:at]}.{distinct[at:]}", f".{distinct}")
    summed = SUM_TO_SHAPE(whole, shape=static_shape(_contract([blank], [back], front)))
    return _contract([summed], [front], back)


@rule("MatrixSolve")
def _solve(matrix: Tensor, rhs: Tensor) -> Any:
    """TensorFlow's op does not broadcast."""
    by_matrix, by_rhs = (zeros_like(reduce_sum(x, (-2, -1), keepdims=True)) for x in (matrix, rhs))
    return raw("MatrixSolve", matrix + by_rhs, rhs + by_matrix)


RULES["Qr"] = lambda x, full_matrices: raw("Qr", x, full_matrices=bool(full_matrices))
RULES["Svd"] = lambda x, **flags: raw("Svd", x, **{name: bool(flag) for name, flag in flags.items()})
