import numpy as np
import pytest

import tapewatch.runtime as tw

schedules = tw.optimizers.schedules


@pytest.mark.parametrize(
    ("name", "arguments", "settings"),
    [
        ("ExponentialDecay", (0.1, 4, 0.5), {}),
        ("ExponentialDecay", (0.1, 4, 0.5), {"staircase": True}),
        ("CosineDecay", (0.1, 10, 0.2), {}),
        ("CosineDecay", (0.01, 10, 0.2), {"warmup_target": 0.3, "warmup_steps": 4}),
        ("PiecewiseConstantDecay", ([3, 10], [1.0, 0.5, 0.1]), {}),
        ("PolynomialDecay", (0.1, 10), {}),
        ("PolynomialDecay", (0.1, 10, 0.01, 2.0, True), {}),
    ],
)
def test_rates_agree_with_keras(keras, name, arguments, settings):
    ours, theirs = (getattr(m, name)(*arguments, **settings) for m in (schedules, keras.optimizers.schedules))
    steps = [0, 1, 3, 4, 5, 9, 10, 11, 14, 15, 20, 21, 100]
    np.testing.assert_allclose([ours(n) for n in steps], [float(theirs(n)) for n in steps], rtol=1e-5)


def test_an_optimizer_follows_a_schedule_that_also_takes_its_step_counter():
    schedule = schedules.PiecewiseConstantDecay([0, 1], [1, 10, 100])
    optimizer, weight = tw.optimizers.SGD(schedule), tw.Variable(0.0)
    for _ in range(2):
        optimizer.apply_gradients([(-1.0, weight)])
    assert (float(weight), schedule(optimizer.iterations)) == (11, 100)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: schedules.ExponentialDecay(0.1, 0, 0.5), "ExponentialDecay: decay_steps .* above 0, got 0"),
        (lambda: schedules.PolynomialDecay(np.nan, 5), "PolynomialDecay: initial_learning_rate .* got nan"),
        (lambda: schedules.CosineDecay(0.1, 5, warmup_steps=2), "warmup_steps=2 needs a warmup_target"),
        (lambda: schedules.PiecewiseConstantDecay([1], [1]), r"got \(1,\) and \(1,\)"),
        (lambda: schedules.PiecewiseConstantDecay([2, 1], [1, 1, 1]), "in order"),
        (lambda: schedules.PiecewiseConstantDecay([1], [1, -1]), r"values\[1\] .* got -1"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        make()
