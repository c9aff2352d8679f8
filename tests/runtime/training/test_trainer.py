import gc
import linecache
import sys

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.debugging import NumericsError
from tapewatch.runtime.faults import inject
from tapewatch.runtime.training import Trainer

EXECUTIONS = "/tapewatch/op/executions"
FASHION = "/usr/share/datasets/fashion-mnist"

pytestmark = pytest.mark.usefixtures("seeded_context")
eager_and_traced = pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])


def stateful_trainer(digits, *extra, **options):
    tw.random.set_seed(0)
    layers = [tw.nn.Flatten(), tw.nn.Dense(16, "relu"), tw.nn.BatchNorm(), tw.nn.Dropout(0.5), *extra]
    trainer = Trainer(tw.nn.Sequential([*layers, tw.nn.Dense(10)]), tw.optimizers.Adam(0.01), **options)
    batch = next(digits.train.batches(32))
    trainer.step(*batch)
    return trainer, batch


def state_of(trainer):
    return [v.numpy().tobytes() for v in (*trainer.model.variables, *trainer.optimizer.variables)]


def test_a_run_is_recorded_exactly(digits, watched):
    trainer, losses = Trainer(tw.training.mlp(digits), tw.optimizers.Adam(0.002)), []
    trainer.fit(digits, epochs=2, batch_size=500, on_step=losses.append)
    result = trainer.evaluate(digits.test, batch_size=1000)
    for name, value in {"steps": 6, "examples": 2 * 1438, "epochs": 2, "failed_steps": 0}.items():
        watched.assert_delta(f"/tapewatch/train/{name}", value)
    for name in ("step_duration", "data_wait"):
        watched.assert_samples(f"/tapewatch/train/{name}", count=6)
    watched.assert_value("/tapewatch/train/loss", losses[-1])
    watched.assert_value("/tapewatch/train/learning_rate", 0.002)
    watched.assert_value("/tapewatch/train/accuracy", result.accuracy, split="test")
    watched.assert_value("/tapewatch/train/running", False, model="default")
    assert 0 < watched.value("/tapewatch/train/gradient_norm") < 10
    # Three products forward, three for the kernels' gradients, and two to get back to the first layer.
    watched.assert_delta(EXECUTIONS, 6 * 8 + 3, op="MatMul")
    watched.assert_delta("/tapewatch/numerics/replays", 0)


def test_evaluation_is_the_mean_over_examples_whatever_the_batches(digits):
    trainer = Trainer(tw.training.mlp(digits), tw.optimizers.Adam())
    x, y = (t.numpy() for t in next(digits.test.batches(1000)))
    logits = trainer.model(x).numpy().astype(np.float64)
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(y)), y])
    assert trainer.evaluate(digits.test, 50) == pytest.approx((loss, np.mean(logits.argmax(1) == y)))


@pytest.mark.parametrize("make", [tw.training.mlp, tw.training.cnn])
def test_traced_and_queued_runs_give_the_eager_weights_with_one_trace(digits, watched, make):
    states = []
    for options in ({}, {"traced": True}, {"executor": tw.Executor(enable_async=True)}):
        tw.random.set_seed(0)
        trainer = Trainer(make(digits), tw.optimizers.Adam(), **options)
        trainer.fit(digits, epochs=1)
        states.append(state_of(trainer))
    assert states[0] == states[1] == states[2]
    watched.assert_delta("/tapewatch/function/traces", 1)


def test_the_mlp_reaches_87_percent_on_fashion_mnist():
    try:
        data = tw.training.load_data(FASHION)
    except tw.errors.NotFoundError:
        pytest.skip("dataset-fashion-mnist is not installed")
    trainer = Trainer(tw.training.mlp(data), tw.optimizers.Adam())
    trainer.fit(data, epochs=10, batch_size=128)
    assert trainer.evaluate(data.test).accuracy >= 0.87


@eager_and_traced
@pytest.mark.parametrize("site", ["op", "gradient", "executor"])
def test_a_step_that_fails_at_any_point_changes_nothing(digits, watched, traced, site):
    executor = tw.Executor(enable_async=True) if site == "executor" else None
    trainer, batch = stateful_trainer(digits, tw.nn.LayerNorm(), traced=traced, executor=executor)
    before = state_of(trainer)
    for position in range(1000):
        with inject(site, error="INTERNAL", after=position, times=1, must_fire=False) as fault:
            try:
                trainer.step(*batch)
            except tw.errors.InternalError:
                assert state_of(trainer) == before, position
        if not fault.fired:
            break
    assert position > 15
    assert state_of(trainer) != before
    watched.assert_delta("/tapewatch/train/failed_steps", position)
    watched.assert_delta("/tapewatch/train/steps", 2)


