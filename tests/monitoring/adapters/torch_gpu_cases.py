"""The adapter's use of CUDA, against a stand-in whose device runs behind the host. See also test_real_gpu.py."""

import math
import time

import pytest
import torch
from torch import nn

from support.frameworks import TRAIN, FakeClock, counts, faults, gauge, phase_times
from tapewatch.monitoring.adapters.pytorch import device as torch_device
from tapewatch.monitoring.adapters.torch import watch

WAITS = ("item", "__float__", "__bool__", "tolist", "cpu", "numpy", "nonzero", "coalesce")


class Gpu:
    """One stream. Work is queued at once, and done when all before it is."""

    def __init__(self, monkeypatch):
        gpu, self.clock = self, FakeClock(monkeypatch)
        self.busy_until, self.is_capturing, self.misuses = 0.0, False, []
        self.stats = {"num_alloc_retries": 0, "num_ooms": 0}

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                gpu.use("record")
                self.moment = max(gpu.busy_until, gpu.clock.now)

            def query(self):
                gpu.use("query")
                return self.moment <= gpu.clock.now

            def elapsed_time(self, end):
                assert end.query()
                return (end.moment - self.moment) * 1000

        class Pinned(torch.Tensor):
            def tolist(self):
                if self.arrival > gpu.clock.now:
                    gpu.misuses.append("a copy was read before it arrived")
                return super().tolist()

        class Tensor(torch.Tensor):
            is_cpu, is_cuda = False, True

            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                name, kwargs = function.__name__, kwargs or {}
                is_download = name == "to" and isinstance(args[1], str)
                if name in WAITS or (is_download and not kwargs.get("non_blocking")):
                    gpu.misuses.append(f"{name} waits for the device")
                if name in ("clone", "stack", "_foreach_norm"):
                    gpu.use(name)
                if is_download:
                    with torch._C.DisableTorchFunctionSubclass():
                        copy = args[0].clone().as_subclass(Pinned)
                    copy.arrival = max(gpu.busy_until, gpu.clock.now)
                    return copy
                return super().__torch_function__(function, types, args, kwargs)

        class Parameter(nn.Parameter):
            grad = property(lambda self: torch.Tensor.grad.__get__(self).as_subclass(Tensor))

        self.Tensor, self.weight = Tensor, Parameter(torch.ones(2, 2))
        sizes = {"all": {"current": 10, "peak": 30}}, {"all": {"current": 40, "peak": 50}}
        used = dict(zip(("allocated_bytes", "reserved_bytes"), sizes, strict=True))
        for name, stand_in in {
            "Event": Event,
            "current_stream": lambda device: None,
            "is_current_stream_capturing": lambda: self.is_capturing,
            "synchronize": lambda *device: self.misuses.append("synchronize"),
            "is_initialized": lambda: True,
            "device_count": lambda: 2,
            "get_device_name": lambda device: "NVIDIA A100-SXM4-80GB",
            "memory_stats_as_nested_dict": lambda index: {**used, **self.stats} if index == 1 else {},
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(time, "sleep", lambda seconds: self.clock.sleep(1))

    def use(self, what):
        if self.is_capturing:
            self.misuses.append(f"{what} during a capture")

    def launch(self, seconds):
        self.busy_until = max(self.busy_until, self.clock.now) + seconds

    def wait(self):
        self.clock.now = max(self.clock.now, self.busy_until)


class Update(torch.optim.Optimizer):
    def __init__(self, gpu):
        super().__init__([gpu.weight], {"lr": 0.5})
        self.gpu = gpu

    def step(self):
        self.gpu.launch(1)


@pytest.fixture
def gpu(monkeypatch, watched):
    yield (gpu := Gpu(monkeypatch))
    assert (gpu.misuses, faults(watched)) == ([], 0)


@pytest.fixture
def run(gpu, registry):
    gpu.weight.register_hook(lambda gradient: gpu.launch(8))
    optimizer = Update(gpu)

    def step(factor=1.0):
        torch.Tensor.grad.__set__(gpu.weight, None)
        gpu.launch(4)
        torch.autograd.backward((factor * (torch.ones(1, 2) @ gpu.weight).sum()).as_subclass(gpu.Tensor))
        optimizer.step()

    with watch(nn.ParameterList([gpu.weight]), optimizer, sample_every=2, registry=registry) as run:
        run.step, run.optimizer = step, optimizer
        yield run


def test_the_devices_time_goes_to_the_phase_that_queued_it_and_not_to_the_one_that_waits(gpu, run, watched):
    def loader():
        for _ in range(5):
            gpu.wait()  # As a blocking copy to the device does.
            gpu.clock.sleep(2)
            yield torch.ones(3)

    run._use_device(torch.device("cpu"))  # As its first backward pass makes it do.
    for _ in run.batches(loader()):
        run.step()
    run.close()
    assert phase_times(watched) == {"data": 10, "forward": 20, "backward": 40, "optimizer": 5}
    watched.assert_samples(TRAIN + "step_duration", count=5, sum=65)
    watched.assert_samples(TRAIN + "data_wait", count=5, sum=10)
    assert counts(watched, "examples") == [15]


def test_figures_by_layer_are_the_devices_and_arrive_when_it_has_them(gpu, registry, watched):
    class Layer(nn.Module):
        def forward(self, x):
            gpu.launch(4)
            y = (x @ self.weight).sum()
            y.grad_fn.register_hook(lambda *gradients: gpu.launch(8))
            return y.as_subclass(gpu.Tensor)

    model, optimizer, labels = Layer(), Update(gpu), {"root": "layer", "layer": "(root)"}
    model.weight = gpu.weight
    with watch(model, optimizer, layers_every=10, registry=registry) as run:
        run._use_device(torch.device("cpu"))
        for _ in range(2):
            torch.autograd.backward(model(torch.ones(1, 2)))
            optimizer.step()
        assert not registry.collect_metrics().point_set_map["/tapewatch/layer/gradient_norm"].points
    assert watched.value("/tapewatch/layer/gradient_norm", **labels) == 2
    for phase, seconds in (("forward", 4), ("backward", 8)):
        assert watched.value("/tapewatch/layer/sampled_time", phase=phase, **labels) == seconds


def test_values_arrive_when_the_device_has_them(gpu, run, watched):
    run.step(1.0)
    run.step(2.0)
    assert (counts(watched, "steps", "gradient_checks"), gauge(watched, "loss")) == ([0, 0], 0)
    gpu.wait()
    run.step(math.inf)
    assert counts(watched, "steps", "gradient_checks", "nonfinite_gradients") == [2, 1, 0]
    assert [gauge(watched, "loss"), gauge(watched, "gradient_norm")] == [8, 2]
    run.close()
    assert (counts(watched, "steps", "nonfinite_gradients"), gauge(watched, "loss")) == ([3, 1], math.inf)
    assert gauge(watched, "peak_flops") == 19.5e12


def test_a_fused_optimizers_overflow_is_learnt_without_waiting(gpu, run, watched):
    for found in (1.0, 0.0):
        run.optimizer.found_inf = torch.tensor(found).as_subclass(gpu.Tensor)
        run.step(math.inf if found else 1.0)
    run.close()
    assert counts(watched, "steps", "skipped_steps", "nonfinite_gradients") == [2, 1, 0]


def test_nothing_touches_the_device_while_a_graph_is_captured(gpu, run, watched):
    for gpu.is_capturing in (False, False, True, False):
        run.step()
        run.record_loss(torch.ones(()).as_subclass(gpu.Tensor))
    run.close()
    assert counts(watched, "steps") == [4]


def test_a_device_that_hangs_does_not_keep_a_watch_from_closing(gpu, run, watched, monkeypatch):
    monkeypatch.setattr(torch_device, "_DRAIN_LIMIT", 0)
    gpu.launch(math.inf)
    run.step()
    run.close()
    assert (counts(watched, "steps"), gauge(watched, "running")) == ([1], 0)


def test_the_allocators_figures_survive_a_reset(gpu, run, watched):
    for retries, errors in ((2, 0), (5, 1), (5, 1), (1, 0)):
        gpu.stats.update(num_alloc_retries=retries, num_ooms=errors)
        run.step()
    run.close()
    names = (
        "memory_allocated",
        "memory_peak",
        "memory_reserved",
        "allocation_retries",
        "out_of_memory_errors",
    )
    found = [watched.value(f"/tapewatch/torch/{name}", torch_device="cuda:1") for name in names]
    assert found == [10, 30, 40, 6, 1]
