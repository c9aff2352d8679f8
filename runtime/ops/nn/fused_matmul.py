"""Ops that the fusion pass puts in place of several ops. Optimized graphs are never differentiated."""

import operator
from collections.abc import Mapping
from typing import Any

from ... import dtypes as dt
from ...core import attributes as attr
from ...core import costs
from ...core.registry import define
from ...errors import InvalidArgumentError
from ...shapes import TensorSpec
from ..algebra.linalg import matmul_spec
from .activations import bias_add_spec

ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Elu", "Softplus")


def _spec(
    a: TensorSpec, b: TensorSpec, bias: TensorSpec, activation: str | None, **flags: bool
) -> TensorSpec:
    if activation is not None and activation not in ACTIVATIONS:
        raise InvalidArgumentError(f"activation must be None or one of {ACTIVATIONS}, got {activation!r}")
    return bias_add_spec(matmul_spec(a, b, **flags), bias, "NHWC")


def _replaced_ops(attrs: Mapping[str, Any]) -> list[str]:
    return ["MatMul", "BiasAdd", *filter(None, [attrs["activation"]])]


def _flops(call: costs.Call) -> float:
    return costs.product_flops(call) + costs.size(call.outputs[0]) * (2 if call.attrs["activation"] else 1)


FUSED_MATMUL = define(
    "_FusedMatMul",
    cost=costs.Cost(_flops, key=operator.itemgetter("activation")),
    inputs={"a": "T", "b": "T", "bias": "T"},
    dtypes=dt.FLOATS,
    attrs={"transpose_a": attr.flag(False), "transpose_b": attr.flag(False), "activation": attr.text(None)},
    infer=_spec,
    parts=_replaced_ops,
    differentiable=False,
    kernel_checks_shapes=True,
)
