"""Rules for activations, losses, convolution and pooling."""

import functools
from typing import Any

from ...core._tensor import Tensor
from ...core.registry import find_op
from ...errors import UnimplementedError
from ...ops.algebra.linalg import MATMUL
from ...ops.elementwise.arithmetic import exp, log, log1p
from ...ops.elementwise.selection import SELECT
from ...ops.extremes import reduce_max
from ...ops.lookup.gathering import one_hot
from ...ops.nn.activations import _CUBIC, _LINEAR, CHANNEL_AXES, bias_add, log_softmax, relu, softmax
from ...ops.nn.pooling import MAX_POOL
from ...ops.nn.windows import spatial_pair
from ...ops.reduction import reduce_sum
from ...ops.sizes import rank_of, size_of
from .writer import RULES, ints, raw, rule

RULES["LeakyRelu"] = lambda x, alpha: SELECT(x > 0, x, x * alpha)
RULES["LeakyReluGrad"] = lambda g, x, alpha: SELECT(x > 0, g, g * alpha)
RULES["ReluGrad"] = lambda g, y: SELECT(y > 0, g, 0)
RULES["TanhGrad"] = lambda y, g: g * (1 - y * y)
RULES["SigmoidGrad"] = lambda y, g: g * y * (1 - y)
RULES["GeluLogit"] = lambda x: x * (_LINEAR + _CUBIC * x * x)
RULES["SigmoidCrossEntropyWithLogits"] = lambda x, labels: relu(x) - x * labels + log1p(exp(-abs(x)))


@rule("BiasAdd")
def _bias_add(x: Tensor, bias: Tensor, data_format: str) -> Any:
    if CHANNEL_AXES[data_format] == -1:
        return raw("BiasAdd", x, bias)
    return x + bias[(..., *[None] * (rank_of(x, "exporting BiasAdd") - 2))]


@rule("BiasAddGrad")
def _bias_gradient(g: Tensor, data_format: str) -> Tensor:
    rank = rank_of(g, "exporting BiasAddGrad")
    return reduce_sum(g, [axis for axis in range(rank) if axis != CHANNEL_AXES[data_format] % rank])


@rule("_FusedMatMul")
def _dense(a: Tensor, b: Tensor, bias: Tensor, activation: str | None, **flags: Any) -> Tensor:
    y = bias_add(MATMUL(a, b, **flags), bias)
    return y if activation is None else find_op(activation)(y)


@rule("Softmax")
def _softmax(logits: Tensor, axis: int) -> Any:
    return raw("Softmax", logits) if axis == -1 else exp(log_softmax(logits, axis))


@rule("LogSoftmax")
def _log_softmax(logits: Tensor, axis: int) -> Any:
    if axis == -1:
        return raw("LogSoftmax", logits)
    shifted = logits - reduce_max(logits, axis, keepdims=True)
    return shifted - log(reduce_sum(exp(shifted), axis, keepdims=True))


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(logits: Tensor, labels: Tensor, axis: int = -1) -> Tensor:
    """A class that is masked by a logit of minus infinity adds nothing."""
    return -reduce_sum(SELECT(labels == 0, 0, labels * log_softmax(logits, axis)), axis)


def _one_hot_like(labels: Tensor, logits: Tensor) -> Tensor:
    return one_hot(labels, size_of(logits, -1), dtype=logits.dtype)


@rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return _cross_entropy(logits, _one_hot_like(labels, logits))


@rule("SparseSoftmaxCrossEntropyWithLogitsGrad")
def _sparse_gradient(logits: Tensor, labels: Tensor, g: Tensor) -> Tensor:
    return (softmax(logits) - _one_hot_like(labels, logits)) * g[..., None]


def _window(padding: Any, data_format: str, **pairs: Any) -> dict[str, Any]:
    attrs: dict[str, Any] = {name: [1, *spatial_pair(name, value), 1] for name, value in pairs.items()}
    if isinstance(padding, str):
        return attrs | {"padding": padding}
    return attrs | {"padding": "EXPLICIT", "explicit_paddings": [n for pair in padding for n in pair]}


RULES["Conv2D"] = lambda x, filters, **attrs: raw("Conv2D", x, filters, **_window(**attrs))
RULES["MaxPool"] = lambda x, **attrs: raw("MaxPool", x, **_window(**attrs))
RULES["AvgPool"] = lambda x, **attrs: raw("AvgPool", x, **_window(**attrs))
RULES["AvgPoolGrad"] = lambda g, shape, **attrs: raw("AvgPoolGrad", ints(shape), g, **_window(**attrs))


def _by_winners(op_type: str, x: Tensor, g: Tensor, **attrs: Any) -> Any:
    return raw(op_type, x, MAX_POOL(x, **attrs), g, **_window(**attrs))


RULES.update({name: functools.partial(_by_winners, name) for name in ("MaxPoolGrad", "MaxPoolGradGrad")})


def _backprop(op_type: str, inputs: Any, image_dims: Any, filter_dims: Any, attrs: dict[str, Any]) -> Any:
    window = _window(**attrs)
    sizes = [dims[at] for dims, at in ((image_dims, 3), (filter_dims, 2)) if isinstance(dims, tuple)]
    if max(window["dilations"]) > 1 or len({size for size in sizes if type(size) is int}) > 1:
        raise UnimplementedError(
            f"{op_type} with dilations or groups cannot be exported: TensorFlow's CPU kernel has neither"
        )
    return raw(op_type, *inputs, **window)


@rule("Conv2DBackpropInput")
def _backprop_input(filters: Tensor, g: Tensor, input_sizes: Any, **attrs: Any) -> Any:
    return _backprop(
        "Conv2DBackpropInput", (ints(input_sizes), filters, g), input_sizes, filters._dims, attrs
    )


@rule("Conv2DBackpropFilter")
def _backprop_filter(x: Tensor, g: Tensor, filter_sizes: Any, **attrs: Any) -> Any:
    return _backprop("Conv2DBackpropFilter", (x, ints(filter_sizes), g), x._dims, filter_sizes, attrs)
