import copy
import pickle

import numpy as np
import pytest

import tapewatch.runtime as tw

pytestmark = [
    pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]),
    pytest.mark.parametrize("kind", [lambda: tw.optimizers.SGD(0.1, momentum=0.9), tw.optimizers.AdamW]),
]


def train(optimizer, weights, gradients=(1.0, -3.0)):
    for g in gradients:
        optimizer.apply_gradients([(g * (at + 1), w) for at, w in enumerate(weights)])
    return [float(w) for w in weights]


def started(kind):
    optimizer, weights = kind(), [tw.Variable(1.0), tw.Variable(2.0)]
    train(optimizer, weights, [5.0])
    return optimizer, weights


@pytest.mark.parametrize("how", ["together", "apart", "optimizer alone", "copy of a copy"])
def test_a_copy_steps_as_the_original(kind, clone, how, caplog):
    optimizer, weights = started(kind)
    copied = {
        "together": lambda: clone((optimizer, weights)),
        "apart": lambda: (clone(optimizer), clone(weights)),
        "optimizer alone": lambda: (clone(optimizer), weights),
        "copy of a copy": lambda: (clone(clone(optimizer)), clone(weights)),
    }[how]()
    assert train(*copied) == train(*started(kind))
    assert len(copied[0].variables) == len(optimizer.variables)
    assert int(optimizer.iterations) == 1
    assert caplog.messages == []


def test_a_copy_says_so_when_it_has_no_state_for_the_variables_that_it_is_given(kind, clone, caplog):
    strangers = [tw.Variable(1.0, name="new"), tw.Variable(2.0)]
    assert np.isfinite(train(clone(started(kind)[0]), strangers)).all()
    (message,) = caplog.messages
    assert "none for 'new'" in message
