import copy
import gc
import io
import math
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from support.frameworks import TRAIN, counts, digits, faults, gauge, logged, run_example
from tapewatch import exporters
from tapewatch.monitoring.adapters.torch import watch

X, Y = map(torch.from_numpy, digits())
OPS = "/tapewatch/torch/sampled_op_duration"


def build(optimizer=torch.optim.Adam, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 10))
    return model, optimizer(model.parameters(), lr=0.01, **options)


def backward(model, x=X, y=Y):
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    return loss


def step(model, optimizer, *batch):
    optimizer.zero_grad()
    loss = backward(model, *batch)
    optimizer.step()
    return loss


def norm_of(model):
    return math.sqrt(sum((p.grad.to_dense().double() ** 2).sum() for p in model.parameters()))


def test_a_scrape_has_exact_counts_with_accumulation_and_forked_workers(metrics, registry):
    model, optimizer = build()
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, gamma=0.5)
    source = DataLoader(TensorDataset(X, Y), 36, num_workers=2, multiprocessing_context="fork")
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        with watch(model, optimizer, sample_every=4, registry=registry) as run:
            scraped, loader, norms, losses = metrics.watch(server.url), run.batches(source), [], []
            for _ in range(3):
                for number, batch in enumerate(loader, start=1):
                    run.record_loss(loss := backward(model, *batch))
                    losses.append(loss.item())
                    if number % 2 == 0:
                        norms.append(norm_of(model))
                        optimizer.step()
                        optimizer.zero_grad()
                        schedule.step()
                        before_the_next = time.time()
            assert gauge(scraped, "running") == 1
        assert counts(scraped, "steps", "step_duration", "examples", "epochs") == [9, 9, 600, 3]
        assert counts(scraped, "data_wait", "gradient_checks", "nonfinite_gradients") == [18, 3, 0]
        assert gauge(scraped, "loss") == sum(losses[-2:]) / 2
        assert gauge(scraped, "learning_rate") == 0.0025
        assert gauge(scraped, "gradient_norm") == pytest.approx(norms[8], rel=1e-5)
        assert before_the_next - 600 < gauge(scraped, "last_progress_timestamp") <= before_the_next
        assert (gauge(scraped, "running"), faults(scraped)) == (0, 0)
    assert (len(loader), loader.batch_size) == (6, 36)


@pytest.mark.parametrize("options", [{}, {"sample_every": 1, "ops_every": 2}])
def test_weights_are_bit_identical(metrics, options):
    def train(watched):
        model, optimizer = build()
        loader = DataLoader(TensorDataset(X, Y), 32, shuffle=True)
        with watch(model, optimizer, **options) if watched else nullcontext() as run:
            for batch in (batch for _ in range(2) for batch in (run.batches(loader) if run else loader)):
                loss = step(model, optimizer, *batch)
                if run:
                    run.record_loss(loss)
        return [p.detach().numpy().tobytes() for p in model.parameters()]

    assert train(True) == train(False)
    assert (counts(metrics, "steps"), faults(metrics)) == ([14], 0)


