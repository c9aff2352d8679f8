"""Gradients where the textbook formula, or the obvious implementation, goes wrong."""

import math

import numpy as np
import pytest

import tapewatch.runtime as tw

INF = math.inf


def reverse(f, inputs):
    with tw.GradientTape() as tape:
        tape.watch(inputs)
        y = f(*inputs)
    return [g.numpy() for g in tape.gradient(y, inputs)]


def forward(f, inputs):
    def slope(x, at):
        direction = np.zeros(x.shape, np.float32)
        direction[at] = 1
        with tw.autodiff.ForwardAccumulator(x, direction) as accumulator:
            y = f(*inputs)
        return accumulator.jvp(y).numpy().sum()

    return [np.reshape([slope(x, at) for at in np.ndindex(*x.shape)], x.shape) for x in inputs]


def derivative(f):
    def slope(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return slope


CASES = {
    "exponent of a zero base": (lambda b: tw.constant([0.0, 2.0]) ** b, [[1, 1]], [[0, 1.386294]]),
    "zeroth power at zero": (lambda x: x**0, [[0, 2]], [[0, 0]]),
    "second derivative of a polynomial at zero": (derivative(lambda x: x ** [0.0, 1.0, 2.0, 3.0]), [0], [2]),
    "softplus at its bend and far out": (tw.math.softplus, [[0, 1000]], [[0.5, 1]]),
    "logsumexp far out": (tw.reduce_logsumexp, [[1000, 1000, -INF]], [[0.5, 0.5, 0]]),
    "one zero in a product": (tw.reduce_prod, [[0, 2, 3]], [[6, 0, 0]]),
    "two zeros in a product": (tw.reduce_prod, [[0, 0, 3]], [[0, 0, 0]]),
    "second derivative at two zeros": (derivative(tw.reduce_prod), [[0, 0, 3]], [[3, 3, 0]]),
    "third derivative at three zeros": (derivative(derivative(tw.reduce_prod)), [[0, 0, 0]], [[2, 2, 2]]),
    "a product that underflows": (lambda x: tw.reduce_prod(x) * 1e30, [[1e-30, 1e-30]], [[1, 1]]),
    "tie in maximum": (tw.maximum, [1, 1], [0.5, 0.5]),
    "tie in minimum": (tw.minimum, [1, 1], [0.5, 0.5]),
    "maximum of a tensor and itself": (lambda x: tw.maximum(x, x), [1], [1]),
    "tie in reduce_max": (tw.reduce_max, [[3, 3, 1]], [[0.5, 0.5, 0]]),
    "infinite reduce_min": (tw.reduce_min, [[-INF, 1]], [[1, 0]]),
    "value on a clipping bound": (lambda x: tw.clip_by_value(x, 0, 1), [[-1, 0, 1, 2]], [[0, 1, 1, 0]]),
    "repeated indices in gather": (lambda x: tw.gather(x, [0, 0, 2]), [[5, 6, 7]], [[2, 0, 1]]),
    "repeated indices in brackets": (lambda x: x[[0, -3, 2]], [[5, 6, 7]], [[2, 0, 1]]),
    "broadcast of length one": (lambda x: x * tw.ones((5, 4)), [[3]], [[20]]),
    "division by zero that is asked to give zero": (tw.math.divide_no_nan, [2, 0], [0, 0]),
    "global norm of zeros": (lambda x: tw.linalg.global_norm([x]), [[0, 0]], [[0, 0]]),
    "norm at zero": (tw.norm, [[0, 0]], [[0, 0]]),
    "norms of a zero row and another": (
        lambda x: tw.norm(x, axis=1),
        [[[0, 0], [3, 4]]],
        [[[0, 0], [0.6, 0.8]]],
    ),
    "3-norm at zero": (lambda x: tw.norm(x, 3), [[0, 0]], [[0, 0]]),
    "a zero in a norm below 1": (lambda x: tw.norm(x, 0.5), [[0, 2]], [[0, 1]]),
    "second derivative of a norm at zero": (derivative(tw.norm), [[0, 0]], [[0, 0]]),
    "deviation of a constant": (tw.math.reduce_std, [[0.1, 0.1, 0.1]], [[0, 0, 0]]),
    "deviation of a float64 constant": (
        lambda x: tw.math.reduce_std(tw.cast(x, tw.float64) / 10),
        [[1] * 3],
        [[0] * 3],
    ),
    "clipping zeros by norm": (lambda x: tw.clip_by_norm(x, 1), [[0, 0]], [[1, 1]]),
    "normalizing zeros": (lambda x: tw.nn.l2_normalize(x, epsilon=0.25), [[0, 0]], [[2, 2]]),
    "angle of the origin": (tw.atan2, [0, 0], [0, 0]),
    "sqrt not taken": (lambda x: tw.where(x > 0, tw.sqrt(x), 0), [[-1, 0, 4]], [[0, 0, 0.25]]),
    "rsqrt not taken": (lambda x: tw.where(x > 0, tw.math.rsqrt(x), 0), [[-1, 0, 4]], [[0, 0, -0.0625]]),
    "reciprocal not taken": (lambda x: tw.where(x > 0, tw.math.reciprocal(x), 0), [[0, 2]], [[0, -0.25]]),
    "tensors inside a list": (lambda x: tw.reduce_sum([[x, 1], [2, x * x]]), [3], [7]),
}


@pytest.mark.parametrize("mode", [reverse, forward])
@pytest.mark.parametrize("name", CASES)
def test_gradient_of_the_summed_output(name, mode):
    f, inputs, expected = CASES[name]
    actual = mode(f, [tw.constant(x, tw.float32) for x in inputs])
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("transpose_a", "transpose_b", "of_a", "of_b"),
    [
        (False, False, [[24, 15, 6]], [[12], [15], [18]]),
        (False, True, [[18, 15, 12]], [[12, 15, 18]]),
        (True, False, [[24], [15], [6]], [[6], [15], [24]]),
        (True, True, [[18], [15], [12]], [[6, 15, 24]]),
    ],
)
def test_matmul_gradients_are_exact(transpose_a, transpose_b, of_a, of_b):
    a = tw.reshape(tw.range(1.0, 10.0), [3, 3])
    actual = reverse(lambda a, b: tw.matmul(a, b, transpose_a, transpose_b), [a, 10 - a])
    np.testing.assert_array_equal(actual, [np.broadcast_to(g, (3, 3)) for g in (of_a, of_b)])


def test_a_branch_not_taken_stays_out_of_a_second_gradient():
    (curvature,) = reverse(derivative(lambda x: tw.where(x > 0, tw.sqrt(x), 0)), [tw.constant([-1.0, 0, 4])])
    assert curvature.tolist() == [0, 0, -1 / 32]


def test_a_shuffle_has_no_gradient_rather_than_a_silent_none():
    with pytest.raises(tw.errors.NotFoundError, match="RandomShuffle"):
        reverse(tw.random.shuffle, [tw.ones(3)])
