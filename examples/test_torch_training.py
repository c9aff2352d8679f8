"""Tests of a PyTorch loop by its metrics. Run them with `pytest examples/test_torch_training.py`."""

import torch
from torch import nn

from tapewatch.monitoring.adapters.torch import watch


def train(batches, accumulate):
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with watch(model, optimizer, sample_every=1, ops_every=1) as run:
        for number, x in enumerate(run.batches(batches), start=1):
            loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
            (loss / accumulate).backward()
            run.record_loss(loss)
            if number % accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()


def test_accumulated_training_converges_with_one_forward_pass_for_each_batch(metrics):
    torch.manual_seed(0)
    train(torch.randn(100, 16, 8), accumulate=2)

    metrics.assert_delta("/tapewatch/train/steps", 50)
    metrics.assert_delta("/tapewatch/train/examples", 1600)
    metrics.assert_delta("/tapewatch/train/nonfinite_gradients", 0)
    metrics.assert_samples("/tapewatch/torch/sampled_op_duration", torch_op="aten::linear", count=100)
    assert metrics.value("/tapewatch/train/loss", model="default") < 0.01
