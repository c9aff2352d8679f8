"""Fitting a Kalman filter by its likelihood, and checking the fit with a Gaussian process."""

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(9)
observations = tf.constant(
    np.cumsum(np.cumsum(rng.normal(0, 0.1, 15)))[:, None] + rng.normal(0, 0.3, (15, 1)), "float32"
)
transition, emission = tf.constant([[1.0, 1.0], [0.0, 1.0]]), tf.constant([[1.0, 0.0]])
log_noise = tf.Variable([0.0, 0.0])


@tf.custom_gradient
def clipped_gradient(x):
    return tf.identity(x), lambda upstream: tf.clip_by_value(upstream, -3.0, 3.0)


def log_likelihood():
    process, sensor = tf.unstack(tf.exp(clipped_gradient(tf.convert_to_tensor(log_noise))))

    def step(carry, y):
        mean, covariance, _ = carry
        mean = transition @ mean
        covariance = transition @ covariance @ tf.transpose(transition) + tf.linalg.diag([process, process])
        variance = emission @ tf.matmul(covariance, emission, transpose_b=True) + sensor
        surprise = y[:, None] - emission @ mean
        gain = tf.transpose(tf.linalg.solve(variance, emission @ covariance))
        term = -0.5 * (
            tf.math.log(tf.linalg.det(variance)) + tf.squeeze(surprise**2 @ tf.linalg.inv(variance))
        )
        return mean + gain @ surprise, (tf.eye(2) - gain @ emission) @ covariance, term

    means, _, terms = tf.scan(step, observations, initializer=(tf.zeros([2, 1]), tf.eye(2), 0.0))
    return tf.reduce_sum(terms), means[:, 0, 0]


@tf.function
def improve():
    with tf.GradientTape() as tape:
        value, _ = log_likelihood()
    log_noise.assign_add(0.1 * tape.gradient(value, log_noise))
    return value


print([round(float(improve()), 3) for _ in range(6)])
log_noise[0].assign(tf.maximum(log_noise[0], -1.5))
_, path = log_likelihood()

times = tf.range(15, dtype=tf.float32)
kernel = tf.map_fn(lambda t: tf.exp(-0.5 * tf.square((t - times) / 4)), times)
factor = tf.linalg.cholesky(kernel + 0.1 * tf.eye(15))
smooth = tf.squeeze(kernel @ tf.linalg.cholesky_solve(factor, observations), axis=-1)
tf.debugging.assert_shapes([(smooth, ("T",)), (path, ("T",))])
print("largest gap", tf.reduce_max(tf.abs(smooth - path)).numpy(), "trace", tf.linalg.trace(factor).numpy())
