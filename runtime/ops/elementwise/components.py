"""The components of a number: sign and magnitude, real and imaginary."""

import math

import numpy as np

from ... import dtypes as dt
from ... import shapes
from ...core import costs
from ...core._dispatch import Op
from ...core._tape import Record
from ...core._tensor import Operand, Tensor
from ...core.conversion import TensorLike, convert_to_tensor
from ...core.opdef import Array
from ...core.registry import define
from ...shapes import TensorSpec
from ..creation import zeros_like
from ..families import elementwise, linear, safe_conj
from .arithmetic import CONJ, cast, divide_no_nan
from .selection import SELECT

sign = elementwise("Sign", np.sign, dtypes=dt.REALS, partials=[zeros_like])
ABS = elementwise("Abs", np.abs, dtypes=dt.REALS, saves=("x",), partials=[lambda t, x: t * sign(x)])


def _real_spec(x: TensorSpec) -> TensorSpec:
    return x.with_dtype(x.dtype.real_dtype)


def _complex_spec(real: TensorSpec, imag: TensorSpec) -> TensorSpec:
    return TensorSpec.of(
        shapes.broadcast(real.dims, imag.dims), dt.as_dtype(f"complex{real.dtype.size * 16}")
    )


def _complex(real: Array, imag: Array) -> Array:
    # `real + 1j * imag` would turn an infinite imaginary part into a NaN real one.
    result = np.empty(np.broadcast(real, imag).shape, f"c{real.itemsize * 2}")
    result.real, result.imag = real, imag
    return result


COMPLEX: Op = linear(
    "Complex",
    cost=costs.COPY,
    inputs={"real": "T", "imag": "T"},
    dtypes=dt.FLOATS,
    kernel=_complex,
    infer=_complex_spec,
    transpose=lambda op, g: (REAL(g), IMAG(g)),
    broadcasts=True,
    kernel_checks_shapes=True,
)
REAL: Op = linear(
    "Real",
    cost=costs.COPY,
    dtypes=dt.COMPLEX,
    kernel=lambda x: x.real.copy(),
    infer=_real_spec,
    transpose=lambda op, g: COMPLEX(g, 0),
    kernel_checks_shapes=True,
)
IMAG: Op = linear(
    "Imag",
    cost=costs.COPY,
    dtypes=dt.COMPLEX,
    kernel=lambda x: x.imag.copy(),
    infer=_real_spec,
    transpose=lambda op, g: COMPLEX(0, g),
    kernel_checks_shapes=True,
)


def _direction(op: Record) -> Tensor:
    x, magnitude = op.saved
    return divide_no_nan(x, cast(magnitude, x.dtype))


COMPLEX_ABS = define(
    "ComplexAbs",
    cost=costs.per_output(4),
    inputs={"x": "T"},
    dtypes=dt.COMPLEX,
    kernel=np.abs,
    infer=_real_spec,
    saves=("x", "y"),
    vjp=lambda op, g: COMPLEX(g, 0) * _direction(op),
    jvp=lambda op, t: REAL(t * CONJ(_direction(op))),
    kernel_checks_shapes=True,
)


def absolute(x: TensorLike, name: str | None = None) -> Tensor:
    """The magnitude, which for a complex number is real."""
    operand = x if isinstance(x, Operand) else convert_to_tensor(x)
    return (COMPLEX_ABS if operand.dtype.is_complex else ABS)(operand, name=name)


def real(input: TensorLike, name: str | None = None) -> Tensor:
    tensor = convert_to_tensor(input)
    return REAL(tensor, name=name) if tensor.dtype.is_complex else tensor


def imag(input: TensorLike, name: str | None = None) -> Tensor:
    tensor = convert_to_tensor(input)
    return IMAG(tensor, name=name) if tensor.dtype.is_complex else zeros_like(tensor, name=name)


def real_product(a: Tensor, b: Tensor) -> Tensor:
    """The terms of a dot product in which a complex number counts as a pair of real ones."""
    return real(a * safe_conj(b))


def divide_or_zero(x: Tensor, length: Tensor) -> Tensor:
    """Dividing by infinity gives the 0 that stands for the slope at a kink, with no pass over `x` to select it."""
    return x / cast(SELECT(length == 0, math.inf, length), x.dtype)
