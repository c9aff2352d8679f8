"""Loops that have not been edited. The clock is the test's own, so each phase's time is exact."""

import gc
import itertools
import weakref

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from support.frameworks import TRAIN, FakeClock, counts, digits, faults, gauge, logged, phase_times
from tapewatch.monitoring import TrainingMonitor
from tapewatch.monitoring.adapters.automatic import torch as torch_auto
from tapewatch.monitoring.adapters.pytorch import hooks as torch_hooks
from tapewatch.monitoring.adapters.pytorch import layer_names
from tapewatch.monitoring.adapters.torch import watch

X, Y = map(torch.from_numpy, digits(100))


@pytest.fixture(autouse=True)
def starter(monkeypatch, clock, metrics):
    """As `torch_auto.install()`, but for one test."""
    monkeypatch.setattr(torch_auto, "_starter", starter := torch_auto._Starter())
    torch_hooks.listen(starter)
    yield starter
    if starter.watch:
        starter.watch.close()
    torch_hooks.stop_listening(starter)
    assert faults(metrics) == 0


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def rows(count=100, size=32, **options):
    return DataLoader(TensorDataset(X[:count], Y[:count]), size, **options)


def build(kind=torch.optim.SGD, lr=0.01):
    torch.manual_seed(0)
    model = nn.Linear(64, 10)
    return model, kind(model.parameters(), lr=lr)


def step(model, optimizer, x=X, y=Y):
    optimizer.zero_grad()
    loss = cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


def test_a_plain_loop(metrics):
    model, optimizer = build()
    for _ in range(2):
        for x, y in rows(shuffle=True):
            optimizer.zero_grad()
            (loss := cross_entropy(model(x), y)).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
    assert counts(metrics, "steps", "examples", "epochs", "data_wait", "tokens") == [8, 200, 2, 8, 0]
    found = [gauge(metrics, name) for name in ("loss", "learning_rate", "gradient_norm", "running")]
    assert found == [loss.item(), 0.01, norm.item(), 1]


def test_a_process_that_does_not_train_is_no_run(starter):
    model = nn.Linear(64, 10).eval()
    for x, _ in rows():
        model(x).sum().backward()
    assert starter.watch is None


def test_the_watch_keeps_no_model_or_optimizer_alive():
    model, optimizer = build()
    step(model, optimizer, *next(iter(rows())))
    model.eval()
    alive = [weakref.ref(each) for each in (model, optimizer, model.weight)]
    del model, optimizer
    gc.collect()
    assert [each() for each in alive] == [None] * 3


def test_the_search_for_the_model_leaves_no_tensor_to_the_garbage_collector():
    model, optimizer = build()
    cross_entropy(model(X), Y).backward()
    gradient = weakref.ref(model.weight.grad)
    gc.disable()
    try:
        optimizer.step()
        optimizer.zero_grad()
        assert gradient() is None
    finally:
        gc.enable()


def test_a_new_optimizer_for_each_task_does_not_bring_a_search_for_each(metrics, clock, monkeypatch):
    searches = []

    def search():
        searches.append(clock.sleep(1))
        return [model]

    monkeypatch.setattr(layer_names, "_outermost_modules", search)
    for _ in range(50):
        model, optimizer = build()
        step(model, optimizer)
    assert (len(searches), counts(metrics, "steps")) == (4, [50])
    clock.sleep(100)
    gc.collect()  # The earlier models give up their names.
    model, optimizer = build()
    step(model, optimizer)
    norm = metrics.value("/tapewatch/layer/gradient_norm", root="linear", layer="(root)")
    assert (len(searches), norm) == (5, pytest.approx(gauge(metrics, "gradient_norm"), rel=1e-5))


def test_a_gradient_that_is_not_finite_is_logged_by_its_parameters_name(caplog):
    model, optimizer = build()
    model.bias.register_hook(lambda gradient: gradient * torch.nan)
    step(model, optimizer)
    assert logged(caplog) == ["In step 1, the gradient is not finite for bias."]


