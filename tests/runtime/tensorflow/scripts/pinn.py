"""A physics-informed network for Burgers' equation, in double precision."""

import sys

import numpy as np
import tensorflow as tf

DTYPE = "float64"
rng = np.random.default_rng(4)
viscosity = tf.constant(0.01 / np.pi, dtype=DTYPE)
t_grid, x_grid = tf.meshgrid(tf.linspace(tf.cast(0, DTYPE), 1, 5), tf.linspace(tf.cast(-1, DTYPE), 1, 6))
collocation = tf.stack([tf.reshape(t_grid, [-1]), tf.reshape(x_grid, [-1])], axis=1)
x_start = tf.constant(rng.uniform(-1, 1, (10, 1)))


class Network(tf.Module):
    def __init__(self, sizes, name=None):
        super().__init__(name=name)
        with self.name_scope:
            self.kernels = [
                tf.Variable(rng.normal(0, 0.5, shape), name="w") for shape in zip(sizes, sizes[1:])
            ]
            self.biases = [tf.Variable(tf.zeros([size], dtype=DTYPE), name="b") for size in sizes[1:]]

    def __call__(self, t, x):
        h = tf.concat([t, x], axis=1)
        for depth, (w, b) in enumerate(zip(self.kernels, self.biases)):
            h = tf.add(tf.matmul(h, w), b)
            if depth < len(self.kernels) - 1:
                h = tf.tanh(h)
        return h


network = Network([2, 8, 8, 1])


def residual():
    with tf.GradientTape(persistent=True) as tape:
        t, x = collocation[:, 0:1], collocation[:, 1:2]
        tape.watch([t, x])
        u = network(t, x)
        u_x = tape.gradient(u, x)
    u_t, u_xx = tape.gradient(u, t), tape.gradient(u_x, x)
    del tape
    return u_t + u * u_x - viscosity * u_xx


def compute_loss():
    misfit = network(tf.zeros_like(x_start), x_start) + tf.sin(np.pi * x_start)
    return tf.reduce_mean(tf.square(residual())) + tf.reduce_mean(tf.square(misfit))


schedule = tf.keras.optimizers.schedules.PiecewiseConstantDecay([10], [1e-2, 1e-3])
optimizer = tf.keras.optimizers.Adam(learning_rate=schedule)


@tf.function
def train(steps):
    loss = tf.constant(np.inf, DTYPE)
    for step in tf.range(steps):
        with tf.GradientTape() as tape:
            loss = compute_loss()
        tf.debugging.assert_all_finite(loss, "The loss diverged")
        optimizer.apply_gradients(
            zip(tape.gradient(loss, network.trainable_variables), network.trainable_variables)
        )
        if step % 5 == 0:
            tf.print("step", step, "loss", loss, output_stream=sys.stdout)
    return loss


optimizer.build(network.trainable_variables)
print(f"final loss {train(tf.constant(16)):10.8e}")
