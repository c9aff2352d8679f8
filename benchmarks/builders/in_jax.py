"""The models in plain JAX, with the whole step in one `jax.jit`. BatchNorm keeps no moving statistics here."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..architectures import Layer, Model
from ..workloads import Step


def _weights(layer: Layer, draw: np.random.Generator) -> list[Any]:
    taken, given = layer.taken, layer.given
    if layer.kind == "residual":
        return [[_weights(each, draw) for each in layers] for layers in (layer.branch, layer.shortcut)]
    shapes: list[tuple[int, ...]] = {
        "attention": [(taken, 3 * taken), (3 * taken,), (taken, taken), (taken,)],
        "batch_norm": [(taken,), (taken,)],
        "conv": [(layer.size, layer.size, taken // layer.groups, given), *[(given,)] * layer.bias],
        "dense": [(taken, given), (given,)],
        "embedding": [(taken, given)],
        "layer_norm": [(taken,), (taken,)],
        "lstm": [(taken, 4 * given), (given, 4 * given), (4 * given,)],
        "positions": [(layer.size, taken)],
    }.get(layer.kind, [])
    return [jnp.asarray(0.05 * draw.standard_normal(shape, np.float32)) for shape in shapes]


def _conv(layer: Layer, w: Any, x: Any) -> Any:
    y = jax.lax.conv_general_dilated(
        x, w[0], (layer.stride,) * 2, "SAME", None, None, ("NHWC", "HWIO", "NHWC"), layer.groups
    )
    return y + w[1] if layer.bias else y


def _attention(layer: Layer, w: Any, x: Any) -> Any:
    q, k, v = (part.reshape(*x.shape[:2], layer.size, -1) for part in jnp.split(x @ w[0] + w[1], 3, -1))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w[2] + w[3]


def _lstm(layer: Layer, w: Any, x: Any) -> Any:
    def advance(state: Any, inputs: Any) -> Any:
        enter, keep, new, leave = jnp.split(inputs + state[0] @ w[1], 4, -1)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
        output = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (output, cell), output

    zeros = jnp.zeros((len(x), layer.given))
    return jax.lax.scan(advance, (zeros, zeros), x.swapaxes(0, 1) @ w[0] + w[2])[1].swapaxes(0, 1)


def _max_pool(layer: Layer, w: Any, x: Any) -> Any:
    window, strides = ((1, number, number, 1) for number in (layer.size, layer.stride))
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, strides, "SAME")


_APPLY: dict[str, Any] = {
    "attention": _attention,
    "batch_norm": lambda layer, w, x: jax.nn.standardize(x, (0, 1, 2)) * (1 + w[0]) + w[1],
    "conv": _conv,
    "dense": lambda layer, w, x: x @ w[0] + w[1],
    "embedding": lambda layer, w, x: w[0][x],
    "flatten": lambda layer, w, x: x.reshape(len(x), -1),
    "gelu": lambda layer, w, x: jax.nn.gelu(x, approximate=False),
    "layer_norm": lambda layer, w, x: jax.nn.standardize(x, -1) * (1 + w[0]) + w[1],
    "lstm": _lstm,
    "max_pool": _max_pool,
    "mean": lambda layer, w, x: x.mean((1, 2)),
    "positions": lambda layer, w, x: x + w[0],
    "relu": lambda layer, w, x: jax.nn.relu(x),
    "residual": lambda layer, w, x: _sequence(layer.branch, w[0], x) + _sequence(layer.shortcut, w[1], x),
}


def _sequence(layers: Sequence[Layer], weights: Any, x: Any) -> Any:
    for layer, own in zip(layers, weights, strict=True):
        x = _APPLY[layer.kind](layer, own, x)
    return x


def step(model: Model) -> Step:
    def loss(weights: Any, x: Any, y: Any) -> Any:
        logits = _sequence(model.layers, weights, x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()

    def train(state: Any, x: Any, y: Any) -> Any:
        count, weights, means, squares = state
        gradients, count = jax.grad(loss)(weights, x, y), count + 1
        means = jax.tree.map(lambda m, g: m + 0.1 * (g - m), means, gradients)
        squares = jax.tree.map(lambda v, g: v + 0.001 * (g * g - v), squares, gradients)
        rate = 0.001 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-7), weights, means, squares)
        return count, weights, means, squares

    draw = np.random.default_rng(0)
    weights = [_weights(layer, draw) for layer in model.layers]
    state = jnp.zeros(()), weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    batch, jitted = tuple(map(jnp.asarray, model.batch())), jax.jit(train, donate_argnums=0)

    def run() -> None:
        nonlocal state
        state = jax.block_until_ready(jitted(state, *batch))

    return run
