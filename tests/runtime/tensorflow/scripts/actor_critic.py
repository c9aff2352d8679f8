"""Actor-critic, with each episode of a Python environment run inside the graph."""

import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

rng = np.random.default_rng(6)


class Balance:
    def reset(self):
        self.state = rng.normal(0, 0.2, 2)
        return self.state

    def step(self, action):
        angle, speed = self.state
        self.state = np.array([angle + 0.3 * speed, speed + 0.4 * angle + (0.15 if action else -0.15)])
        return self.state, 1, abs(angle) > 0.8


class ActorCritic(tf.keras.Model):
    def __init__(self, actions: int, hidden: int):
        super().__init__()
        self.common = layers.Dense(hidden, activation="relu")
        self.actor, self.critic = layers.Dense(actions), layers.Dense(1)

    def call(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = self.common(inputs)
        return self.actor(x), self.critic(x)


env, model = Balance(), ActorCritic(2, 8)
model(tf.zeros((1, 2)))
model.set_weights([rng.normal(0, 0.4, w.shape) for w in model.weights])
optimizer = tf.keras.optimizers.Adam(learning_rate=0.01)
huber = tf.keras.losses.Huber(reduction="sum")


@tf.numpy_function(Tout=[tf.float32, tf.int32, tf.int32, tf.int32])
def env_step(probabilities):
    action = int(rng.random() < probabilities[1])
    state, reward, done = env.step(action)
    return state.astype(np.float32), np.int32(action), np.array(reward, np.int32), np.array(done, np.int32)


def run_episode(state, max_steps):
    chosen, values = (tf.TensorArray(dtype=tf.float32, size=0, dynamic_size=True) for _ in range(2))
    rewards = tf.TensorArray(dtype=tf.int32, size=0, dynamic_size=True)
    shape = state.shape
    for t in tf.range(max_steps):
        logits, value = model(tf.expand_dims(state, 0))
        probabilities = tf.nn.softmax(logits)[0]
        state, action, reward, done = env_step(tf.stop_gradient(probabilities))
        state.set_shape(shape)
        values = values.write(t, tf.squeeze(value))
        chosen = chosen.write(t, probabilities[action])
        rewards = rewards.write(t, reward)
        if tf.cast(done, tf.bool):
            break
    return chosen.stack(), values.stack(), rewards.stack()


def discounted(rewards, gamma):
    returns = tf.TensorArray(dtype=tf.float32, size=tf.shape(rewards)[0])
    rewards = tf.cast(rewards[::-1], dtype=tf.float32)
    total = tf.constant(0.0)
    for i in tf.range(tf.shape(rewards)[0]):
        total = rewards[i] + gamma * total
        total.set_shape([])
        returns = returns.write(i, total)
    returns = returns.stack()[::-1]
    return (returns - tf.math.reduce_mean(returns)) / (tf.math.reduce_std(returns) + 1e-7)


@tf.function
def train_step(state, gamma, max_steps):
    with tf.GradientTape() as tape:
        chosen, values, rewards = run_episode(state, max_steps)
        returns = discounted(rewards, gamma)
        chosen, values, returns = [tf.expand_dims(x, 1) for x in [chosen, values, returns]]
        loss = -tf.math.reduce_sum(tf.math.log(chosen) * (returns - values)) + huber(values, returns)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    return tf.math.reduce_sum(rewards), loss


for episode in range(5):
    reward, loss = train_step(tf.constant(env.reset(), dtype=tf.float32), 0.9, 30)
    print(f"episode {episode}: reward {int(reward)}, loss {loss:.4f}")
