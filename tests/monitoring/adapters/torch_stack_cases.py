"""`watch` with what real loops put around an optimizer: wrappers, scalers, clipping and accumulation."""

import copy
import io
import math
import pickle

import pytest
import torch
from torch import nn
from torch.distributed.optim import PostLocalSGDOptimizer
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from support.frameworks import TRAIN, FakeClock, counts, digits, faults, gauge, phase_times
from tapewatch.monitoring.adapters.pytorch.events import as_phase
from tapewatch.monitoring.adapters.torch import watch

X, Y = map(torch.from_numpy, digits(100))


def build(optimizer=torch.optim.AdamW, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
    return model, optimizer(model.parameters(), lr=0.01, **options)


def norm_of(parameters):
    return math.sqrt(sum((p.grad.double() ** 2).sum() for p in parameters))


def hooked_functions():
    from torch.optim import optimizer

    return (
        [
            torch.autograd.backward,
            torch.save,
            DataLoader.__iter__,
            nn.Module.train,
            torch.amp.GradScaler.step,
        ],
        [len(optimizer._global_optimizer_pre_hooks), len(optimizer._global_optimizer_post_hooks)],
    )


def test_a_watched_loader_is_a_loader_that_shares_the_originals_workers(metrics):
    model, optimizer = build()
    source = DataLoader(
        TensorDataset(X, Y), 40, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    with watch(model, optimizer) as run:
        workers = set()
        for _ in range(2):
            loader = run.batches(source)
            for x, y in loader:
                cross_entropy(model(x), y).backward()
                optimizer.step()
            workers.add(source._iterator._workers[0].pid)
        with torch.no_grad():
            assert sum(len(x) for x, _ in source) == 100
    assert isinstance(loader, DataLoader)
    assert len(workers) == 1
    assert counts(metrics, "steps", "examples", "epochs", "data_wait") == [6, 200, 2, 6]


def test_a_watched_loader_is_copied_as_a_plain_one():
    with watch(*build()) as run:
        loader = run.batches(DataLoader(TensorDataset(X, Y), 40))
        for twin in (copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
            assert (type(twin), len(twin)) == (DataLoader, 3)
            assert vars(twin) is not vars(loader)


def test_a_watched_model_and_optimizer_can_be_copied_and_the_copies_are_not_watched(metrics):
    model, optimizer = build()
    with watch(model, optimizer) as run:
        cross_entropy(model(X), Y).backward()
        optimizer.step()
        torch.save((model, optimizer), saved := io.BytesIO())
        saved.seek(0)
        pair = (model, optimizer)
        for twin, its in (
            copy.deepcopy(pair),
            pickle.loads(pickle.dumps(pair)),
            torch.load(saved, weights_only=False),
        ):
            cross_entropy(twin(X), Y).backward()
            its.step()
            assert not torch.equal(twin[0].weight, model[0].weight)
        model.run = run
        assert copy.deepcopy(model).run is run
        with pytest.raises(TypeError, match="a TorchWatch cannot be pickled"):
            pickle.dumps(model)
    assert counts(metrics, "steps") == [1]
    assert metrics.delta("/tapewatch/checkpoint/duration") == 0


def test_the_steps_of_a_wrapped_optimizer_count_once(metrics):
    class Still:
        def average_parameters(self, params):
            pass

    model, inner = build()
    optimizer = PostLocalSGDOptimizer(inner, Still())
    first = watch(model, inner)
    with watch(model, optimizer):
        cross_entropy(model(X), Y).backward()
        optimizer.step()
    assert first.closed
    assert counts(metrics, "steps", "gradient_checks") == [1, 1]
    assert gauge(metrics, "learning_rate") == 0.01


def test_a_refused_watch_leaves_nothing_behind_and_the_earlier_one_open(registry):
    class Opaque(torch.optim.Optimizer):
        def __init__(self):
            pass

    before = hooked_functions()
    model, optimizer = build()
    with pytest.raises(TypeError, match="steps of this Opaque cannot be seen"):
        watch(model, Opaque(), registry=registry)
    assert hooked_functions() == before
    assert TRAIN + "running" not in registry.descriptors()
    with watch(model, optimizer) as run:
        with pytest.raises(TypeError, match="name must be a string"):
            watch(model, optimizer, name=1)
        assert not run.closed
        assert hooked_functions() != before
    assert hooked_functions() == before


def test_a_watch_that_fails_half_way_is_not_left_running(registry, watched, monkeypatch):
    before = hooked_functions()
    monkeypatch.delattr(torch.amp.GradScaler, "scale")
    with pytest.raises(AttributeError, match="scale"):
        watch(*build(), registry=registry)
    assert (hooked_functions(), gauge(watched, "running")) == (before, 0)


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_overflows_are_skipped_steps_and_no_divergence(registry, watched, fused, clips):
    model, optimizer = build(fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    skipped, norms = 0, []
    with watch(model, optimizer, registry=registry):
        for _ in range(16):
            optimizer.zero_grad()
            scale, loss = scaler.get_scale(), 1000 * cross_entropy(model(X), Y)
            scaler.scale(loss).backward()
            norms.append(norm_of(model.parameters()) / scale)
            if clips:
                nn.utils.get_total_norm([p.grad for p in model.parameters()])
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            skipped += scaler.get_scale() < scale
            assert math.isfinite(gauge(watched, "gradient_norm"))
    finite = [norm for norm in norms if math.isfinite(norm)]
    assert 0 < skipped == 16 - len(finite) < 16
    assert counts(watched, "steps", "skipped_steps", "nonfinite_gradients") == [16, skipped, 0]
    assert gauge(watched, "gradient_norm") == pytest.approx(finite[-1 if clips else 0], rel=1e-4)
    assert (gauge(watched, "loss"), faults(watched)) == (loss.item(), 0)


@pytest.mark.parametrize("clipping", ["all", "in two calls", "twice", "one layer", "by the largest"])
def test_the_norm_is_that_before_clipping(metrics, clipping):
    model, optimizer = build()
    everything = [model]
    parts = {"in two calls": model, "twice": everything * 2, "one layer": model[:1]}.get(clipping, everything)
    is_free = clipping in ("all", "in two calls", "twice")  # So that it is had at each step.
    with watch(model, optimizer, sample_every=10 if is_free else 1):
        for factor in (1e3, 1e4, 1e5):
            optimizer.zero_grad()
            (factor * cross_entropy(model(X), Y)).backward()
            expected = norm_of(model.parameters())
            for part in parts:
                if parameters := list(part.parameters()):
                    clip_grad_norm_(parameters, 1.0, math.inf if clipping == "by the largest" else 2)
            optimizer.step()
            assert gauge(metrics, "gradient_norm") == pytest.approx(expected, rel=1e-5)


def test_under_clipping_a_bad_gradient_is_seen_between_sampled_steps(metrics):
    model, optimizer = build()
    with watch(model, optimizer):
        for factor in (1, math.nan):
            (factor * cross_entropy(model(X), Y)).backward()
            clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert counts(metrics, "nonfinite_gradients") == [1]


@pytest.mark.parametrize("has_batches", [False, True])
@pytest.mark.parametrize("recorded", ["before backward", "after backward", "after the step", "never"])
def test_with_accumulation_the_loss_is_the_steps(metrics, recorded, has_batches):
    model, optimizer = build()
    loader = list(zip(X.split(10), Y.split(10), strict=True))[:9]
    losses = []
    with watch(model, optimizer) as run:
        for number, (x, y) in enumerate(run.batches(loader) if has_batches else loader, start=1):
            loss = cross_entropy(model(x), y)
            losses.append(loss.item())
            if recorded == "before backward":
                run.record_loss(loss)
            (loss / 3).backward()
            if recorded == "after backward":
                run.record_loss(loss)
            if number % 3 == 0:
                optimizer.step()
            if recorded == "after the step":
                run.record_loss(loss)
            if whole := number // 3 * 3:
                assert gauge(metrics, "loss") == pytest.approx(sum(losses[whole - 3 : whole]) / 3), number


def test_two_watches_each_have_their_own_loss(metrics):
    (first, first_optimizer), (second, second_optimizer) = build(), build()
    with watch(first, first_optimizer, name="a"), watch(second, second_optimizer, name="b"):
        for x, y in DataLoader(TensorDataset(X, Y), 50):
            (a := cross_entropy(first(x), y)).backward()
            first_optimizer.step()
            (b := 5 * cross_entropy(second(x), y)).backward()
            second_optimizer.step()
    for name, loss in (("a", a), ("b", b)):
        assert metrics.value(TRAIN + "loss", model=name) == loss.item()
        assert [metrics.delta(TRAIN + count, model=name) for count in ("steps", "examples")] == [2, 100]


def test_tokens_come_from_the_batch_or_from_a_function(metrics):
    model, optimizer = build()
    ids = torch.zeros(3, 7, dtype=torch.int64)
    with watch(model, optimizer) as run:
        list(run.batches([{"labels": Y[:3], "input_ids": ids}, (ids, ids), (X, Y)]))
        list(run.batches([X], tokens=lambda batch: 1000))
        optimizer.step()
    assert counts(metrics, "examples", "tokens") == [3 + 3 + 100 + 100, 21 + 21 + 1000]


def test_a_pause_that_the_loop_declares_is_no_part_of_a_step(registry, watched, monkeypatch):
    clock = FakeClock(monkeypatch)
    model, optimizer = build()
    with watch(model, optimizer, registry=registry) as run:
        for x, y in run.batches([(X, Y)] * 2):
            clock.sleep(1)
            with run.monitor.phase("evaluation"):
                for _ in DataLoader(X, 50):
                    model(x).sum().backward()  # As an attack on the model does.
                    clock.sleep(8)
            cross_entropy(model(x), y).backward()
            optimizer.step()
    assert phase_times(watched) == {"forward": 2, "evaluation": 32}
    watched.assert_samples(TRAIN + "step_duration", count=2, sum=2)


def test_a_phase_is_not_entered_again_when_it_has_already_been_left(tmp_path):
    (model, optimizer), other = build(), build()
    with watch(model, optimizer) as run, watch(*other):  # They have one name, and so one clock.
        optimizer.step()
        torch.save(X, tmp_path / "x.pt")
        assert run.monitor._clock.phase == "other"
        model.eval()
        as_phase("data")(next)(batches := iter(run.batches([X])))  # As Lightning's fetcher does.
        assert run.monitor._clock.phase == "forward"
        batches.close()


def test_a_pass_that_is_collected_late_does_not_disturb_the_next(registry, watched, monkeypatch):
    """Lightning leaves each pass unfinished, in a cycle that the collector may free at any moment."""
    clock = FakeClock(monkeypatch)
    model, optimizer = build()

    def loader():
        left.clear()
        clock.sleep(8)
        yield X, Y

    with watch(model, optimizer, registry=registry) as run:
        left = []
        for _ in range(3):
            batches = iter(run.batches(loader()))
            next(batches)
            left.append(batches)
            del batches
            clock.sleep(1)
            cross_entropy(model(X), Y).backward()
            optimizer.step()
    assert (phase_times(watched), counts(watched, "examples")) == ({"data": 24, "forward": 3}, [300])


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(2, 4, 3, stride=2), nn.ConvTranspose2d(4, 6, 2)
        self.frozen = nn.Conv2d(6, 2, 1).requires_grad_(False)
        self.mix, self.head = nn.Linear(5, 8, bias=False).requires_grad_(False), nn.Linear(8, 3)

    def forward(self, x):
        x = self.mix(self.frozen(self.up(self.down(x))))
        x = scaled_dot_product_attention(x, x[:, :, :3], x[:, :, :3])
        return self.head(x @ x.mT @ x).sum()


def flops_by_pytorch(loss):
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as mode,
    ):
        loss().backward()
    return mode.get_total_flops()


@pytest.mark.parametrize("recomputes", [False, True])
def test_a_steps_flops_are_those_that_pytorch_counts(registry, watched, recomputes):
    model, x = Mixed(), torch.ones(3, 2, 9, 9)
    model.frozen.requires_grad_(recomputes)  # The shape of a frozen filter is hidden within a checkpoint.
    expected = 2 * flops_by_pytorch(lambda: model(x))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with watch(model, optimizer, registry=registry):
        for _ in range(3):
            for _ in range(2):
                (checkpoint(model, x, use_reentrant=False) if recomputes else model(x)).backward()
            optimizer.step()
    assert (gauge(watched, "step_flops"), counts(watched, "flops"), faults(watched)) == (
        expected,
        [3 * expected],
        0,
    )


@pytest.mark.parametrize("given", [None, 5.0])
def test_flops_that_cannot_be_counted_are_left_out_and_given_ones_stay(registry, watched, given):
    model, optimizer = build()
    with watch(model, optimizer, registry=registry) as run:
        run.monitor.set_step_flops(given)
        hidden = model[0](X)
        hidden = model[2](hidden) if given else checkpoint(model[2], hidden, use_reentrant=True)
        hidden.sum().backward()
        optimizer.step()
    assert counts(watched, "steps", "flops") == [1, given or 0]
