"""A language model over sequences of several lengths, and greedy decoding from it."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

VOCABULARY = 9
rng = np.random.default_rng(1)
sentences = [(start + np.arange(length)) % 8 + 1 for start, length in rng.integers(3, 8, (12, 2))]
dataset = (
    tf.data.Dataset.from_generator(lambda: sentences, output_signature=tf.TensorSpec([None], tf.int32))
    .map(lambda ids: (ids[:-1], ids[1:]))
    .padded_batch(4)
)


class LanguageModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding = layers.Embedding(VOCABULARY, 6)
        self.lstm = layers.LSTM(8, return_sequences=True, return_state=True)
        self.dense = layers.Dense(VOCABULARY)

    def call(self, ids, states=None):
        x, h, c = self.lstm(self.embedding(ids), initial_state=states)
        return self.dense(x), [h, c]


model = LanguageModel()
model(tf.constant([[1]]))
model.set_weights([rng.normal(0, 0.3, w.shape) for w in model.get_weights()])
optimizer = keras.optimizers.RMSprop(0.03, clipnorm=1.0)


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
def train_step(inputs, targets):
    mask = tf.sequence_mask(tf.math.count_nonzero(targets, axis=1), dtype=tf.float32)
    with tf.GradientTape() as tape:
        logits, _ = model(inputs)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=logits)
        loss = tf.reduce_sum(losses * mask) / tf.reduce_sum(mask)
    # Keras would square and clip the embedding's gradient before it sums the rows of a repeated token.
    gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_weights)]
    optimizer.apply_gradients(zip(gradients, model.trainable_weights))
    return loss


@tf.function
def generate(token, length):
    tokens = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
    states = [tf.zeros([1, 8]), tf.zeros([1, 8])]
    for i in tf.range(length):
        logits, states = model(tf.reshape(token, [1, 1]), states=states)
        token = tf.argmax(logits[0, -1], output_type=tf.int32)
        tokens = tokens.write(i, token)
        if token == 8:
            break
    return tokens.stack()


for epoch in range(6):
    print("epoch", epoch, "perplexity", np.exp(np.mean([train_step(x, y) for x, y in dataset])))
print(generate(tf.constant(4), tf.constant(10)).numpy())
