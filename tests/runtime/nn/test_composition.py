"""Layers inside one another: their variables, the training mode, and freezing."""

import dataclasses
import functools

import numpy as np
import pytest

import tapewatch.runtime as tw


def drops(layer, *args, **kwargs):
    return bool((layer(tw.ones([1, 200]), *args, **kwargs).numpy() == 0).any())


class Silent(tw.nn.Layer):
    def __init__(self):
        super().__init__()
        self.dropout = tw.nn.Dropout(0.5)

    def call(self, x):
        return self.dropout(x)


class TracedCall(Silent):
    @tw.function
    def call(self, x, training=False):
        return self.dropout(x)


class Plain(tw.Module):
    def __call__(self, x, training=False):
        return tw.nn.dropout(x, 0.5) if training else x


@pytest.mark.parametrize(
    "make",
    [
        Silent,
        TracedCall,
        Plain,
        lambda: tw.function(Silent()),
        lambda: tw.function(Plain()),
        lambda: tw.function(Plain().__call__),
        lambda: functools.partial(tw.nn.Dropout(0.5)),
        lambda: lambda x, training: Plain()(x, training),
    ],
)
def test_the_mode_reaches_every_kind_of_member(make):
    model = tw.nn.Sequential([tw.identity, make()])
    assert [drops(model, training=mode) for mode in (False, True, False)] == [False, True, False]
    assert not drops(model)


def test_a_mode_that_is_given_wins_and_may_be_positional():
    assert drops(tw.nn.Dropout(0.5), True)
    assert not drops(tw.nn.Sequential([functools.partial(Silent(), training=False)]), training=True)


def test_a_trace_never_keeps_the_mode_of_its_first_caller():
    outer = Silent()
    outer.dropout = tw.function(Silent())
    drops(outer, training=True)
    assert not drops(outer, training=False)


def test_a_failed_call_leaves_no_mode_behind():
    with pytest.raises(ZeroDivisionError):
        tw.nn.Sequential([lambda x: 1 / 0])(1.0, training=True)
    assert not drops(Silent())


def test_variables_are_found_through_wrappers_and_dataclasses():
    @dataclasses.dataclass
    class Pair:
        gain: tw.Variable
        size: int

    model = tw.nn.Sequential([tw.function(tw.nn.Dense(2, use_bias=False)), functools.partial(tw.nn.Dense(2))])
    model.pair = Pair(tw.Variable(1.0), 3)
    model(tw.ones([1, 3]))
    names = ["layers/0/kernel", "layers/1/kernel", "layers/1/bias", "pair/gain"]
    assert list(model.named_variables()) == names


@pytest.mark.parametrize("built", [False, True])
def test_a_frozen_layer_has_no_trainable_variables_and_keeps_its_statistics(built):
    model, x = tw.nn.Sequential([tw.nn.Dense(2), norm := tw.nn.BatchNorm()]), tw.random.normal([4, 3])
    if built:
        model(x)
    model.trainable = False
    model(x, training=True)
    assert (len(model.variables), model.trainable_variables) == (6, [])
    np.testing.assert_array_equal(norm.moving_mean, [0, 0])
    model.trainable = True
    assert [v.name for v in model.trainable_variables] == ["kernel", "bias", "gamma", "beta"]
