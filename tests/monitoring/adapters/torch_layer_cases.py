"""Metrics by layer for PyTorch models."""

import copy
import math
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from support.frameworks import FakeClock, faults
from tapewatch.monitoring import CollectionRegistry
from tapewatch.monitoring.adapters.pytorch import layer_names as torch_layer_names
from tapewatch.monitoring.adapters.torch import watch
from tapewatch.monitoring.testing import Metrics

LAYER = "/tapewatch/layer/"
X = torch.randn(8, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def registry():
    registry = CollectionRegistry()
    with Metrics(registry) as metrics:
        yield registry
    assert faults(metrics) == 0


def read(registry, name, **wanted):
    """A gauge's values by layer."""
    points = registry.collect_metrics().point_set_map[LAYER + name].points
    return {p.labels["layer"]: p.value for p in points if wanted.items() <= dict(p.labels).items()}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(n, 4), nn.ReLU()) for n in (6, 4))
        self.head, self.scale = nn.Linear(4, 3, bias=False), nn.Parameter(torch.ones(3))

    def forward(self, x):
        return self.head(self.blocks[1](self.blocks[0](x))) * self.scale


def parts(model):
    layers = {"blocks/0/0": model.blocks[0][0], "blocks/1/0": model.blocks[1][0], "head": model.head}
    return {"(root)": [model.scale]} | {name: list(layer.parameters()) for name, layer in layers.items()}


def norm(tensors):
    return math.hypot(*(tensor.detach().double().norm().item() for tensor in tensors))


def train(model, optimizer, steps=1, x=X):
    for _ in range(steps):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("way", ["plain", "clipped", "closure", "scaled", "fused"])
def test_norms_and_update_ratios_are_those_of_each_layer_before_clipping_and_scaling(registry, way):
    model = Net()
    before = copy.deepcopy(model)
    before(X).square().sum().backward()
    optimizer = torch.optim.Adam(model.parameters(), fused=way == "fused")
    scaler = torch.amp.GradScaler("cpu", enabled=way in ("scaled", "fused"))

    def backward():
        scaler.scale(model(X).square().sum()).backward()
        if way in ("clipped", "closure"):
            nn.utils.clip_grad_norm_(model.parameters(), 1e-3)

    with watch(model, optimizer, registry=registry):
        if way == "closure":
            optimizer.step(backward)
        else:
            backward()
            scaler.step(optimizer)
    old, new = parts(before), parts(model)
    expected = {
        "gradient_norm": {name: norm(p.grad for p in old[name]) for name in old},
        "weight_norm": {name: norm(old[name]) for name in old},
        "update_ratio": {name: norm(map(torch.sub, new[name], old[name])) / norm(old[name]) for name in old},
    }
    for name, values in expected.items():
        assert read(registry, name, root="net") == pytest.approx(values, rel=1e-4)


