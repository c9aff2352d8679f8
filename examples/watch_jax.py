"""A JAX loop whose progress and compilations are on /metrics. Only the digits come from tapewatch's runtime."""

import jax
import jax.numpy as jnp
import numpy as np

from tapewatch import exporters
from tapewatch.monitoring.adapters.jax import watch
from tapewatch.runtime.training import load_digits

data = load_digits()
x_train, x_test = (np.float32(part.features / 16).reshape(-1, 64) for part in (data.train, data.test))
loader = [(x_train[at : at + 64], data.train.labels[at : at + 64]) for at in range(0, len(x_train), 64)]
random = np.random.default_rng(0)
params = [jnp.asarray(random.normal(0, 0.15, shape), jnp.float32) for shape in ((64, 64), (64, 10))]


def predict(params, x):
    return jax.nn.relu(x @ params[0]) @ params[1]


def cross_entropy(params, x, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(predict(params, x)), y[:, None], axis=1).mean()


@jax.jit
def train_step(params, x, y):
    loss, gradients = jax.value_and_grad(cross_entropy)(params, x, y)
    return jax.tree.map(lambda p, g: p - 0.3 * g, params, gradients), loss


with exporters.serve_prometheus(port=0) as server, watch(train_step) as step:
    print("Metrics at", server.url)
    for _ in range(20):
        for x, y in step.batches(loader):
            params, loss = step(params, x, y)

    accuracy = np.mean(np.argmax(predict(params, x_test), axis=1) == data.test.labels)
    step.record_accuracy(accuracy, split="test")
print(f"Test accuracy {accuracy:.2%}")
