"""The examples that load pretrained weights, against PyTorch. test_pretrained.py gives them their own process."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional
from transformers import GPT2LMHeadModel

import tapewatch.runtime as tw

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _own_context():
    with tw.Context():
        tw.random.set_seed(0)
        yield


def test_distilgpt2_gives_the_logits_of_transformers_and_learns():
    example = runpy.run_path(str(EXAMPLES / "finetune_gpt2.py"))
    repository = example["REPOSITORY"]
    tokens = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).encode(example["TEXT"]).ids
    batch = np.reshape(tokens[:24], (2, 12))
    with torch.no_grad():
        expected = GPT2LMHeadModel.from_pretrained(repository).eval()(torch.tensor(batch)).logits.numpy()
    model = example["pretrained"]()
    np.testing.assert_allclose(model(batch).numpy(), expected, atol=2e-3)

    model.wte.trainable = False  # Half of the weights, whose optimizer state would only cost memory here.
    first, *_, last = example["train"](model, tokens, 4)
    assert last < 0.8 * first


def resnet18(weights, x):
    def normalized(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = functional.max_pool2d(normalized(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = normalized(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        y = normalized(y, f"{block}.conv2", f"{block}.bn2")
        x = (
            y + (x if stride == 1 else normalized(x, f"{block}.downsample.0", f"{block}.downsample.1", 2))
        ).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_resnet18_gives_pytorchs_logits_and_learns_under_a_new_head(capsys):
    example = runpy.run_path(str(EXAMPLES / "finetune_resnet.py"))
    images = np.random.default_rng(0).standard_normal((2, 96, 75, 3), np.float32)
    weights = load_file(hf_hub_download(example["REPOSITORY"], "model.safetensors"))
    expected = resnet18(weights, torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
    np.testing.assert_allclose(example["pretrained"]()(images).numpy(), expected, atol=1e-3)

    model = example["pretrained"](classes=10)
    assert "2 misshapen: fc.bias" in capsys.readouterr().out
    assert example["train"](model, 15) > 0.4