def test_layers_are_looked_at_in_the_first_step_and_then_once_in_sample_every_sampled_steps(registry):
    model, seen = Net(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watch(model, optimizer, name="mine", sample_every=2, registry=registry):
        for _ in range(9):
            train(model, optimizer)
            seen.append(read(registry, "weight_norm", root="mine")["head"])
    assert [seen.index(value) for value in seen] == [0, 0, 0, 0, 4, 4, 4, 4, 8]


def test_dead_units_are_channels_after_a_convolution_and_columns_after_a_linear_layer(registry):
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(36, 5), nn.ReLU()
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    with watch(model, optimizer, sample_every=2, registry=registry):
        train(model, optimizer, 4, torch.ones(2, 1, 5, 5))
        model[0].bias.data = torch.tensor([-99.0, 9, 9, 9])
        model[3].bias.data = torch.tensor([-999.0, -999, 999, -999, 999])
        train(model, optimizer, 1, torch.ones(2, 1, 5, 5))
    assert read(registry, "dead_units") == pytest.approx({"0": 0.25, "3": 0.6})


def test_wrappers_add_nothing_to_a_path_and_frozen_layers_have_no_series(registry):
    model = Net()
    model.blocks[0].requires_grad_(False)
    model.blocks[1] = torch.compile(model.blocks[1], backend="eager")
    wrapped = nn.DataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watch(wrapped, optimizer, registry=registry):
        train(model, optimizer)
    assert set(read(registry, "gradient_norm", root="net")) == {"(root)", "blocks/1/0", "head"}


def test_models_are_found_from_their_optimizers_and_kept_apart(registry):
    first = nn.Sequential(nn.Linear(2, 2))
    second, names = copy.deepcopy(first), torch_layer_names.LayerNames(None, "default", registry)
    for model in (first, second):
        names.find_model(torch.optim.SGD(model.parameters()))
    labels = names.survey()
    assert [labels[id(m[0].bias)] for m in (first, second)] == [("sequential", "0"), ("sequential_2", "0")]


def test_past_the_limit_deep_paths_fold_into_their_parents(registry, monkeypatch):
    monkeypatch.setattr(torch_layer_names, "MAX_LAYERS", 4)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watch(model, optimizer, registry=registry):
        train(model, optimizer)
    norms = read(registry, "gradient_norm")
    assert set(norms) == {"(root)", "blocks", "blocks/0/0"}
    assert math.hypot(*norms.values()) == pytest.approx(norm(p.grad for p in model.parameters()))


def test_costs_by_module_are_off_by_default(registry):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watch(model, optimizer, registry=registry):
        train(model, optimizer, 3)
    assert LAYER + "sampled_time" not in registry.collect_metrics().point_set_map


def test_flops_by_module_agree_with_pytorchs_counter_and_saved_activations_with_the_shapes(registry):
    model, call = Net(), nn.Module.__call__
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with FlopCounterMode(display=False) as counter:
        train(model, optimizer)
    with watch(model, optimizer, layers_every=5, registry=registry):
        train(model, optimizer, 2)
        assert nn.Module.__call__ is call
    forward, backward = (read(registry, "sampled_flops", phase=phase) for phase in ("forward", "backward"))
    assert forward == {"blocks/0/0": 2 * 8 * 6 * 4, "blocks/1/0": 2 * 8 * 4 * 4, "head": 2 * 8 * 4 * 3}
    assert sum(forward.values()) + sum(backward.values()) == counter.get_total_flops()
    columns = {"blocks/0/0": 6, "blocks/0/1": 4, "blocks/1/1": 4, "(root)": 3, "(none)": 3}
    assert read(registry, "saved_activations") == {name: 8 * n * 4 for name, n in columns.items()}


def test_time_goes_to_the_module_that_took_it_and_none_of_an_evaluations_does(registry, monkeypatch):
    clock = FakeClock(monkeypatch)

    class Sleep(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            clock.sleep(2)
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            clock.sleep(3)
            return gradient

    class Slow(nn.Module):
        def forward(self, x):
            return Sleep.apply(x)

    model = nn.Sequential(nn.Linear(6, 6), nn.Sequential(Slow(), nn.Linear(6, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watch(model, optimizer, layers_every=1, registry=registry) as run:
        train(model, optimizer, 2)
        with run.monitor.phase("evaluation"):
            model(X)
        train(model, optimizer)
    for phase, seconds in (("forward", 2), ("backward", 3)):
        times = read(registry, "sampled_time", phase=phase)
        assert (times["1/0"], sum(times.values())) == (seconds, seconds)


@pytest.mark.parametrize("reentrant", [False, True])
def test_sampling_neither_changes_a_checkpointed_model_nor_runs_it_again(registry, reentrant):
    def run(watched):
        model, calls = Net(), []
        model.blocks[1].register_forward_pre_hook(lambda *_: calls.append(None))
        model.forward = lambda x: checkpoint(model.blocks[1], model.blocks[0](x), use_reentrant=reentrant)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        options = {"sample_every": 1, "layers_every": 1, "registry": registry}
        with watch(model, optimizer, **options) if watched else nullcontext():
            train(model, optimizer, 3)
        return len(calls), [p.tolist() for p in model.parameters()]

    assert run(True) == run(False)
    assert read(registry, "sampled_time", phase="forward")["blocks/1/0"] > 0


@pytest.mark.parametrize(
    ("compiled", "every"), [("model", 1), ("block", 3), ("in place", 3), ("function", 3), ("step", 1)]
)
def test_sampling_modules_leaves_compilation_as_it_was(registry, compiled, every):
    def run(watched):
        graphs, calls, model = [], [], Net()

        def backend(graph, example_inputs):
            graphs.append([str(node.target) for node in graph.graph.nodes])
            return lambda *inputs: (calls.append(None), graph.forward(*inputs))[1]

        torch.compiler.reset()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        forward, step = model, train
        if compiled == "model":
            forward = torch.compile(model, backend=backend, fullgraph=True)
        elif compiled == "block":
            model.blocks[1] = torch.compile(model.blocks[1], backend=backend)
        elif compiled == "in place":
            model.compile(backend=backend)
        elif compiled == "function":
            forward = torch.compile(lambda x: model(x) + 1, backend=backend)
        else:

            @torch.compile(backend=backend)
            def step(model, optimizer, x):
                optimizer.zero_grad()
                model(x).square().sum().backward()
                optimizer.step()

        with watch(model, optimizer, layers_every=every, registry=registry) if watched else nullcontext():
            for rows in (8, 8, 8, 8, 5, 8, 5, 8):  # The fifth step is a sampled one, and compiles anew.
                step(forward, optimizer, x=X[:rows])
        return graphs, len(calls), [p.tolist() for p in model.parameters()]

    assert run(True) == run(False)
    assert sum(read(registry, "sampled_time").values()) > 0
