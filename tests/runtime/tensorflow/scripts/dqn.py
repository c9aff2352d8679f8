"""Deep Q-learning in a corridor, with a replay buffer and a target network."""

import random
from collections import deque, namedtuple

import numpy as np
import tensorflow as tf
from tensorflow import keras

Transition = namedtuple("Transition", "state action reward next_state done")
LENGTH, GAMMA = 5, 0.9
rng, choices = np.random.default_rng(5), random.Random(5)


def make_network():
    return keras.Sequential(
        [
            keras.layers.Input(shape=(LENGTH,)),
            keras.layers.Dense(12, activation="relu", kernel_initializer=keras.initializers.HeUniform()),
            keras.layers.Dense(2, activation="linear"),
        ]
    )


class Agent:
    def __init__(self):
        self.online, self.target = make_network(), make_network()
        self.online.set_weights([rng.normal(0, 0.3, w.shape) for w in self.online.get_weights()])
        self.target.set_weights(self.online.get_weights())
        self.optimizer = keras.optimizers.Adam(learning_rate=0.01, clipnorm=1.0)
        self.loss = keras.losses.Huber()
        self.memory = deque(maxlen=50)

    def act(self, state, epsilon):
        if choices.random() < epsilon:
            return choices.randrange(2)
        values = self.online(tf.expand_dims(tf.convert_to_tensor(state), 0), training=False)
        return int(tf.argmax(values[0]).numpy())

    @tf.function
    def learn(self, batch):
        best = tf.argmax(self.online(batch.next_state), axis=1, output_type=tf.int32)
        future = tf.gather_nd(
            self.target(batch.next_state), tf.stack([tf.range(tf.shape(best)[0]), best], axis=1)
        )
        targets = tf.cast(batch.reward, tf.float32) + GAMMA * tf.where(batch.done, 0.0, future)
        with tf.GradientTape() as tape:
            values = tf.reduce_sum(self.online(batch.state) * tf.one_hot(batch.action, 2), axis=1)
            loss = self.loss(tf.stop_gradient(targets), values)
        variables = self.online.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        for slow, fast in zip(self.target.variables, self.online.variables):
            slow.assign(0.9 * slow + 0.1 * fast)
        return loss


agent, states = Agent(), np.eye(LENGTH)
for episode in range(5):
    position, losses = 0, []
    for _ in range(12):
        action = agent.act(states[position], epsilon=0.7)
        after = max(0, position + 2 * action - 1)
        done = after == LENGTH - 1
        agent.memory.append(Transition(states[position], action, float(done), states[after], done))
        position = after
        if len(agent.memory) >= 8:
            losses.append(
                agent.learn(Transition(*map(np.array, zip(*choices.sample(list(agent.memory), 8)))))
            )
        if done:
            break
    print("episode", episode, "ended at", position, "loss", float(tf.add_n(losses)) if losses else 0)
print(agent.online(states).numpy().max(axis=1))
