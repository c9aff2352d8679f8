"""Layers inside one another: their variables, the training mode, and freezing."""

import copy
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


@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: lambda x: layer(x)])
def test_a_traced_member_inherits_the_mode_of_each_call(wrap, metrics):
    outer = Silent()
    outer.dropout = tw.function(wrap(Silent()))
    assert [drops(outer, training=mode) for mode in (True, False, True)] == [True, False, True]
    metrics.assert_no_retrace()


def test_an_argument_named_training_sets_no_mode():
    assert not drops(tw.function(lambda x, training: Silent()(x)), training=True)


def test_one_trace_of_a_layer_serves_calls_with_and_without_the_mode(tmp_path):
    traced = tw.function(Silent())
    assert [drops(traced), drops(traced, training=False), drops(traced, training=True)] == [
        False,
        False,
        True,
    ]
    assert traced.experimental_get_tracing_count() == 2
    tw.saved_model.save(traced, tmp_path)
    loaded = tw.saved_model.load(tmp_path)
    assert [drops(loaded), drops(loaded, training=False), drops(loaded, training=True)] == [
        False,
        False,
        True,
    ]


def drop(x, training):
    return Plain()(x, training)


@pytest.mark.parametrize(
    "member",
    [
        tw.function(functools.partial(drop, training=False)),
        functools.partial(lambda training, x: drop(x, training), False),
        functools.wraps(drop)(lambda x: drop(x, False)),
    ],
)
def test_a_wrapper_that_has_fixed_the_mode_is_not_given_another(member):
    assert not drops(tw.nn.Sequential([member]), training=True)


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
    model = copy.deepcopy(model)
    model.trainable = True
    assert [v.name for v in model.trainable_variables] == ["kernel", "bias", "gamma", "beta"]


def test_a_layer_that_was_thawed_before_the_first_call_stays_so():
    model = tw.nn.Sequential([tw.nn.Dense(2), head := tw.nn.Dense(2, use_bias=False)])
    model.trainable, head.trainable = False, True
    model(tw.ones([1, 3]))
    (variable,) = model.trainable_variables
    assert variable is head.kernel


def test_what_a_frozen_layer_gains_is_frozen():
    class Frozen(tw.nn.Layer):
        def __init__(self):
            super().__init__()
            self.trainable = False
            self.gain, self.more = tw.Variable(1.0), []

        def build(self, spec):
            self.more.append(tw.nn.Dense(2))

        def call(self, x):
            return self.more[0](x) * self.gain

    layer = Frozen()
    assert layer.trainable_variables == []
    layer(tw.ones([1, 3]))
    assert (len(layer.variables), layer.trainable_variables) == (3, [])
