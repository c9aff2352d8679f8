"""A convolutional classifier, trained by a loop of its own over tf.data."""

import numpy as np
import tensorflow as tf
from tensorflow.keras import Model
from tensorflow.keras.layers import BatchNormalization, Conv2D, Dense, Flatten, MaxPooling2D

rng = np.random.default_rng(0)
labels = rng.integers(3, size=80)
images = (rng.random((80, 8, 8)) * 100 + labels[:, None, None] * np.eye(8) * 70).astype("uint8")


def normalize(image, label):
    return tf.cast(image, tf.float32)[..., tf.newaxis] / 255.0, label


examples = tf.data.Dataset.from_tensor_slices((images, labels)).map(
    normalize, num_parallel_calls=tf.data.AUTOTUNE
)
train_ds = examples.skip(20).cache().batch(16).prefetch(tf.data.AUTOTUNE)
test_ds = examples.take(20).shuffle(20).batch(10)


class Classifier(Model):
    def __init__(self):
        super().__init__()
        self.conv = Conv2D(4, 3, activation="relu")
        self.norm = BatchNormalization(momentum=0.5)
        self.pool = MaxPooling2D()
        self.flatten = Flatten()
        self.logits = Dense(3)

    def call(self, x, training=False):
        x = self.norm(self.conv(x), training=training)
        return self.logits(self.flatten(self.pool(x)))


model = Classifier()
model(tf.zeros([1, 8, 8, 1]))
for variable in model.trainable_variables:
    variable.assign(rng.normal(0, 0.3, variable.shape))

loss_object = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
optimizer = tf.keras.optimizers.Adam(0.01)
train_loss = tf.keras.metrics.Mean(name="train_loss")
test_accuracy = tf.keras.metrics.SparseCategoricalAccuracy(name="test_accuracy")


@tf.function
def train_step(images, labels):
    with tf.GradientTape() as tape:
        loss = loss_object(labels, model(images, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    train_loss(loss)


@tf.function
def evaluate(dataset):
    for images, labels in dataset:
        test_accuracy.update_state(labels, model(images, training=False))


print(f"{len(train_ds)} batches, {model.count_params()} parameters")
for epoch in range(3):
    train_loss.reset_state()
    test_accuracy.reset_state()
    for batch in train_ds:
        train_step(*batch)
    evaluate(test_ds)
    print(f"Epoch {epoch + 1}, loss {train_loss.result():.5f}, accuracy {test_accuracy.result() * 100:.1f}")
