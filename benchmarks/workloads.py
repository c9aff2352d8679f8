"""Models for the benchmarks. Each function builds one and returns a function that runs one training step."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .harness import Contender, Measure

Step = Callable[[], object]


def torch_at_its_best(name: str, setup: Callable[[], Measure]) -> list[Contender]:
    """Small work is often faster on one thread, so PyTorch runs both ways, and the faster is the peer."""
    return [Contender(name, setup), Contender(f"{name}, one thread", setup, {"OMP_NUM_THREADS": "1"})]


def batch_of(shape: Sequence[int], classes: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    return random.random(shape, np.float32), random.integers(0, classes, shape[0])


def tapewatch_step(model: Any, features: Any, labels: Any, traced: bool = False) -> Step:
    import tapewatch.runtime as tw

    x, y = tw.constant(features), tw.constant(labels)
    model(x)
    variables, optimizer = model.trainable_variables, tw.optimizers.Adam()

    def step(x: tw.Tensor, y: tw.Tensor) -> tw.Tensor:
        with tw.GradientTape() as tape:
            loss = tw.reduce_mean(tw.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    run = tw.function(step) if traced else step
    return lambda: run(x, y)


def tapewatch_mlp_step(sizes: Sequence[int], batch: int, traced: bool = False) -> Step:
    import tapewatch.runtime as tw

    model = tw.nn.Sequential([*(tw.nn.Dense(size, "relu") for size in sizes[1:-1]), tw.nn.Dense(sizes[-1])])
    return tapewatch_step(model, *batch_of((batch, sizes[0]), sizes[-1]), traced)


def torch_step(model: Any, x: Any, labels: Any) -> Step:
    import torch

    # Training for long on one batch leaves subnormal moments, which our kernel flushes too.
    torch.set_flush_denormal(True)
    y = torch.from_numpy(labels)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> object:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def torch_mlp_step(sizes: Sequence[int], batch: int) -> Step:
    import torch

    layers = [
        layer for pair in pairwise(sizes) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU(inplace=True))
    ]
    features, labels = batch_of((batch, sizes[0]), sizes[-1])
    return torch_step(torch.nn.Sequential(*layers[:-1]), torch.from_numpy(features), labels)


def tensorflow_mlp_step(sizes: Sequence[int], batch: int, jit_compile: bool = False) -> Step:
    import keras
    import tensorflow as tf

    x, y = map(tf.constant, batch_of((batch, sizes[0]), sizes[-1]))
    model = keras.Sequential(
        [*(keras.layers.Dense(size, "relu") for size in sizes[1:-1]), keras.layers.Dense(sizes[-1])]
    )
    model(x)
    variables, optimizer = model.trainable_variables, keras.optimizers.Adam()

    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    traced = tf.function(step, jit_compile=jit_compile)
    return lambda: traced(x, y)


def matrix_products(sizes: Sequence[int], batch: int, input_gradient: bool = False) -> Step:
    """The floor of an MLP's step: its matrix products in bare NumPy, and nothing else."""
    layers = [
        (np.ones((batch, m), np.float32), np.ones((m, n), np.float32), np.ones((batch, n), np.float32))
        for m, n in pairwise(sizes)
    ]

    def step() -> None:
        for index, (x, w, g) in enumerate(layers):
            x @ w
            x.T @ g
            if index or input_gradient:
                g @ w.T

    return step
