"""A GAN on points of a circle, with a gradient penalty."""

import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

rng = np.random.default_rng(3)
angles = rng.uniform(0, 2 * np.pi, 64)
points = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)


def make_generator():
    model = tf.keras.Sequential()
    model.add(layers.Dense(16, use_bias=False, input_shape=(3,)))
    model.add(layers.BatchNormalization())
    model.add(layers.LeakyReLU())
    assert model.output_shape == (None, 16)
    model.add(layers.Dense(2, activation="tanh"))
    return model


generator = make_generator()
critic = tf.keras.models.Sequential([layers.Dense(16, input_dim=2), layers.LeakyReLU(0.2), layers.Dense(1)])
for variable in generator.trainable_variables + critic.trainable_variables:
    variable.assign(rng.normal(0, 0.4, variable.shape))

cross_entropy = tf.keras.losses.BinaryCrossentropy(from_logits=True)
generator_optimizer = tf.keras.optimizers.Adam(1e-3, beta_1=0.5)
critic_optimizer = tf.keras.optimizers.SGD(learning_rate=0.05, momentum=0.9)


def gradient_penalty(real, fake, mix):
    between = real + mix * (fake - real)
    with tf.GradientTape() as tape:
        tape.watch(between)
        scores = critic(between, training=True)
    slopes = tf.norm(tape.gradient(scores, [between])[0], axis=1)
    return tf.reduce_mean((slopes - 1.0) ** 2)


@tf.function
def train_step(real, noise, mix):
    with tf.GradientTape() as generator_tape, tf.GradientTape() as critic_tape:
        fake = generator(noise, training=True)
        on_real, on_fake = critic(real, training=True), critic(fake, training=True)
        generator_loss = cross_entropy(tf.ones_like(on_fake), on_fake)
        critic_loss = cross_entropy(tf.ones_like(on_real), on_real) + cross_entropy(
            tf.zeros_like(on_fake), on_fake
        )
        critic_loss += 0.5 * gradient_penalty(real, fake, mix)
    gradients = critic_tape.gradient(critic_loss, critic.trainable_variables)
    critic_optimizer.apply_gradients(zip(gradients, critic.trainable_variables))
    gradients = generator_tape.gradient(generator_loss, generator.trainable_variables)
    generator_optimizer.apply_gradients(zip(gradients, generator.trainable_variables))
    return {"generator": generator_loss, "critic": critic_loss}


for step, real in tf.data.Dataset.from_tensor_slices(points).repeat(2).batch(32).enumerate():
    losses = train_step(real, rng.normal(size=(32, 3)), tf.constant(rng.random((32, 1)), dtype=tf.float32))
    print("step %d: %.5f %.5f" % (step, losses["generator"], losses["critic"]))
print(generator(np.ones((1, 3)), training=False).numpy())
