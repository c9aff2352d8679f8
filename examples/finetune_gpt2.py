"""Fine-tunes distilgpt2 on a text file, and lets it go on writing.

    python examples/finetune_gpt2.py [FILE] [--steps N]

It downloads 350 MB from Hugging Face, and needs `pip install ".[pretrained]"`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tapewatch.runtime as tw
from tapewatch.monitoring import TrainingMonitor

REPOSITORY = "distilbert/distilgpt2"
BATCH, LENGTH = 2, 32
TEXT = "Every op is measured, so a run can say which layer is slow and whose gradients vanish. " * 8


class Block(tw.nn.Layer):
    def __init__(self, width: int, heads: int, epsilon: float) -> None:
        super().__init__()
        self.ln_1, self.attn = (
            tw.nn.LayerNorm(epsilon=epsilon),
            tw.nn.MultiHeadAttention(heads, width // heads),
        )
        self.ln_2, self.c_fc = tw.nn.LayerNorm(epsilon=epsilon), tw.nn.Dense(4 * width)
        self.c_proj = tw.nn.Dense(width)

    def call(self, x: tw.Tensor) -> tw.Tensor:
        x += self.attn(self.ln_1(x), use_causal_mask=True)
        return x + self.c_proj(tw.nn.gelu(self.c_fc(self.ln_2(x)), approximate=True))


class GPT2(tw.nn.Layer):
    """For each position, the logits of the next token. The embeddings serve as the last layer too."""

    def __init__(self, config: dict[str, int]) -> None:
        super().__init__()
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.wte = tw.nn.Embedding(config["vocab_size"], width)
        self.wpe = tw.nn.Embedding(config["n_positions"], width)
        self.h = [Block(width, config["n_head"], epsilon) for _ in range(config["n_layer"])]
        self.ln_f = tw.nn.LayerNorm(epsilon=epsilon)

    def call(self, tokens: tw.Tensor) -> tw.Tensor:
        x = self.wte(tokens) + self.wpe(tw.range(tokens.shape[1]))
        for block in self.h:
            x = block(x)
        logits = tw.matmul(tw.reshape(self.ln_f(x), (-1, x.shape[-1])), self.wte.embeddings, transpose_b=True)
        return tw.reshape(logits, (*tokens.shape, -1))


def renamed(name: str, value: np.ndarray) -> dict[str, np.ndarray]:
    """One of Hugging Face's tensors, under the paths of our variables."""
    layer, _, kind = name.removeprefix("transformer.").rpartition(".")
    if layer.endswith(".attn"):  # The causal mask, which is no weight.
        return {}
    if layer in ("wte", "wpe"):
        return {f"{layer}.embeddings": value}
    if "ln_" in layer:
        return {f"{layer}.{'gamma' if kind == 'weight' else 'beta'}": value}
    kind = "kernel" if kind == "weight" else kind
    if layer.endswith("c_attn"):  # Three projections side by side.
        parts = zip(("query", "key", "value"), np.split(value, 3, axis=-1), strict=True)
        return {f"{layer.removesuffix('c_attn')}{part}.{kind}": columns for part, columns in parts}
    return {f"{layer.replace('attn.c_proj', 'attn.output').replace('mlp.', '')}.{kind}": value}


def pretrained() -> GPT2:
    model = GPT2(json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes()))
    model(tw.zeros((1, 1), tw.int32))
    weights = {}
    with tw.train.load_checkpoint(hf_hub_download(REPOSITORY, "model.safetensors")) as reader:
        for name in reader.get_variable_to_shape_map():
            weights |= renamed(name, reader.get_tensor(name))
    model.load_weights(weights)
    return model


def train(model: GPT2, tokens: list[int], steps: int) -> list[float]:
    windows = np.lib.stride_tricks.sliding_window_view(np.array(tokens, np.int32), LENGTH + 1)
    random, optimizer, losses = np.random.default_rng(0), tw.optimizers.AdamW(1e-4, global_clipnorm=1.0), []
    with TrainingMonitor("distilgpt2") as monitor:
        for step in range(1, steps + 1):
            batch = windows[random.integers(len(windows), size=BATCH)]
            with monitor.step(examples=BATCH, tokens=BATCH * LENGTH):
                with tw.GradientTape() as tape:
                    logits = model(batch[:, :-1], training=True)
                    loss = tw.reduce_mean(
                        tw.nn.sparse_softmax_cross_entropy_with_logits(batch[:, 1:], logits)
                    )
                variables = model.trainable_variables
                optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            monitor.record_loss(loss)
            losses.append(float(loss))
            print(f"step {step}: loss {loss:.3f}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune distilgpt2.")
    parser.add_argument("file", nargs="?", type=Path, help="A text in UTF-8. By default, one sentence.")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokens = tokenizer.encode(options.file.read_text("utf-8-sig") if options.file else TEXT).ids
    if len(tokens) <= LENGTH:
        parser.error(f"the text has {len(tokens)} tokens, and needs more than {LENGTH}")
    model = pretrained()
    train(model, tokens, options.steps)
    written = tokens[:3]
    for _ in range(16):
        written.append(int(tw.argmax(model([written])[0, -1])))
    print(tokenizer.decode(written))


if __name__ == "__main__":
    main()
