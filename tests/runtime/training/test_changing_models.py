"""A Trainer trains the model as it is at each step."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.training import Checkpoints, Trainer

pytestmark = [
    pytest.mark.usefixtures("seeded_context"),
    pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"]),
]


def trained(digits, traced):
    model = tw.nn.Sequential([tw.nn.Flatten(), tw.nn.Dense(16, "relu"), tw.nn.Dense(10)])
    trainer = Trainer(model, tw.optimizers.Adam(0.01), traced=traced)
    trainer.fit(digits, 1, 500)
    return trainer


def moved_by_a_step(trainer, digits):
    before = {name: v.numpy() for name, v in trainer.model.named_variables().items()}
    trainer.step(*next(digits.train.batches(32)))
    after = trainer.model.named_variables()
    return {name for name, value in before.items() if not np.array_equal(value, after[name])}


@pytest.mark.parametrize("place", [slice(2, 3), slice(3, 3)], ids=["replaced", "appended"])
def test_a_new_head_is_trained(digits, traced, place):
    trainer = trained(digits, traced)
    trainer.model.layers[place] = [head := tw.nn.Dense(10)]
    trainer.fit(digits, 1, 500)
    assert head.bias.numpy().any()
    assert moved_by_a_step(trainer, digits) == set(trainer.model.named_variables())


def test_freezing_and_thawing_hold_from_the_next_step(digits, traced):
    trainer = trained(digits, traced)
    body = trainer.model.layers[1]
    body.trainable = False
    assert moved_by_a_step(trainer, digits) == {"layers/2/kernel", "layers/2/bias"}
    body.bias.trainable = True
    assert moved_by_a_step(trainer, digits) == {"layers/1/bias", "layers/2/kernel", "layers/2/bias"}


class WithExtra(tw.nn.Layer):
    def __init__(self):
        super().__init__()
        self.main, self.extra = tw.nn.Dense(10), tw.nn.Sequential([tw.nn.BatchNorm(), tw.nn.Dense(10)])

    def call(self, x, training=False):
        x = tw.reshape(x, (-1, 64))
        return self.main(x) + self.extra(x) if training else self.main(x)


def test_a_layer_that_only_training_uses_is_trained_and_resumed(digits, traced, tmp_path):
    def run(epochs, directory):
        tw.random.set_seed(0)
        trainer = Trainer(WithExtra(), tw.optimizers.Adam(0.01), traced=traced)
        trainer.fit(digits, epochs, 500, checkpoints=Checkpoints(tmp_path / directory))
        return trainer

    run(1, "parts")
    resumed, whole = run(2, "parts"), run(2, "whole")
    assert resumed.steps == 3
    for a, b in zip(resumed.model.variables, whole.model.variables, strict=True):
        np.testing.assert_array_equal(a, b)
    assert moved_by_a_step(whole, digits) == set(whole.model.named_variables())


def test_a_callable_module_is_a_model_and_a_function_is_not(digits, traced):
    class Model(tw.Module):
        def __init__(self):
            self.dense = tw.nn.Dense(10)

        def __call__(self, x):
            return self.dense(tw.reshape(x, (-1, 64)))

    trainer = Trainer(Model(), tw.optimizers.Adam(0.01), traced=traced)
    trainer.fit(digits, 3, 32)
    assert trainer.evaluate(digits.test).accuracy > 0.8
    with pytest.raises(tw.errors.InvalidArgumentError, match="takes a layer"):
        Trainer(tw.tanh, tw.optimizers.Adam(), traced=traced)


def test_a_new_function_or_optimizer_holds_from_the_next_step(digits, traced):
    trainer, batch = trained(digits, traced), next(digits.train.batches(32))
    trainer.model.layers.append(lambda x: x * 0)
    assert trainer.step(*batch) == pytest.approx(np.log(10))
    trainer.optimizer = tw.optimizers.Adam()
    trainer.step(*batch)
    assert int(trainer.optimizer.iterations) == 1
