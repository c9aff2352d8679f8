from contextlib import nullcontext

import pytest
import torch
from torch import nn

from support.frameworks import counts, digits, faults
from tapewatch.monitoring.adapters.torch import watch

X, Y = map(torch.from_numpy, digits(100))


def train(compiled, options):
    """The size of each graph compiled, the number of calls of those graphs, and the final weights."""
    graphs, calls = [], []

    def backend(graph, example_inputs):
        graphs.append(len(graph.graph.nodes))
        return lambda *inputs: (calls.append(None), graph(*inputs))[1]

    torch.compiler.reset()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    forward = torch.compile(model, backend=backend, fullgraph=True) if compiled == "model" else model

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        update()
        return loss

    update = torch.compile(optimizer.step, backend=backend) if compiled == "optimizer" else optimizer.step
    step = torch.compile(step, backend=backend) if compiled == "step" else step
    loader = list(zip(X.split(16), Y.split(16), strict=True))  # The short last batch compiles once more.
    with nullcontext() if options is None else watch(model, optimizer, **options) as run:
        for x, y in run.batches(loader) if run else loader:
            loss = step(x, y)
            if run:
                run.record_loss(loss)
    return graphs, len(calls), [p.detach().numpy().tobytes() for p in model.parameters()]


@pytest.mark.parametrize("compiled", ["model", "optimizer", "step"])
def test_the_same_graphs_are_compiled_and_run_with_the_adapter(metrics, compiled):
    bare = train(compiled, None)
    assert bare[1] >= 7
    assert train(compiled, {}) == bare
    assert train(compiled, {"sample_every": 2, "ops_every": 3}) == bare
    assert counts(metrics, "steps", "gradient_checks") == [14, 1 + 4]
    assert (metrics.delta("/tapewatch/torch/sampled_steps"), faults(metrics)) == (2, 0)
