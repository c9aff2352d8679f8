"""Lowerings of matrix products, einsum and attention."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....ops.algebra import equations
from ....ops.algebra.einsum import inserted
from .table import RULES, Value, lowers, transposed


@lowers("MatMul", "BatchMatMulV2", product=True)
def _matmul(a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    return jnp.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)


@lowers("_FusedMatMul", product=True)
def _fused_matmul(a: Value, b: Value, bias: Value, activation: str | None, **attrs: bool) -> Value:
    y = _matmul(a, b, **attrs) + bias
    return y if activation is None else RULES[activation].lower(y)


@lowers("Einsum", product=True)
def _einsum(*operands: Value, equation: str) -> Value:
    terms, output = equations.plan(equation, tuple(x.shape for x in operands))[:2]
    return jnp.einsum(f"{','.join(terms)}->{output}", *operands)


@lowers("EinsumGrad", product=True)
def _einsum_grad(g: Value, *others: Value, equation: str, index: int, shape: tuple[int, ...]) -> Value:
    return transposed(lambda x: _einsum(*inserted(others, index, x), equation=equation), shape, g)


def fused_attention(device: Any, op_type: str, inputs: Sequence[Value], attrs: dict[str, Any]) -> Any:
    """XLA's fused attention or its gradient as a function of the float inputs, or None where that does not apply.

    It has no dropout, its softmax is float32, and a query that a mask leaves nothing would not give zeros.
    """
    *_, query, key, value, mask, _ = inputs
    unmasked = isinstance(mask, np.ndarray) and mask.all()
    if attrs["rate"] or not unmasked or query.dtype == np.float64 or key.shape != value.shape or not key.size:
        return None

    def attend(query: Value, key: Value, value: Value) -> Value:
        size = query.shape[-1]
        fits_cudnn = (
            float(getattr(device, "compute_capability", 0) if "NVIDIA" in device.device_kind else 0) >= 8
            and query.dtype.itemsize == 2
            and size % 8 == 0
            and size <= 128
            and query.shape[1] == key.shape[1]
            and query.shape[1] % 2 == 0
        )
        return jax.nn.dot_product_attention(
            query, key, value, scale=attrs["scale"], is_causal=bool(attrs["causal"]),
            implementation="cudnn" if fits_cudnn else "xla",
        )  # fmt: skip

    return attend if op_type == "Attention" else functools.partial(_pulled_back, attend)


def _pulled_back(attend: Any, g: Value, *operands: Value) -> Sequence[Value]:
    return jax.vjp(attend, *operands)[1](g)
