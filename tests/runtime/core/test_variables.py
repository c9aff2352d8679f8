import copy
import operator
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapewatch.runtime as tw


def descend(variable):
    tw.optimizers.SGD(1.0).apply_gradients([(tw.ones_like(variable), variable)])


UPDATES = [
    lambda v: v.assign([0, 1]),
    lambda v: v.assign_add([-1, -1]),
    lambda v: v.assign_sub([1, 1]),
    descend,
]


def test_assignments_chain_and_take_the_variables_dtype():
    variable = tw.Variable([1.0, 2.0], dtype=tw.float64)
    assert variable.assign([3, 4]).assign_add([0.1, 0.1]).assign_sub([1, 2], read_value=False) is variable
    np.testing.assert_array_equal(variable.numpy(), np.array([3 + 0.1 - 1, 4 + 0.1 - 2]), strict=True)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("read", [tw.Variable.read_value, tw.transpose, tw.Variable, copy.copy, np.asarray])
def test_an_update_leaves_earlier_reads_unchanged(update, read):
    variable = tw.Variable([1.0, 2.0])
    before = read(variable)
    update(variable)
    assert (np.array(before).tolist(), variable.numpy().tolist()) == ([1, 2], [0, 1])


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_leaves_the_tensor_that_gave_the_value_unchanged(update):
    tensor = tw.constant([1.0, 2.0])
    update(tw.Variable(tensor))
    update(tw.Variable([0.0, 0.0]).assign(tensor))
    assert tensor.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize(
    ("value", "spec"), [(1, r"int32\[\]"), ([[1, 2]], r"int32\[1,2\]"), ([0.5, 1], "float32")]
)
def test_a_value_of_another_shape_or_dtype_is_refused_and_counted(metrics, method, value, spec):
    variable = tw.Variable([1, 2], name="counts")
    with pytest.raises(
        tw.errors.InvalidArgumentError, match=rf"'counts' is int32\[2\], but the value is {spec}"
    ):
        getattr(variable, method)(value)
    assert variable.numpy().tolist() == [1, 2]
    assert metrics.delta("/tapewatch/op/errors", code="INVALID_ARGUMENT") == 1


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ipow"])
def test_augmented_assignment_is_refused_with_the_remedy(name):
    with pytest.raises(TypeError, match=r"use variable\.assign"):
        getattr(operator, name)(tw.Variable(1.0), 2.0)


def test_each_use_is_one_counted_read(metrics):
    variable = tw.Variable(2.0)
    variable.assign(variable * variable)
    assert metrics.delta("/tapewatch/op/executions", op="ReadVariableOp") == 2
    assert metrics.delta("/tapewatch/op/executions", op="AssignVariableOp") == 1
    assert metrics.delta("/tapewatch/op/executions") == 4


def test_an_initializer_is_hidden_from_tapes(metrics):
    source = tw.Variable(2.0)
    with tw.GradientTape():
        variable = tw.Variable(lambda: source * 3)
    assert variable.numpy() == 6
    assert metrics.delta("/tapewatch/tape/recorded_ops") == 0


def test_a_pickled_variable_keeps_its_settings():
    variable = pickle.loads(pickle.dumps(tw.Variable([1, 2], trainable=False, name="counts", dtype=tw.int8)))
    assert repr(variable) == "Variable([1, 2], shape=(2,), dtype=int8, name='counts')"
    assert not variable.trainable


def test_no_increment_is_lost_between_threads():
    variable, one = tw.Variable(np.zeros(5000, np.int32)), tw.ones([5000], tw.int32)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: [variable.assign_add(one) for _ in range(500)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert set(variable.numpy().tolist()) == {2000}
