"""A small transformer learns to reverse sequences of digits, under a TrainingMonitor.

It reads eight digits and a separator, and is trained to predict each next token of the answer.
"""

import numpy as np

import tapewatch.runtime as tw
from tapewatch.monitoring import TrainingMonitor

DIGITS, SEPARATOR, LENGTH = 10, 10, 8
WIDTH, HEADS, BATCH, STEPS = 32, 4, 16, 120


class Block(tw.nn.Layer):
    """Causal self-attention, then a small MLP, each added to what came in."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = tw.nn.LayerNorm()
        self.attention = tw.nn.MultiHeadAttention(HEADS, WIDTH // HEADS)
        self.mlp = tw.nn.Sequential([tw.nn.LayerNorm(), tw.nn.Dense(2 * WIDTH, "gelu"), tw.nn.Dense(WIDTH)])

    def call(self, x: tw.Tensor, training: bool = False) -> tw.Tensor:
        x += self.attention(self.norm(x), use_causal_mask=True, training=training)
        return x + self.mlp(x, training=training)


class Transformer(tw.nn.Layer):
    """For each position, the logits of the next token."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = tw.nn.Embedding(DIGITS + 1, WIDTH)
        self.positions = tw.nn.Embedding(2 * LENGTH, WIDTH)
        self.body = tw.nn.Sequential([Block(), Block(), tw.nn.LayerNorm(), tw.nn.Dense(DIGITS)])

    def call(self, x: tw.Tensor, training: bool = False) -> tw.Tensor:
        return self.body(self.tokens(x) + self.positions(tw.range(x.shape[1])), training=training)


def questions(count: int) -> tuple[tw.Tensor, tw.Tensor]:
    """Prompts, which end with the separator, and their answers."""
    digits = tw.random.uniform((count, LENGTH), 0, DIGITS, tw.int32)
    return tw.concat([digits, tw.fill((count, 1), SEPARATOR)], 1), digits[:, ::-1]


def answer(model: Transformer, prompts: tw.Tensor) -> tw.Tensor:
    """Generates a token at a time, so that the model sees only its own answer."""
    tokens = prompts
    for _ in range(LENGTH):
        tokens = tw.concat([tokens, tw.argmax(model(tokens)[:, -1:], -1, tw.int32)], 1)
    return tokens[:, -LENGTH:]


def train(model: Transformer, monitor: TrainingMonitor) -> None:
    warmup = STEPS // 10
    rate = tw.optimizers.schedules.CosineDecay(0.0, STEPS - warmup, warmup_target=0.005, warmup_steps=warmup)
    optimizer = tw.optimizers.AdamW(rate)
    for step, (prompts, answers) in enumerate(monitor.batches(questions(BATCH) for _ in range(STEPS)), 1):
        monitor.record_learning_rate(optimizer.learning_rate)
        with monitor.step(examples=BATCH):
            with tw.GradientTape() as tape:
                logits = model(tw.concat([prompts, answers[:, :-1]], 1), training=True)[:, LENGTH:]
                loss = tw.reduce_mean(tw.nn.sparse_softmax_cross_entropy_with_logits(answers, logits))
            variables = model.trainable_variables
            gradients, norm = tw.clip_by_global_norm(tape.gradient(loss, variables), 1.0)
            optimizer.apply_gradients(zip(gradients, variables, strict=True))
        monitor.record_loss(loss)
        monitor.record_gradient_norm(norm)
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.4f}")


def main() -> None:
    tw.random.set_seed(0)
    model = Transformer()
    with TrainingMonitor("transformer") as monitor:
        train(model, monitor)
        prompts, expected = questions(200)
        given = answer(model, prompts)
        accuracy = np.all(given == expected, axis=1).mean()
        monitor.record_accuracy(accuracy, "test")
    print(f"{prompts[0, :LENGTH].numpy()} -> {given[0].numpy()}")
    print(f"{accuracy:.0%} of new sequences reversed without a mistake")


if __name__ == "__main__":
    main()
