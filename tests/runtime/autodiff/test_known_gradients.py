"""Gradients whose values TensorFlow's own tests fix, and those that other runtimes have got wrong."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import numerical_gradient


def gradients(f, *inputs):
    tensors = [tw.constant(x, tw.float32) for x in inputs]
    with tw.GradientTape() as tape:
        tape.watch(tensors)
        y = f(*tensors)
    return [g.numpy() for g in tape.gradient(y, tensors)]


def cross_entropy(logits):
    return tw.nn.sparse_softmax_cross_entropy_with_logits(labels=[1, 0, 1], logits=logits)


LOGITS = [[1, 2, 3], [-5, -4, -3], [2, 0, -1]]
CHECKED = {
    "AddV2": (tw.add, [2, 2]),
    "Sub": (tw.subtract, [2, 2]),
    "Mul": (tw.multiply, [2, 2]),
    "DivNoNan": (tw.math.divide_no_nan, [2, 2]),
    "Exp": (tw.exp, [2]),
    "Sqrt": (tw.sqrt, [2]),
    "Neg": (tw.negative, [2]),
    "Log1p": (tw.math.log1p, [2]),
    "Relu": (tw.nn.relu, [[[1, 2, 3], [-5, -4, -3], [2, 10, -1]]]),
    "SparseSoftmaxCrossEntropyWithLogits": (cross_entropy, [LOGITS]),
    "BiasAdd": (tw.nn.bias_add, [[[1, 2], [3, 4]], [2, 3]]),
}


@pytest.mark.parametrize(("f", "inputs"), CHECKED.values(), ids=CHECKED)
def test_a_gradient_matches_central_differences(f, inputs):
    tensors = [tw.constant(x, tw.float32) for x in inputs]
    for index, gradient in enumerate(gradients(f, *inputs)):
        np.testing.assert_allclose(gradient, numerical_gradient(f, tensors, index).numpy(), atol=1e-2)


def rows(*values):
    return np.tile(values, (3, 1))


@pytest.mark.parametrize(
    ("transpose_a", "transpose_b", "by_a", "by_b"),
    [
        (False, False, rows(24, 15, 6), rows(12, 15, 18).T),
        (False, True, rows(18, 15, 12), rows(12, 15, 18)),
        (True, False, rows(24, 15, 6).T, rows(6, 15, 24).T),
        (True, True, rows(18, 15, 12).T, rows(6, 15, 24)),
    ],
)
def test_matmul_gradients_are_exact_for_each_transposition(transpose_a, transpose_b, by_a, by_b):
    a = np.arange(1, 10).reshape(3, 3)
    actual = gradients(lambda a, b: tw.matmul(a, b, transpose_a, transpose_b), a, 10 - a)
    np.testing.assert_array_equal(actual, [by_a, by_b])


def test_cross_entropy_gives_probabilities_less_the_label():
    np.testing.assert_allclose(gradients(cross_entropy, LOGITS)[0][0], [0.0900, -0.7553, 0.6652], atol=1e-4)


@pytest.mark.parametrize(("data_format", "axes"), [("NHWC", (0, 1, 2)), ("NCHW", (0, 2, 3))])
def test_a_bias_gradient_honours_the_data_format(data_format, axes):
    weights = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    _, by_bias = gradients(lambda x, b: tw.nn.bias_add(x, b, data_format) * weights, weights, [2, 3])
    np.testing.assert_array_equal(by_bias, weights.sum(axes))


EXACT = {
    "division by zero": (tw.math.divide_no_nan, [2, 0], [0, 0]),
    "relu at zero": (tw.nn.relu, [0], [0]),
    "unused output": (lambda x, y: tw.identity_n([x, y])[1], [1, 1], [0, 1]),
    "broadcast vector": (lambda x: x * tw.ones((5, 4)), [[1]], [[20]]),
    "both broadcast": (tw.multiply, [[[1], [2]], [3, 4, 5]], [[[12], [12]], [3, 3, 3]]),
    "broadcast to nothing": (lambda x: x + tw.ones((0, 2)), [[1, 1]], [[0, 0]]),
}


@pytest.mark.parametrize(("f", "inputs", "expected"), EXACT.values(), ids=EXACT)
def test_a_hard_case_has_its_exact_gradient(f, inputs, expected):
    assert [g.tolist() for g in gradients(f, *inputs)] == expected


def test_complex_gradients_are_conjugated_as_tensorflows_are():
    def gradient(tf):
        z = tf.Variable([1 + 2j, -0.5j])
        with tf.GradientTape() as tape:
            y = tf.exp(z) * z / (tf.math.conj(z) + 3)
        return tape.gradient(y, z).numpy()

    np.testing.assert_allclose(gradient(tw), gradient(pytest.importorskip("tensorflow")))
