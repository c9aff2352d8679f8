"""The functions of `tw.nn` against TensorFlow, and where they are hard to get right."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff.checker import check_gradients

X = np.random.default_rng(0).standard_normal((3, 4, 5)) * 2
SHARES = np.random.default_rng(1).dirichlet(np.ones(5), (3, 4))
CALLS = {
    "gelu": lambda nn, x: nn.gelu(x),
    "approximate gelu": lambda nn, x: nn.gelu(x, approximate=True),
    "leaky_relu": lambda nn, x: nn.leaky_relu(x, 0.25),
    "elu": lambda nn, x: nn.elu(x),
    "silu": lambda nn, x: nn.silu(x),
    "silu with beta": lambda nn, x: nn.silu(x, 0.5),
    "log_softmax": lambda nn, x: nn.log_softmax(x, 1),
    "softmax loss": lambda nn, x: nn.softmax_cross_entropy_with_logits(SHARES, x),
    "softmax loss of int labels": lambda nn, x: nn.softmax_cross_entropy_with_logits(
        np.eye(3, 4, dtype=np.int32), x[..., 0], axis=1
    ),
    "sigmoid loss": lambda nn, x: nn.sigmoid_cross_entropy_with_logits(SHARES, x),
    "mean": lambda nn, x: nn.moments(x, [0, -1])[0],
    "variance": lambda nn, x: nn.moments(x, [0, -1])[1],
    "kept moments": lambda nn, x: sum(nn.moments(x, [1], keepdims=True)),
    "l2_normalize": lambda nn, x: nn.l2_normalize(x, 1),
    "l2_normalize all": lambda nn, x: nn.l2_normalize(x),
    "batch_normalization": lambda nn, x: nn.batch_normalization(x, X[0], SHARES[0], x[1], x[2], 0.5),
    "embedding_lookup": lambda nn, x: nn.embedding_lookup(x, [[2, 0], [2, 2]]),
    "embedding_lookup with max_norm": lambda nn, x: nn.embedding_lookup([x], [0, 1, 2, 0], max_norm=7.0),
}


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def value_and_gradient(f, x, library=tw):
    x = library.constant(x)
    with library.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return y.numpy(), library.convert_to_tensor(tape.gradient(y, x)).numpy()


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_agree_with_tensorflow(tf, name):
    ours = value_and_gradient(lambda x: CALLS[name](tw.nn, x), X)
    theirs = value_and_gradient(lambda x: CALLS[name](tf.nn, x), X, tf)
    for actual, expected in zip(ours, theirs, strict=True):
        # TensorFlow rounds some of its constants to float32.
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives_hold(name):
    check_gradients(lambda x: CALLS[name](tw.nn, x), [X], order=2)


@pytest.mark.parametrize(
    ("f", "x", "value", "gradient"),
    [
        (tw.nn.softplus, [0, 1000, -1000], [np.log(2), 1000, 0], [0.5, 1, 0]),
        (tw.nn.sigmoid, [0, 1000, -1000], [0.5, 1, 0], [0.25, 0, 0]),
        (tw.nn.tanh, [1e-20, 1000], [1e-20, 1], [1, 0]),
        (tw.nn.elu, [0, 1000, -1000, -1e-20], [0, 1000, -1, -1e-20], [1, 1, 0, 1]),
        (tw.nn.relu, [0, -np.inf], [0, 0], [0, 0]),
        (tw.nn.gelu, [0, 1000, -1000, -10], [0, 1000, 0, -7.619853e-23], [0.5, 1, 0, -7.6184e-22]),
        (lambda x: tw.nn.gelu(x, True), [0, 1000, -1000], [0, 1000, 0], [0.5, 1, 0]),
        (tw.nn.log_softmax, [1000, 0], [0, -1000], [-1, 1]),
        (tw.nn.l2_normalize, [0, 0], [0, 0], [1e6, 1e6]),
        (
            lambda x: tw.nn.sigmoid_cross_entropy_with_logits([1.0, 0.0, 1.0, 1.0], x),
            [0, 1000, -1000, 20],
            [np.log(2), 1000, 1000, np.exp(-20)],
            [-0.5, 1, -1, 0],
        ),
        (
            lambda x: tw.nn.softmax_cross_entropy_with_logits([0, 1, 0], x),
            [1000, 0, -np.inf],
            1000,
            [1, -1, 0],
        ),
        (
            lambda x: tw.nn.sparse_softmax_cross_entropy_with_logits(1, x),
            [1000, 0, -np.inf],
            1000,
            [1, -1, 0],
        ),
    ],
)
def test_kinks_and_overflow(f, x, value, gradient):
    actual = value_and_gradient(f, np.float32(x))
    np.testing.assert_allclose(actual[0], value, rtol=1e-4)
    np.testing.assert_allclose(actual[1], gradient, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["relu", "elu", "leaky_relu", "gelu", "silu", "softplus", "sigmoid", "tanh", "softmax", "log_softmax"],
)
def test_nan_survives_an_activation(name):
    assert np.isnan(getattr(tw.nn, name)(np.full(19, np.nan, np.float32)).numpy()).all()


def test_leaky_relu_makes_integers_floats():
    np.testing.assert_array_equal(tw.nn.leaky_relu([1, -2], 0.25), np.float32([1, -0.5]), strict=True)


def test_variance_does_not_cancel_far_from_zero():
    assert float(tw.nn.moments([1e4 - 1, 1e4 + 1], [0])[1]) == 1


def test_a_bias_gradient_over_many_rows_keeps_its_precision():
    x = tw.zeros((500_001, 2))
    _, gradient = value_and_gradient(lambda bias: tw.nn.bias_add(x, bias) * 0.1, [0.0, 0.0])
    np.testing.assert_allclose(gradient, 50_000.1, rtol=1e-6)


@pytest.mark.parametrize("rate", [0.25, tw.constant(0.25)])
def test_dropout_zeroes_its_share_and_scales_the_rest_and_their_gradient(rate):
    tw.random.set_seed(0)
    y, gradient = value_and_gradient(lambda x: tw.nn.dropout(x, rate), np.full(10_000, 3, np.float32))
    assert set(y) == {0, 4}
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose(gradient, y / 3)


def test_dropout_follows_the_seed_and_differs_from_call_to_call():
    def two_draws():
        tw.random.set_seed(1)
        return [tw.nn.dropout(tw.ones(100), 0.5).numpy().tolist() for _ in range(2)]

    first, second = two_draws()
    assert first != second
    assert two_draws() == [first, second]


def test_dropout_drops_together_along_a_noise_size_of_one():
    tw.random.set_seed(0)
    y = tw.nn.dropout(tw.fill((2, 40, 3), np.inf), 0.5, noise_shape=[None, 1]).numpy()
    assert set(y.ravel()) == {0, np.inf}
    np.testing.assert_array_equal(y, np.broadcast_to(y[:1, :, :1], y.shape))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.nn.dropout([1.0], 1), "dropout: rate .* got 1"),
        (lambda: tw.nn.dropout([1.0], np.nan), "dropout: rate .* got nan"),
        (lambda: tw.nn.dropout([1], 0.5), "dropout: x .* got int32"),
        (lambda: tw.nn.dropout([1.0], 0.5, noise_shape=[3]), r"\(3,\) cannot be broadcast to \(1,\)"),
        (lambda: tw.nn.embedding_lookup(X, [3]), "3"),
        (lambda: tw.nn.embedding_lookup(X, [-1]), "-1"),
        (lambda: tw.nn.embedding_lookup(X, [0], max_norm=0), "embedding_lookup: max_norm .* got 0"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        call()
