"""Variables that a function makes on its first call."""

import pytest

import tapewatch.runtime as tw


def making(initial_values, **options):
    """A function that makes a variable of each value, once, and returns them."""
    made = []

    def f(x):
        if not made:
            made.extend(tw.Variable(value) for value in initial_values(x))
        return made

    return tw.function(f, **options)


@pytest.mark.parametrize("signature", [None, [tw.TensorSpec([None])]])
def test_a_first_value_may_come_from_the_first_calls_arguments(signature):
    f = making(lambda x: [tw.ones_like(x), 2 * x], input_signature=signature)
    for x in ([1.0, 2.0], [5.0, 6.0]):
        assert [y.numpy().tolist() for y in f(tw.constant(x))] == [[1, 1], [2, 4]]


def test_it_may_come_from_an_enclosing_trace():
    inner = making(lambda x: [x + 1])
    assert tw.function(lambda x: inner(x * 10))(tw.constant(2.0))[0] == 21


def test_a_spec_gives_a_shape_but_no_value():
    concrete = making(lambda x: [tw.ones(tw.shape(x))]).get_concrete_function(tw.TensorSpec([2]))
    assert concrete(tw.zeros([2]))[0].numpy().tolist() == [1, 1]
    with pytest.raises(tw.errors.InvalidArgumentError, match="first value depends on 'x'"):
        making(lambda x: [x]).get_concrete_function(tw.TensorSpec([2]))


def test_two_variables_from_one_random_tensor_start_alike(metrics):
    first, second = making(lambda x: [tw.random.uniform([4])] * 2)(None)
    assert first.numpy().tolist() == second.numpy().tolist()
    metrics.assert_delta("/tapewatch/op/executions", 1, op="RandomUniform")


def test_a_first_value_sees_the_writes_that_are_queued():
    source = tw.Variable(1.0)
    with tw.faults.inject("op", "AssignVariableOp", delay=0.1), tw.Executor(enable_async=True):
        source.assign(5.0)
        assert making(lambda x: [source * 2])(None)[0] == 10
