"""Skip-gram embeddings with negative sampling, then k-means on them, with no Keras at all."""

import tempfile

import numpy as np
import tensorflow as tf

WORDS, WIDTH = 12, 4
rng = np.random.default_rng(8)
text = np.concatenate([rng.integers(6, size=40), rng.integers(6, 12, size=40)])
pairs = tf.data.Dataset.zip(
    (
        tf.data.Dataset.from_tensor_slices({"word": text[:-1], "context": text[1:]}),
        tf.data.Dataset.from_tensor_slices(rng.integers(WORDS, size=(79, 3))),
    )
).filter(lambda pair, _: tf.not_equal(pair["word"], pair["context"]))

with tf.device("/cpu:0"):
    embeddings = tf.Variable(rng.normal(0, 0.3, (WORDS, WIDTH)), dtype=tf.float32, name="embeddings")
    contexts = tf.Variable(tf.constant(rng.normal(0, 0.3, (WORDS, WIDTH)), tf.float32))
optimizer = tf.optimizers.SGD(0.5)


def loss_of(pair, negatives):
    vectors = tf.nn.embedding_lookup(embeddings, pair["word"])
    candidates = tf.gather(contexts, tf.concat([pair["context"][:, None], negatives], 1))
    scores = tf.linalg.matvec(candidates, vectors)
    signs = tf.constant([1.0, -1.0, -1.0, -1.0])
    return -tf.reduce_mean(tf.math.log_sigmoid(scores * signs)) + 1e-3 * tf.nn.l2_loss(vectors)


for step, (pair, negatives) in enumerate(pairs.repeat().batch(16).take(20), 1):
    with tf.GradientTape() as tape:
        loss = loss_of(pair, negatives)
    optimizer.apply_gradients(zip(tape.gradient(loss, [embeddings, contexts]), [embeddings, contexts]))
    if step % 5 == 0:
        print("step: %i, loss: %f" % (step, loss))

with tempfile.TemporaryDirectory() as folder:
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(table=embeddings), folder, max_to_keep=1)
    manager.save()
    restored = tf.Variable(tf.zeros_like(embeddings))
    tf.train.Checkpoint(table=restored).restore(manager.latest_checkpoint).assert_existing_objects_matched()

unit = tf.math.l2_normalize(restored, axis=1)
print(tf.argsort(tf.matmul(unit[:2], unit, transpose_b=True), direction="DESCENDING")[:, 1:4].numpy())


@tf.function
def k_means(points, centres):
    moved, rounds = tf.constant(np.inf), 0
    nearest = tf.zeros([WORDS], tf.int64)
    while moved > 1e-6 and rounds < 20:
        nearest = tf.argmin(tf.reduce_sum(tf.math.squared_difference(points[:, None], centres), -1), axis=1)
        means = tf.math.unsorted_segment_mean(points, nearest, 2)
        moved, centres = tf.norm(means - centres), means
        rounds += 1
    return nearest, rounds


nearest, rounds = k_means(unit, tf.gather(unit, [0, 11]))
print(nearest.numpy(), int(rounds), tf.boolean_mask(tf.range(WORDS), nearest == 0).numpy())