def test_step_time_leaves_out_data_wait_and_the_time_between_passes(metrics, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slow_loader():
        for _ in range(4):
            now[0] += 16
            yield X, Y
        now[0] += 64

    model, optimizer = build()
    with watch(model, optimizer) as run:
        for _ in range(2):
            now[0] += 256
            for number, _ in enumerate(run.batches(slow_loader()), start=1):
                now[0] += 1
                if number % 2 == 0:
                    step(model, optimizer)
    metrics.assert_samples(TRAIN + "step_duration", count=4, sum=8)
    metrics.assert_samples(TRAIN + "data_wait", count=8, sum=128)


def test_closing_removes_the_hooks_and_frees_the_model(metrics):
    model, optimizer = build()
    with watch(model, optimizer) as run:
        step(model, optimizer)
        torch.save((copy.deepcopy(model), copy.deepcopy(optimizer)), io.BytesIO())
    run.close()
    metrics.reset()
    for batch in run.batches([(X, Y)]):
        run.record_loss(step(model, optimizer, *batch))
    metrics.assert_only_changed()
    freed = weakref.ref(model)
    del model, run
    gc.collect()
    assert freed() is None


def test_a_step_counts_once_when_watched_twice_or_passed_to_a_base_class(metrics):
    class Derived(torch.optim.SGD):
        def step(self):
            super().step()

    build(torch.optim.SGD)  # PyTorch puts hooks on a class's step when it first makes an instance.
    model, optimizer = build(Derived)
    first = watch(model, optimizer)
    with watch(model, optimizer):
        step(model, optimizer)
    assert first.closed
    assert counts(metrics, "steps", "gradient_checks") == [1, 1]


def test_gradients_from_a_closure_are_inspected_after_it_ran(metrics):
    model, optimizer = build(torch.optim.LBFGS, max_iter=3)
    with watch(model, optimizer):
        optimizer.step(lambda: (optimizer.zero_grad(), backward(model))[1])
    assert counts(metrics, "steps", "gradient_checks") == [1, 1]
    assert gauge(metrics, "gradient_norm") == pytest.approx(norm_of(model), rel=1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_the_norm_is_that_of_unscaled_gradients(metrics, fused):
    model, optimizer = build(fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    with watch(model, optimizer):
        scaler.scale(nn.functional.cross_entropy(model(X), Y)).backward()
        expected = norm_of(model) / 1024
        scaler.step(optimizer)
    assert gauge(metrics, "gradient_norm") == pytest.approx(expected, rel=1e-5)


def test_non_finite_gradients_are_counted_by_group_and_named_once(metrics, caplog):
    model, _ = build()
    groups = [{"params": model[0].parameters()}, {"params": model[3].parameters(), "name": "head"}]
    optimizer = torch.optim.SGD(groups, lr=0)
    with watch(model, optimizer, sample_every=1):
        backward(model)
        for poison in (math.inf, math.nan):
            model[3].bias.grad[0] = poison
            optimizer.step()
    assert [metrics.delta(TRAIN + "nonfinite_gradients", group=group) for group in ("0", "head")] == [0, 2]
    assert math.isnan(gauge(metrics, "gradient_norm"))
    assert logged(caplog) == ["In step 1, the gradient is not finite for 3.bias."]


@pytest.mark.parametrize(("dtype", "value"), [(torch.float16, 6e4), (torch.float32, 1e30)])
def test_a_norm_beyond_the_dtype_is_not_taken_for_a_bad_gradient(metrics, dtype, value):
    model = nn.Linear(2, 2, dtype=dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    model.weight.grad = torch.full_like(model.weight, value)
    with watch(model, optimizer):
        optimizer.step()
    assert gauge(metrics, "gradient_norm") == pytest.approx(2 * value)
    assert counts(metrics, "nonfinite_gradients") == [0]


def test_sparse_gradients_with_repeated_rows(metrics):
    model = nn.Embedding(5, 4, sparse=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with watch(model, optimizer):
        model(torch.tensor([1, 1, 1])).sum().backward()
        optimizer.step()
    assert gauge(metrics, "gradient_norm") == 6


def test_values_on_an_accelerator_are_read_only_in_sampled_steps_and_at_the_end(metrics):
    reads = []

    class Remote(torch.Tensor):
        is_cpu = False

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "__float__", "__bool__", "tolist", "cpu", "numpy"):
                reads.append(number)
            return super().__torch_function__(function, types, args, kwargs)

    class Still(torch.optim.Optimizer):
        def step(self):
            pass

    model = nn.Linear(1, 1)
    optimizer = Still(model.parameters(), {"lr": torch.tensor(0.5).as_subclass(Remote)})
    with watch(model, optimizer, sample_every=5) as run:
        for number in range(1, 9):
            loss = torch.tensor(float(number)).as_subclass(Remote)
            run.record_loss(loss)
            loss.zero_()
            optimizer.step()
        assert (reads, gauge(metrics, "loss"), gauge(metrics, "learning_rate")) == ([1, 1, 6, 6], 6, 0.5)
    assert gauge(metrics, "loss") == 8


@pytest.mark.parametrize("in_place", [False, True])
def test_a_new_learning_rate_shows_at_the_next_step(metrics, in_place):
    model, optimizer = build(torch.optim.SGD)
    group = optimizer.param_groups[0]
    group["lr"] = torch.tensor(1.0) if in_place else 1.0
    with watch(model, optimizer):
        for rate in (1.0, 0.5, 0.25):
            step(model, optimizer)
            assert gauge(metrics, "learning_rate") == rate
            group["lr"] *= 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_norm_is_the_same_in_any_dtype_and_layout(metrics, dtype, layout):
    model = nn.Conv2d(3, 4, 2).to(dtype=dtype, memory_format=layout)
    model.scale = nn.Parameter(torch.tensor(2.0, dtype=dtype))
    optimizer = torch.optim.SGD(model.parameters())
    with watch(model, optimizer):
        (model(torch.ones(1, 3, 5, 5, dtype=dtype)) * model.scale).sum().backward()
        optimizer.step()
    assert gauge(metrics, "gradient_norm") == pytest.approx(norm_of(model), rel=1e-5)


def test_faults_are_counted_and_logged_once_and_never_raised(metrics, caplog, monkeypatch):
    model, optimizer = build()
    monkeypatch.delattr(torch, "flatten")
    with watch(model, optimizer, sample_every=1) as run:
        for _ in run.batches(["text"] * 3):
            step(model, optimizer)
            run.record_loss(torch.ones(2))
    for part in ("examples", "gradients", "layers", "loss"):
        assert faults(metrics, adapter="torch", part=part) == 3
    assert len(logged(caplog)) == 4
    assert counts(metrics, "steps") == [3]


def test_the_loops_own_error_passes_through_and_fails_the_step(metrics):
    model, optimizer = build()

    def train():
        with watch(model, optimizer, ops_every=1) as run:
            for batch in run.batches([(X, Y), (X[:, :5], Y)]):
                step(model, optimizer, *batch)

    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        train()
    assert counts(metrics, "steps", "failed_steps", "examples", "epochs") == [1, 1, 200, 0]
    assert not torch.autograd._profiler_enabled()


def test_batch_sizes_come_from_nested_batches_or_from_a_function(metrics):
    model, optimizer = build()
    with watch(model, optimizer) as run:
        list(run.batches([{"id": "a", "weight": torch.tensor(1), "inputs": [X[:7]]}]))
        list(run.batches([X[:, :5]], size=lambda batch: batch.shape[1]))
        step(model, optimizer)
    assert counts(metrics, "examples") == [12]


def test_a_model_that_trains_in_another_thread_is_left_out(metrics):
    (model, optimizer), (other, its_optimizer) = build(), build()

    def train_and_evaluate():
        step(other.train(), its_optimizer, X[:5], Y[:5])
        other.eval()

    with ThreadPoolExecutor(1) as pool, watch(model, optimizer, ops_every=1) as run:
        for batch in run.batches([(X, Y)] * 3):
            pool.submit(train_and_evaluate).result()
            loss = step(model, optimizer, *batch)
    assert metrics.delta("/tapewatch/torch/sampled_steps") == metrics.delta(TRAIN + "steps") == 3
    assert metrics.delta(TRAIN + "phase_time", phase="evaluation") == 0
    assert metrics.value(TRAIN + "loss", model="default") == loss.item()
    assert not torch.autograd._profiler_enabled()


def test_a_loop_may_run_in_another_thread_than_made_its_watch(metrics):
    model, optimizer = build()
    with ThreadPoolExecutor(1) as pool, watch(model, optimizer):
        loss = pool.submit(step, model, optimizer).result()
    assert metrics.delta(TRAIN + "steps") == 1
    assert metrics.value(TRAIN + "loss", model="default") == loss.item()


def test_sampled_ops_are_those_of_the_step_alone(metrics):
    model, optimizer = build(torch.optim.SGD)
    with watch(model, optimizer, sample_every=1, ops_every=2) as run:
        for number, batch in enumerate(run.batches(DataLoader(TensorDataset(X, Y), 19)), start=1):
            run.record_loss(backward(model, *batch))
            if number % 2 == 0:
                optimizer.step()
        model(X)  # The eleventh batch began a sixth step, which this evaluation is no part of.
        optimizer.step()
    assert metrics.delta("/tapewatch/torch/sampled_steps") == 2
    ops = ("linear", "threshold_backward", "dot", "flatten")
    assert [metrics.delta(OPS, torch_op=f"aten::{op}") for op in ops] == [8, 4, 0, 0]
    assert metrics.samples(OPS, torch_op="aten::addmm").sum > 0
    assert (metrics.delta("/tapewatch/op/executions"), faults(metrics)) == (0, 0)


def test_sampling_gives_way_to_the_users_profiler(metrics):
    model, optimizer = build()
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=1)
    with watch(model, optimizer, ops_every=1) as run, torch.profiler.profile(schedule=schedule) as theirs:
        for number, batch in enumerate(run.batches([(X, Y)] * 2)):
            step(model, optimizer, *batch)
            if number == 0:
                theirs.step()
    assert [event.name for event in theirs.events()].count("aten::linear") == 2
    assert (metrics.delta("/tapewatch/torch/sampled_steps"), faults(metrics, part="ops")) == (1, 1)


def test_sampling_without_the_loaders_wrapper_says_so(caplog):
    model, optimizer = build()
    with watch(model, optimizer, ops_every=1):
        step(model, optimizer)
    assert "ops_every needs batches()" in logged(caplog)[0]


def test_bad_arguments_are_refused_before_training():
    model, optimizer = build()
    with pytest.raises(TypeError, match="got Adam and Sequential"):
        watch(optimizer, model)
    with pytest.raises(ValueError, match="sample_every"):
        watch(model, optimizer, sample_every=0)


def test_the_example(metrics):
    run_example("watch_torch.py")
    assert counts(metrics, "steps", "examples") == [230, 14380]
    assert gauge(metrics, "accuracy", split="test") > 0.9


def test_an_evaluation_after_a_leftover_step_is_no_part_of_the_next(metrics, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    model, optimizer = build()
    with watch(model, optimizer) as run:
        for _ in range(2):
            for _ in run.batches([(X, Y)] * 3):
                now[0] += 1
            step(model, optimizer)
            now[0] += 100
    metrics.assert_samples(TRAIN + "step_duration", count=2, sum=6)


def test_a_batch_at_which_the_loop_breaks_off_counts_only_with_a_step(metrics):
    model, optimizer = build()
    with watch(model, optimizer) as run:
        loader = run.batches([(X, Y)] * 3)
        for _ in range(2):
            for number, _ in enumerate(loader):
                if number == 2:
                    break
                step(model, optimizer)
        assert counts(metrics, "examples") == [4 * len(X)]
        step(model, optimizer, *next(iter(loader)))
        for _ in zip(loader, loader, strict=True):
            step(model, optimizer)
    assert counts(metrics, "examples") == [(4 + 1 + 6) * len(X)]
