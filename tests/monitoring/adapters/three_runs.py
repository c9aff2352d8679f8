"""Trains in PyTorch, JAX and Keras at once, each behind an endpoint of its own, until standard input closes.

It prints the ports as JSON. At the first line of input, each learning rate becomes large enough to diverge.
"""

# ruff: noqa: E402
import gc
import json
import os
import sys
import threading
import time

sys.modules["tensorflow"] = None  # Keras would spend seconds importing it.
gc.disable()  # Until the imports are frozen. Collecting garbage among them would take seconds.

import jax
import keras
import numpy as np
import torch

from support.frameworks import digits
from tapewatch import exporters
from tapewatch.monitoring import CollectionRegistry, adapters

gc.freeze()
gc.enable()

X, LABELS = digits(128)
Y = np.eye(10, dtype=np.float32)[LABELS]
LOADER = [(X[:64], Y[:64]), (X[64:], Y[64:])]
diverge = threading.Event()


def next_rate():
    time.sleep(0.05)
    return 1e6 if diverge.is_set() else 0.01


def train_torch(registry):
    model = torch.nn.Linear(64, 10)
    optimizer = torch.optim.SGD(model.parameters())
    run = adapters.torch.watch(model, optimizer, ops_every=5, registry=registry)
    while True:
        for x, y in run.batches(LOADER):
            optimizer.param_groups[0]["lr"] = next_rate()
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(predicted := model(torch.tensor(x)), torch.tensor(y))
            loss.backward()
            optimizer.step()
            run.record_loss(loss)
        run.record_accuracy(np.mean(predicted.detach().numpy().argmax(1) == y.argmax(1)))


def train_jax(registry):
    @jax.jit
    def descend(weights, x, y, rate):
        loss, gradient = jax.value_and_grad(lambda w: ((x @ w - y) ** 2).mean())(weights)
        return weights - rate * gradient, {
            "loss": loss,
            "norm": jax.numpy.linalg.norm(gradient),
            "rate": rate,
        }

    step = adapters.jax.watch(
        descend, gradient_norm=lambda r: r[1]["norm"], learning_rate=lambda r: r[1]["rate"], registry=registry
    )
    weights = np.zeros((64, 10), np.float32)
    while True:
        for x, y in step.batches(LOADER):
            weights, _ = step(weights, x, y, next_rate())
        step.record_accuracy(np.mean(np.asarray(x @ weights).argmax(1) == y.argmax(1)))


def train_keras(registry):
    model = keras.Sequential([keras.layers.Dense(10)])
    model.compile(keras.optimizers.SGD(), "mse", metrics=["categorical_accuracy"])
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: next_rate()),
        adapters.keras.Callback(batch_size=64, registry=registry),
    ]
    model.fit(X, Y, 64, epochs=1_000_000, callbacks=callbacks, verbose=0)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    ports = {}
    for name, train in {"torch": train_torch, "jax": train_jax, "keras": train_keras}.items():
        getattr(adapters, name)
        ports[name] = exporters.serve_prometheus(port=0, registry=(own := CollectionRegistry())).port
        threading.Thread(target=train, args=[own], daemon=True).start()
    print(json.dumps(ports), flush=True)
    for _ in sys.stdin:
        diverge.set()
    os._exit(0)
