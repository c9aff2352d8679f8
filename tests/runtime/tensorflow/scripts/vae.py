"""A convolutional variational autoencoder."""

import numpy as np
import tensorflow as tf

LATENT = 2
rng = np.random.default_rng(2)
images = np.where(rng.random((24, 8, 8, 1)) > np.linspace(0, 1, 8)[:, None], 1.0, 0.0).astype("float32")


class VAE(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = tf.keras.Sequential(
            [
                tf.keras.layers.InputLayer(shape=(8, 8, 1)),
                tf.keras.layers.Conv2D(filters=4, kernel_size=3, strides=(2, 2), activation="relu"),
                tf.keras.layers.Flatten(),
                tf.keras.layers.Dense(2 * LATENT),
            ]
        )
        self.decoder = tf.keras.Sequential(
            [
                tf.keras.Input(shape=(LATENT,)),
                tf.keras.layers.Dense(units=4 * 4 * 3, activation=tf.nn.relu),
                tf.keras.layers.Reshape(target_shape=(4, 4, 3)),
                tf.keras.layers.Conv2DTranspose(filters=1, kernel_size=3, strides=2, padding="same"),
            ]
        )

    def encode(self, x):
        return tf.split(self.encoder(x), num_or_size_splits=2, axis=1)

    def decode(self, z, apply_sigmoid=False):
        logits = self.decoder(z)
        if apply_sigmoid:
            return tf.sigmoid(logits)
        return logits


def log_density(sample, mean, logvar):
    return tf.reduce_sum(
        -0.5 * ((sample - mean) ** 2.0 * tf.exp(-logvar) + logvar + tf.math.log(2 * np.pi)), axis=1
    )


def negative_elbo(model, x, noise):
    mean, logvar = model.encode(x)
    z = noise * tf.exp(logvar * 0.5) + mean
    error = tf.nn.sigmoid_cross_entropy_with_logits(logits=model.decode(z), labels=x)
    return tf.reduce_mean(
        tf.reduce_sum(error, axis=[1, 2, 3]) - log_density(z, 0.0, 0.0) + log_density(z, mean, logvar)
    )


@tf.function
def train_step(model, x, noise, optimizer):
    with tf.GradientTape() as tape:
        loss = negative_elbo(model, x, noise)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    return loss


model = VAE()
for variable in model.trainable_variables:
    variable.assign(rng.normal(0, 0.2, variable.shape))
optimizer = tf.keras.optimizers.Adam(1e-2)
for epoch in range(3):
    elbo = tf.keras.metrics.Mean()
    for x in tf.data.Dataset.from_tensor_slices(images).batch(8, drop_remainder=True):
        elbo(-train_step(model, x, rng.normal(size=(8, LATENT)).astype("float32"), optimizer))
    print("Epoch: {}, ELBO: {}".format(epoch, elbo.result()))
grid = tf.stack(tf.meshgrid(tf.linspace(-1.0, 1.0, 2), tf.linspace(-1.0, 1.0, 2)), axis=-1)
print(tf.reduce_mean(model.decode(tf.reshape(grid, [-1, LATENT]), apply_sigmoid=True), [1, 2, 3]).numpy())
