"""A causal transformer made of layers of its own, with a schedule of its own."""

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(7)
WIDTH, HEADS, VOCABULARY = 8, 2, 7


def positional_encoding(length, depth):
    angles = np.arange(length)[:, np.newaxis] / 10000 ** (np.arange(depth / 2)[np.newaxis, :] / (depth / 2))
    return tf.cast(np.concatenate([np.sin(angles), np.cos(angles)], axis=-1), dtype=tf.float32)


class SelfAttention(tf.keras.layers.Layer):
    def __init__(self, heads, **kwargs):
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, input_shape):
        width = input_shape[-1]
        self.projection = self.add_weight(name="qkv", shape=(3, width, width), initializer="glorot_uniform")
        self.scale = self.add_weight(
            shape=(), initializer=tf.keras.initializers.Constant(0.5), trainable=False
        )
        super().build(input_shape)

    def split_heads(self, x):
        x = tf.reshape(x, (tf.shape(x)[0], -1, self.heads, x.shape[-1] // self.heads))
        return tf.transpose(x, perm=[0, 2, 1, 3])

    def call(self, x, mask=None):
        q, k, v = map(self.split_heads, tf.unstack(tf.einsum("btd,nde->nbte", x, self.projection)))
        logits = tf.matmul(q, k, transpose_b=True) * self.scale
        if mask is not None:
            logits += mask * -1e9
        mixed = tf.transpose(tf.nn.softmax(logits, axis=-1) @ v, perm=[0, 2, 1, 3])
        return tf.reshape(mixed, tf.shape(x))


class Block(tf.keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.own = SelfAttention(HEADS, name="own")
        self.stock = tf.keras.layers.MultiHeadAttention(num_heads=HEADS, key_dim=4)
        self.norm = tf.keras.layers.LayerNormalization(epsilon=1e-6)
        self.add = tf.keras.layers.Add()
        self.mlp = tf.keras.Sequential(
            [tf.keras.layers.Dense(12, activation="gelu"), tf.keras.layers.Dense(WIDTH)]
        )

    def call(self, x):
        size = tf.shape(x)[1]
        x = self.add([x, self.own(x, mask=1 - tf.linalg.band_part(tf.ones((size, size)), -1, 0))])
        x = self.norm(x + self.stock(query=x, value=x, key=x, use_causal_mask=True))
        return x + self.mlp(x)


class Decoder(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding = tf.keras.layers.Embedding(VOCABULARY, WIDTH)
        self.positions = positional_encoding(16, WIDTH)
        self.blocks = [Block() for _ in range(2)]
        self.dropout = tf.keras.layers.Dropout(0.0)

    def call(self, ids):
        x = self.embedding(ids) * tf.math.sqrt(tf.cast(WIDTH, tf.float32))
        x = self.dropout(x + self.positions[tf.newaxis, : tf.shape(ids)[1], :])
        for block in self.blocks:
            x = block(x)
        return tf.tensordot(x, self.embedding.embeddings, axes=[[2], [1]])


class Warmup(tf.keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        step = tf.cast(step + 1, dtype=tf.float32)
        return 0.02 * tf.math.minimum(tf.math.rsqrt(step), step * 3**-1.5)


ids = (rng.integers(VOCABULARY, size=(6, 1)) + np.arange(6)) % VOCABULARY
model = Decoder()
model(ids)
for variable in model.trainable_variables:
    variable.assign(rng.normal(0, 0.3, variable.shape))
optimizer = tf.keras.optimizers.AdamW(Warmup(), weight_decay=0.01, beta_2=0.98, epsilon=1e-5)


@tf.function(reduce_retracing=True)
def train_step(ids):
    with tf.GradientTape() as tape:
        logits = model(ids[:, :-1], training=True)
        loss = tf.reduce_mean(
            tf.keras.losses.sparse_categorical_crossentropy(ids[:, 1:], logits, from_logits=True)
        )
    gradients, norm = tf.clip_by_global_norm(tape.gradient(loss, model.trainable_variables), 1.0)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss, norm


for _ in range(5):
    loss, norm = train_step(ids)
    print(optimizer.iterations.numpy(), loss.numpy(), norm.numpy())
print(tf.math.top_k(model(ids[:1])[0, -1], k=3).indices.numpy())
