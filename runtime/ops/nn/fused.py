"""Kernels that the fusion pass puts in place of several ops. Optimized graphs are never differentiated."""

from collections.abc import Mapping
from typing import Any

from ... import dtypes as dt
from ...backends.cpu.native import _channels, _direct
from ...core import attributes as attr
from ...core.opdef import Array
from ...core.registry import define, find_kernel
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..linalg import matmul_spec
from .activations import bias_add_spec

ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Elu", "Softplus")


def _spec(
    a: TensorSpec, b: TensorSpec, bias: TensorSpec, activation: str | None, **flags: bool
) -> TensorSpec:
    if activation is not None and activation not in ACTIVATIONS:
        raise InvalidArgumentError(f"activation must be None or one of {ACTIVATIONS}, got {activation!r}")
    return bias_add_spec(matmul_spec(a, b, **flags), bias, "NHWC")


def _kernel(
    a: Array, b: Array, bias: Array, transpose_a: bool, transpose_b: bool, activation: str | None
) -> Any:
    y = _direct.matmul(a, b, transpose_a, transpose_b)
    if bias.shape != y.shape[1:] or (activation is not None and activation not in ACTIVATIONS):
        raise ValueError
    _channels.add_bias_in_place(y, bias, activation == "Relu")
    return y if activation is None or activation == "Relu" else find_kernel(activation, "CPU")(y)


def _parts(attrs: Mapping[str, Any]) -> list[str]:
    return ["MatMul", "BiasAdd", *filter(None, [attrs["activation"]])]


FUSED_MATMUL = define(
    "_FusedMatMul",
    inputs={"a": "T", "b": "T", "bias": "T"},
    dtypes=dt.FLOATS,
    attrs={"transpose_a": attr.flag(False), "transpose_b": attr.flag(False), "activation": attr.text(None)},
    kernel=_kernel,
    infer=_spec,
    parts=_parts,
    differentiable=False,
    kernel_checks_shapes=True,
)