class Slow(Dataset):
    def __init__(self, clock, count, seconds):
        self.clock, self.count, self.seconds = clock, count, seconds

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.clock.sleep(self.seconds)
        return X[index], Y[index]


def without_gradients(model, loader, work):
    with torch.no_grad():
        for _ in loader:
            work()


def in_evaluation_mode(model, loader, work):
    model.eval()
    for _ in loader:
        work()
    model.train()


def never_back_in_training_mode(model, loader, work):
    model.eval()
    for _ in loader:
        work()


def with_no_sign(model, loader, work):
    for _ in loader:
        work()


def broken_off(model, loader, work):
    for _ in itertools.islice(loader, len(loader)):
        work()


@pytest.mark.parametrize("when", [0, 1, "between passes"])
@pytest.mark.parametrize(
    "evaluate", [without_gradients, in_evaluation_mode, never_back_in_training_mode, with_no_sign, broken_off]
)
def test_each_phase_gets_its_own_time_and_an_evaluation_no_examples(metrics, clock, tmp_path, evaluate, when):
    class SlowToSave:
        def __reduce__(self):
            clock.sleep(4096)
            return int, ()

    class SlowToStep(torch.optim.SGD):
        def step(self):
            clock.sleep(64)

    def work():
        clock.sleep(256)

    model, optimizer = build(SlowToStep)
    model.weight.register_hook(lambda gradient: clock.sleep(16))
    training, validation = DataLoader(Slow(clock, 6, 0.5), 2), DataLoader(Slow(clock, 4, 256))
    for _ in range(2):
        for number, batch in enumerate(training):
            clock.sleep(4)
            step(model, optimizer, *batch)
            if number == when:
                evaluate(model, validation, work)
        if when == "between passes":
            evaluate(model, validation, work)
        torch.save(SlowToSave(), tmp_path / "model.pt")
    assert counts(metrics, "steps", "examples", "epochs") == [6, 12, 2]
    expected = {
        "data": 6,
        "forward": 24,
        "backward": 96,
        "optimizer": 384,
        "evaluation": 4096,
        "checkpoint": 8192,
    }
    assert phase_times(metrics) == expected
    metrics.assert_samples(TRAIN + "step_duration", count=6, sum=24 + 96 + 384)
    metrics.assert_samples(TRAIN + "data_wait", count=6, sum=6)
    metrics.assert_samples("/tapewatch/checkpoint/duration", operation="save", count=2, sum=8192)
    assert (
        metrics.value("/tapewatch/checkpoint/size", operation="save")
        == (tmp_path / "model.pt").stat().st_size
    )


@pytest.mark.parametrize("evaluate", [without_gradients, in_evaluation_mode, with_no_sign])
def test_an_evaluation_is_known_while_it_lasts_and_so_is_no_stall(starter, evaluate):
    model, optimizer = build()
    step(model, optimizer)
    seen = []
    evaluate(model, rows(size=20), lambda: seen.append(starter.watch.monitor._clock.phase))
    assert seen[2 if evaluate is with_no_sign else 0 :] == ["evaluation"] * (
        3 if evaluate is with_no_sign else 5
    )
    assert starter.watch.monitor._clock.phase == "other"


def test_a_loop_without_a_loader_has_steps_and_evaluations(metrics, clock):
    model, optimizer = build()
    step(model, optimizer)
    for _ in range(3):
        model.eval()
        clock.sleep(100)
        model.train()
        for _ in range(2):
            clock.sleep(1)
            ((loss := cross_entropy(model(X), Y)) / 2).backward()
        optimizer.step()
    assert counts(metrics, "steps", "examples") == [4, 0]
    assert phase_times(metrics) == {"forward": 6, "evaluation": 300}
    assert gauge(metrics, "loss") == loss.item()


