"""The Trainer on an XLA device, with the CPU as its oracle."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.xla.stream import Execution
from tapewatch.runtime.training.step import Stepper


class Gpt(tw.nn.Layer):
    def __init__(self):
        super().__init__(name="gpt")
        self.embedding, self.norm = tw.nn.Embedding(11, 8), tw.nn.LayerNorm()
        self.attention, self.dropout = tw.nn.MultiHeadAttention(2, 4), tw.nn.Dropout(0.2)
        self.head = tw.nn.Dense(11)

    def call(self, tokens, training=False):
        x = self.embedding(tokens)
        x = x + self.dropout(self.attention(self.norm(x), use_causal_mask=True), training=training)
        return self.head(tw.nn.gelu(x))


def texts(count):
    tokens = np.random.default_rng(0).integers(0, 11, (count, 4, 6), np.int32)
    return [(each, (each + 1) % 11) for each in tokens]


def rows(count):
    random = np.random.default_rng(0)
    return [(random.normal(size=(8, 4)).astype(np.float32), random.integers(0, 3, 8)) for _ in range(count)]


def small(optimizer=None, **options):
    tw.random.set_seed(0)
    model = tw.nn.Sequential([tw.nn.Dense(3), tw.nn.BatchNorm(), tw.nn.Dropout(0.2)])
    return tw.training.Trainer(model, optimizer or tw.optimizers.SGD(0.1, momentum=0.9), **options)


def weights(trainer):
    return np.concatenate([each.numpy().ravel() for each in trainer.model.variables])


def test_a_gpts_losses_follow_the_cpus(device, read):
    def losses(**options):
        tw.random.set_seed(0)
        optimizer = tw.optimizers.AdamW(lambda step: 0.03 / (1 + step / 10))
        return tw.training.Trainer(Gpt(), optimizer, **options).fit(texts(4), epochs=4)["loss"]

    expected = losses(traced=True)
    flops = read("layer/flops", ["layer", "phase"], root="gpt")
    assert expected[-1] < 0.7 * expected[0]
    assert losses(device=device) == pytest.approx(expected, rel=1e-3)
    both = read("layer/flops", ["layer", "phase"], root="gpt")
    for key in [("attention", "forward"), ("head", "forward"), ("head", "update"), ("norm", "backward")]:
        assert both[key] == pytest.approx(2 * flops[key]), key
    assert (read("xla/compilations", kind="function"), read("xla/fallbacks"), read("train/steps")) == (
        1,
        0,
        32,
    )
    assert ("attention", "backward") in read("layer/sampled_time", ["layer", "phase"], root="gpt")
    assert read("layer/sample_errors") == 0
    mixed = losses(device=device, precision="bfloat16")
    assert mixed == pytest.approx(expected, rel=0.03)
    assert mixed != pytest.approx(expected, rel=1e-5)


def test_adam_takes_the_cpus_steps_for_gradients_whose_squares_vanish_or_overflow(device):
    def trained(name):
        with tw.device(name):
            weights, optimizer = tw.Variable(tw.ones([4])), tw.optimizers.Adam(0.1, epsilon=0.0)
            for gradient in [0.0, 1e30, 1.0, np.inf], [1.0] * 4:
                optimizer.apply_gradients([(tw.constant(gradient), weights)])
        return weights.numpy()

    expected = trained("CPU:0")
    assert np.isnan(expected).tolist() == [False, False, False, True]
    np.testing.assert_allclose(trained(device), expected, 1e-5)


@pytest.mark.usefixtures("_older_code_generator")
def test_the_host_starts_a_step_before_it_waits_for_the_last(device, monkeypatch):
    events, start, wait = [], Stepper._start, Execution.wait
    monkeypatch.setattr(Stepper, "_start", lambda *arguments: events.append("start") or start(*arguments))
    monkeypatch.setattr(Execution, "wait", lambda execution: events.append(execution) or wait(execution))
    small(device=device).fit(rows(5), epochs=1)
    first_waits = [each for at, each in enumerate(events) if each == "start" or each not in events[:at]]
    assert [each == "start" for each in first_waits[-8:]] == [
        True,
        True,
        False,
        True,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.usefixtures("_older_code_generator")
def test_failed_steps_change_nothing_and_are_explained(device, read):
    batches = rows(7)
    batches[2][0][0, 0], batches[4][1][0] = np.nan, 3
    expected, actual = (small(on_error="skip", **options) for options in ({}, {"device": device}))
    for trainer in (expected, actual):
        tw.random.set_seed(0)
        trainer.fit(batches, epochs=1)
    assert (actual.steps, actual.failed_steps, int(actual.optimizer.iterations)) == (5, 2, 5)
    np.testing.assert_allclose(weights(actual), weights(expected), 1e-4, 1e-5)
    before, actual._skips = weights(actual), False
    with pytest.raises(tw.debugging.NumericsError, match="came in with the data"):
        actual.fit(batches[2:4], epochs=1)
    np.testing.assert_array_equal(weights(actual), before)


@pytest.mark.usefixtures("_older_code_generator")
def test_an_interrupt_leaves_every_applied_step_counted(device, read):
    def interrupted():
        yield from rows(3)
        raise KeyboardInterrupt

    trainer = small(device=device)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(interrupted(), epochs=1)
    assert trainer.steps == int(trainer.optimizer.iterations) == read("train/steps") == 3


@pytest.mark.usefixtures("_older_code_generator")
def test_checkpoints_resume_exactly_and_move_between_devices(device, tmp_path):
    x, y = map(np.concatenate, zip(*rows(5), strict=True))
    np.savez(tmp_path / "data.npz", x_train=x[:32], y_train=y[:32], x_test=x[32:], y_test=y[32:])
    data = tw.training.load_data(str(tmp_path / "data.npz"))

    def train(folder, epochs, **options):
        trainer = small(tw.optimizers.Adam(0.01), **options)
        trainer.fit(data, epochs, 8, checkpoints=tw.training.Checkpoints(str(tmp_path / folder), 3))
        return weights(trainer)

    whole = train("whole", 2, device=device)
    train("parts", 1, device=device)
    np.testing.assert_array_equal(train("parts", 2, device=device), whole)
    np.testing.assert_array_equal(train("parts", 2), whole)


def test_mixed_precision_is_refused_where_it_would_do_nothing():
    with pytest.raises(tw.errors.InvalidArgumentError, match="needs an XLA device"):
        small(precision="bfloat16")