@eager_and_traced
def test_skipping_goes_on_after_errors_and_nan(digits, watched, traced):
    trainer = Trainer(tw.training.mlp(digits), tw.optimizers.Adam(), traced=traced, on_error="skip")
    losses = []
    with (
        inject("op", "GlobalNorm", error="ABORTED", after=3, times=2),
        inject("op", "Relu", nan=True, times=1),
    ):
        trainer.fit(digits, epochs=1, on_step=losses.append)
    assert [at for at, loss in enumerate(losses) if loss is None] == [0, 3, 4]
    assert (trainer.steps, trainer.failed_steps, int(trainer.optimizer.iterations)) == (9, 3, 9)
    watched.assert_delta("/tapewatch/train/failed_steps", 3)


@eager_and_traced
def test_a_replay_finds_the_origin_and_moves_only_the_numerics_metrics(digits, registry, watched, traced):
    def deltas(fault):
        trainer, batch = stateful_trainer(digits, traced=traced)
        before = state_of(trainer)
        with watched.watch() as during, fault, pytest.raises(tw.errors.OpError) as raised:
            trainer.step(*batch)
        assert state_of(trainer) == before
        names = [
            "op/executions",
            "tape/recorded_ops",
            "function/calls",
            "faults/injected",
            "tape/backward_duration",
        ]
        moved = {name: during.delta(f"/tapewatch/{name}") for name in names}
        return moved, raised.value, tw.random.uniform([]).numpy()

    # A step that fails at its update runs one op more than one that is not finite, and is not replayed.
    expected, _, next_number = deltas(inject("op", "ResourceApplyAdam", error="INTERNAL"))
    expected["op/executions"] -= 1
    moved, error, number = deltas(inject("op", "ReluGrad", nan=True, times=1))
    assert (moved, number) == (expected, next_number)
    assert (error.origin.op, error.origin.site.forward_op, error.origin.step) == ("ReluGrad", "Relu", 2)
    assert "the gradient norm is nan" in str(error)
    watched.assert_delta("/tapewatch/numerics/replays", 1)
    watched.assert_delta("/tapewatch/numerics/origins", 1, op="ReluGrad", phase="backward")


@eager_and_traced
def test_a_replay_draws_the_same_random_numbers_and_names_the_users_line(digits, traced):
    def rarely_bad(x):
        return x + tw.sqrt(tw.random.uniform([]) - 0.02) * 0

    trainer, _ = stateful_trainer(digits, rarely_bad, traced=traced)
    with pytest.raises(NumericsError, match="the loss is nan") as raised:
        trainer.fit(digits, epochs=100)
    origin = raised.value.origin
    assert (origin.op, origin.step) == ("Sqrt", trainer.steps + 1)
    assert "tw.sqrt(tw.random" in linecache.getline(origin.site.filename, origin.site.line)


@eager_and_traced
def test_a_replay_meets_a_fault_that_struck_by_chance_and_uses_up_none_of_its_luck(digits, traced):
    trainer, batch = stateful_trainer(digits, traced=traced)

    def failures(op, **effect):
        errors = {}
        with inject("op", op, probability=0.3, seed=5, **effect):
            for step in range(30):
                try:
                    trainer.step(*batch)
                except tw.errors.OpError as error:
                    errors[step] = error
        return errors

    # Each op runs once in a step, and only NaN leads to a replay.
    replayed = failures("ReluGrad", nan=True)
    assert list(replayed) == list(failures("ResourceApplyAdam", error="INTERNAL"))
    assert {error.origin.op for error in replayed.values()} == {"ReluGrad"}


def test_nan_in_the_data_is_not_blamed_on_an_op(digits):
    trainer, (x, y) = stateful_trainer(digits)
    with pytest.raises(NumericsError, match="came in with the data or the weights") as raised:
        trainer.step(x * np.nan, y)
    assert raised.value.origin is None


def test_a_replay_that_stays_finite_does_not_train(digits):
    factors = iter([1.0, 1.0, np.nan, 1.0])
    trainer, batch = stateful_trainer(digits, lambda x: x * next(factors))
    before = state_of(trainer)
    with pytest.raises(NumericsError, match="replay of step 2 stayed finite"):
        trainer.step(*batch)
    assert state_of(trainer) == before


def test_stop_ends_a_run_between_steps(digits):
    trainer = Trainer(tw.training.mlp(digits), tw.optimizers.Adam())
    trainer.fit(digits, on_step=lambda loss: trainer.steps == 3 and trainer.stop())
    assert trainer.steps == 3


@eager_and_traced
def test_steps_leave_no_memory_behind(digits, live_bytes, traced):
    trainer = Trainer(tw.training.mlp(digits, hidden=[8]), tw.optimizers.Adam(), traced=traced)
    batch = next(digits.train.batches(8))
    readings = []
    for _ in range(3):
        for _ in range(1000):
            trainer.step(*batch)
        readings.append((live_bytes(), sys.getallocatedblocks()))
    assert not gc.isenabled()
    assert readings[2][0] == readings[1][0]
    assert readings[2][1] - readings[1][1] < 200