def test_a_model_that_trains_in_evaluation_mode_is_not_taken_to_be_evaluated(metrics, clock):
    model, optimizer = build()
    for batch in DataLoader(Slow(clock, 4, 1)):
        model.train().eval()
        clock.sleep(8)
        step(model, optimizer, *batch)
    assert phase_times(metrics) == {"data": 4, "forward": 32}


def after_a_look(loader):
    kept = iter(loader)
    next(kept), next(iter(rows(7)))
    yield from loader


def after_a_pass_for_statistics(loader):
    list(loader)
    yield from loader


def one_ahead(loader):
    batches = iter(loader)
    held = next(batches)
    for batch in batches:
        yield held
        held = batch
    yield held


def fetched_without_gradients(loader):
    batches = iter(loader)
    while True:
        with torch.no_grad():
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize(
    "batches", [after_a_look, after_a_pass_for_statistics, one_ahead, fetched_without_gradients]
)
def test_batches_count_however_the_loop_gets_them(metrics, batches, accumulation):
    model, optimizer = build()
    loader = rows()
    for _ in range(2):
        for number, (x, y) in enumerate(batches(loader), start=1):
            cross_entropy(model(x), y).backward()
            if number % accumulation == 0:
                optimizer.step()
    assert counts(metrics, "steps", "examples", "epochs") == [8 // accumulation, 200, 2]


def test_a_steps_batches_may_be_fetched_together(metrics):
    model, optimizer = build()
    batches = iter(rows(size=10))
    while chunk := list(itertools.islice(batches, 4)):
        for x, y in chunk:
            cross_entropy(model(x), y).backward()
        optimizer.step()
    assert counts(metrics, "steps", "examples", "epochs") == [3, 100, 1]


def test_batches_that_are_passed_over_do_not_count(metrics):
    model, optimizer = build()
    for number, batch in enumerate(rows(size=8)):
        if number >= 4 and number != 7:  # As after resuming, and for a bad batch.
            step(model, optimizer, *batch)
    for number, batch in enumerate(rows()):
        if number == 1:
            break
        step(model, optimizer, *batch)
    step(model, optimizer, *next(iter(rows(5))))
    assert counts(metrics, "steps", "examples", "epochs") == [8 + 1 + 1, 60 + 32 + 5, 1]


def test_two_loaders_side_by_side_both_count(metrics):
    model, optimizer = build()
    first, second = rows(), rows(8, 2)
    for _ in range(2):
        for batch, _ in zip(first, second, strict=True):
            step(model, optimizer, *batch)
    assert counts(metrics, "examples") == [216]


def test_examples_are_the_samplers_rows_or_else_the_first_arrays_length(metrics):
    class Stream(IterableDataset):
        def __iter__(self):
            return ({"input_ids": torch.arange(5)} for _ in range(7))

    model, optimizer = build()
    for loader in (DataLoader(["a"] * 10, 4), rows(10, 4, collate_fn=list), DataLoader(Stream(), 4)):
        for _ in loader:
            step(model, optimizer)
    assert counts(metrics, "examples", "tokens") == [27, 35]


@pytest.mark.parametrize("critic_steps", [1, 2])
@pytest.mark.parametrize("has_loader", [False, True])
def test_a_gan_takes_one_step_for_each_batch(metrics, has_loader, critic_steps):
    (critic, critic_optimizer), (generator, generator_optimizer) = build(lr=0.25), build(lr=0.5)
    for number, (x, y) in enumerate(rows() if has_loader else [(X, Y)] * 4, start=1):
        critic_optimizer.zero_grad()
        (real := cross_entropy(critic(x), y)).backward()
        (fake := cross_entropy(critic(-x), y)).backward()
        critic_optimizer.step()
        if number % critic_steps == 0:
            fooled = step(generator, generator_optimizer, x, y)
    assert counts(metrics, "steps", "examples") == [4, 100 * has_loader]
    assert [gauge(metrics, "loss"), gauge(metrics, "learning_rate")] == [real.item() + fake.item(), 0.25]
    others = [
        metrics.value(TRAIN + "scalar", {"name": f"optimizer_2/{name}"}) for name in ("loss", "learning_rate")
    ]
    assert others == [fooled.item(), 0.5]


@pytest.mark.parametrize("clips", [False, True])
def test_optimizers_that_share_a_backward_pass_share_a_step_and_a_norm(metrics, clips):
    model, _ = build()
    optimizers = [torch.optim.SGD([parameter]) for parameter in model.parameters()]
    (loss := cross_entropy(model(X), Y)).backward()
    norm = torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()
    if clips:
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    for optimizer in optimizers:
        optimizer.step()
    assert (counts(metrics, "steps"), gauge(metrics, "loss")) == ([1], loss.item())
    assert gauge(metrics, "gradient_norm") == pytest.approx(norm, rel=1e-5)


def test_an_optimizer_that_takes_over_has_the_runs_loss(metrics):
    model, first = build()
    for _ in range(3):
        step(model, first)
    second = torch.optim.LBFGS(model.parameters(), lr=0.5, max_iter=3)

    def closure():
        second.zero_grad()
        (loss := cross_entropy(model(X), Y)).backward()
        return loss

    for _ in range(2):
        loss = second.step(closure)
    assert counts(metrics, "steps") == [5]
    assert [gauge(metrics, "loss"), gauge(metrics, "learning_rate")] == [loss.item(), 0.5]


@pytest.mark.parametrize("name", ["default", "mine"])
@pytest.mark.parametrize("how", ["watch", "monitor"])
def test_a_script_that_watches_itself_is_not_counted_twice(metrics, how, name):
    model, optimizer = build()
    for batch in rows():
        step(model, optimizer, *batch)
    with watch(model, optimizer, name=name) if how == "watch" else TrainingMonitor(name) as run:
        for x, y in run.batches(rows()):
            step(model, optimizer, x, y)
            if how == "monitor":
                run.record_step(0.0, len(x))
        assert (metrics.value(TRAIN + "running", model=name), gauge(metrics, "running")) == (
            1,
            name == "default",
        )
    assert counts(metrics, "steps", "examples", "data_wait") == [8, 200, 8]
    assert gauge(metrics, "running") == 0


def test_gradients_that_are_taken_without_backward(metrics):
    model, optimizer = build()
    for x, y in rows():
        (model.weight.grad,) = torch.autograd.grad(cross_entropy(model(x), y), model.weight)
        optimizer.step()
    assert counts(metrics, "steps", "examples", "epochs") == [4, 100, 1]


def test_gradients_that_are_taken_without_backward_have_each_steps_norm_before_clipping(metrics):
    model, optimizer = build()
    model.weight.grad = torch.zeros_like(model.weight)
    for x, y in rows():
        model.weight.grad.copy_(*torch.autograd.grad(cross_entropy(model(x), y), model.weight))
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        assert gauge(metrics, "gradient_norm") == norm.item()


def test_a_resumed_optimizer_tells_the_current_step(metrics, starter):
    model, optimizer = build(torch.optim.Adam)
    for _ in range(3):
        step(model, optimizer)
    starter.watch.close()
    model, resumed = build(torch.optim.Adam)
    resumed.load_state_dict(optimizer.state_dict())
    step(model, resumed)
    assert (gauge(metrics, "current_step"), counts(metrics, "steps", "repeated_steps")) == (4, [4, 0])


def test_no_op_of_ours_gets_into_a_trace():
    model, optimizer = build()
    graph = make_fx(lambda x: step(model, optimizer, x))(X)
    ops = {str(node.target) for node in graph.graph.nodes}
    assert "aten.addmm.default" in ops
    assert not ops & {"aten.dot.default", "aten._local_scalar_dense.default"}


def test_a_failed_save_is_counted_and_raises_as_ever(metrics, tmp_path):
    step(*build())
    with pytest.raises(RuntimeError, match="does not exist"):
        torch.save(X, tmp_path / "missing" / "model.pt")
    assert metrics.delta("/tapewatch/checkpoint/errors", operation="save") == 1
