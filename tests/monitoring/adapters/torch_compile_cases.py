from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from support.frameworks import TRAIN, FakeClock, counts, digits, faults, phase_times
from tapewatch.monitoring.adapters.torch import watch

X, Y = map(torch.from_numpy, digits(100))
COMPILATIONS = ("compilations", "recompilations", "compile_duration")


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


class Plain(torch.optim.Optimizer):
    """Unlike PyTorch's own, its step compiles to one graph."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(0.1 * parameter.grad)


def train_otherwise(compiled, is_watched):
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(len(graph.graph.nodes))
        return graph

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    model = nn.Linear(64, 10)
    optimizer = Plain(model.parameters()) if compiled == "one graph" else torch.optim.SGD(model.parameters())
    scaler = torch.amp.GradScaler("cpu")

    def finish():
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        model.eval()

    def step(x, y):
        model.train()
        optimizer.zero_grad()
        scaler.scale(nn.functional.cross_entropy(model(x), y)).backward()
        scaler.unscale_(optimizer)
        finish()
        scaler.step(optimizer)
        scaler.update()

    if compiled == "one graph":
        finish = torch.compile(finish, backend=backend, fullgraph=True)
        optimizer.step = torch.compile(optimizer.step, backend=backend, fullgraph=True)
    else:
        step = torch.compile(step, backend=backend)
    with watch(model, optimizer) if is_watched else nullcontext():
        for x, y in DataLoader(TensorDataset(X, Y), 25):
            step(x, y)
    return graphs, model.weight.detach().numpy().tobytes(), torch._dynamo.utils.counters["frames"]["total"]


@pytest.mark.parametrize(("compiled", "steps"), [("whole step", 4), ("one graph", 0)])
def test_compiled_code_that_meets_every_hook_compiles_as_often(metrics, compiled, steps):
    (*watched, frames), (*bare, bare_frames) = (
        train_otherwise(compiled, True),
        train_otherwise(compiled, False),
    )
    assert watched == bare
    assert frames <= bare_frames  # With a hook, the optimizer's wrapper is skipped. It holds no graph.
    assert (counts(metrics, "steps", "skipped_steps"), faults(metrics)) == ([steps, 0], 0)


def test_recompilations_are_counted_and_their_time_is_no_part_of_a_step(registry, watched, monkeypatch):
    clock = FakeClock(monkeypatch)

    def backend(graph, example_inputs):
        clock.sleep(100)
        return graph

    model = nn.Linear(64, 10)
    optimizer = torch.optim.SGD(model.parameters())

    def forward(x):
        return model(x).sum()

    with watch(model, optimizer, registry=registry) as run:
        torch.compiler.reset()
        compiled = torch.compile(forward, backend=backend, dynamic=False)
        for x in run.batches([X[:1], X[:2], X[:2], X[:3]]):
            clock.sleep(1)
            compiled(x).backward()
            optimizer.step()
    found = [
        watched.delta(f"/tapewatch/torch/{name}", function=forward.__qualname__) for name in COMPILATIONS
    ]
    assert found == [3, 2, 3]
    assert phase_times(watched) == {"forward": 4, "compile": 300}
    watched.assert_samples(TRAIN + "step_duration", count=4, sum=4)
    with pytest.raises(AssertionError, match="forward"):
        watched.assert_no_retrace()
