import numpy as np
import pytest

import tapewatch.runtime as tw
from support.veil import Veil, unveiled, veiled
from tapewatch.runtime import nn


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


IMAGES, QUERY, MEMORY = normal(2, 7, 6, 3), normal(2, 4, 6), normal(2, 5, 3)
MASK = (normal(2, 4, 5) > 0) | (np.arange(5) == 0)
KERAS_NAMES = {
    "LayerNorm": "LayerNormalization",
    "BatchNorm": "BatchNormalization",
    "AveragePool2D": "AvgPool2D",
}
ATTENTION = {"num_heads": 2, "key_dim": 4}


@pytest.mark.parametrize(
    ("name", "settings", "inputs", "options"),
    [
        ("Dense", {"units": 5, "activation": "gelu"}, [QUERY], {}),
        ("Dense", {"units": 5, "use_bias": False, "activation": "linear"}, [QUERY[0]], {}),
        ("Flatten", {}, [IMAGES], {}),
        ("Flatten", {}, [IMAGES[:, :0]], {}),
        ("Conv2D", {"filters": 16, "kernel_size": 3, "padding": "same", "activation": "relu"}, [IMAGES], {}),
        ("Conv2D", {"filters": 2, "kernel_size": (2, 3), "strides": (2, 1), "use_bias": False}, [IMAGES], {}),
        ("Conv2D", {"filters": 2, "kernel_size": 2, "dilation_rate": 2}, [IMAGES], {}),
        ("MaxPool2D", {"pool_size": 2}, [IMAGES], {}),
        ("AveragePool2D", {"pool_size": 3, "strides": (1, 2), "padding": "same"}, [IMAGES], {}),
        ("Embedding", {"input_dim": 4, "output_dim": 3}, [np.int32([[0, 3, 3], [1, 0, 3]])], {}),
        ("LayerNorm", {}, [QUERY], {}),
        ("LayerNorm", {"center": False, "epsilon": 0.5}, [QUERY], {}),
        ("BatchNorm", {}, [IMAGES], {"training": False}),
        ("BatchNorm", {"momentum": 0.7}, [IMAGES], {"training": True}),
        ("BatchNorm", {"scale": False}, [QUERY[0]], {"training": True}),
        ("MultiHeadAttention", ATTENTION, [QUERY, QUERY], {"use_causal_mask": True}),
        ("MultiHeadAttention", ATTENTION, [QUERY, MEMORY], {"attention_mask": MASK, "use_causal_mask": True}),
        (
            "MultiHeadAttention",
            {**ATTENTION, "value_dim": 3, "output_shape": 7},
            [QUERY, MEMORY, -MEMORY],
            {},
        ),
        ("MultiHeadAttention", {**ATTENTION, "use_bias": False}, [QUERY, MEMORY], {"attention_mask": MASK}),
    ],
)
def test_outputs_gradients_and_state_agree_with_keras(keras, name, settings, inputs, options):
    tf = pytest.importorskip("tensorflow")
    ours, theirs = (
        getattr(nn, name)(**settings),
        getattr(keras.layers, KERAS_NAMES.get(name, name))(**settings),
    )
    ours(*inputs), theirs(*inputs)
    random = np.random.default_rng(0)
    for variable, twin in zip(ours.variables, theirs.weights, strict=True):
        assert (variable.name, variable.trainable) == (twin.name, twin.trainable)
        value = random.uniform(0 if variable.name == "moving_variance" else -1, 1, variable.shape)
        variable.assign(value)
        twin.assign(value.reshape(twin.shape))  # Keras gives attention's heads an axis of their own.

    def run(library, layer):
        with library.GradientTape() as tape:
            y = layer(*map(library.constant, inputs), **options)
            loss = library.reduce_sum(y * normal(*y.shape))
        gradients = tape.gradient(loss, layer.trainable_variables) if layer.trainable_variables else []
        state = [library.convert_to_tensor(x) for x in (*gradients, *layer.non_trainable_variables)]
        return [y.numpy(), *(x.numpy().ravel() for x in state)]

    for actual, expected in zip(run(tw, ours), run(tf, theirs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("make", "x", "known", "options", "expected"),
    [
        (
            lambda: nn.Sequential(
                [
                    nn.Conv2D(4, 2),
                    nn.BatchNorm(),
                    nn.MaxPool2D(),
                    nn.AveragePool2D(),
                    nn.Flatten(),
                    nn.Dense(2),
                ]
            ),
            IMAGES,
            (None, 7, 6, 3),
            {},
            (None, 2),
        ),
        (
            lambda: nn.Sequential(
                [nn.Embedding(2, 6), nn.Dropout(0.5, (None, 1, None)), nn.LayerNorm(), nn.Dense(3, "gelu")]
            ),
            np.int32(QUERY[0] > 0),
            (None, None),
            {},
            (None, None, 3),
        ),
        (
            lambda: nn.MultiHeadAttention(2, 4, dropout=0.5),
            QUERY,
            (None, None, 6),
            {"attention_mask": MASK[..., :4], "use_causal_mask": True},
            (None, None, 6),
        ),
    ],
)
def test_layers_need_neither_values_nor_a_batch_size(make, x, known, options, expected):
    model = make()
    model(x)

    def run(x):
        tw.random.set_seed(0)
        with tw.GradientTape() as tape:
            y = model(x, training=True, **options)
        return [y, *tape.gradient(y, model.trainable_variables, y)]

    with Veil():
        hidden = run(veiled(tw.constant(x), known))
    assert hidden[0].shape == expected
    for actual, plain in zip(hidden, run(x), strict=True):
        np.testing.assert_allclose(unveiled(actual), plain, rtol=1e-5, atol=1e-6)


def test_a_model_names_its_variables_by_path_and_lists_a_shared_one_once():
    shared = nn.Dense(6)
    model = nn.Sequential([shared, tw.nn.relu, nn.BatchNorm(center=False, scale=False), shared])
    model(QUERY)
    assert list(model.named_variables()) == [
        "layers/0/kernel", "layers/0/bias", "layers/2/moving_mean", "layers/2/moving_variance",
    ]  # fmt: skip
    assert [variable.name for variable in model.trainable_variables] == ["kernel", "bias"]


def test_layers_take_the_dtype_of_their_first_input():
    model = nn.Sequential([nn.Conv2D(2, 3), nn.BatchNorm(), nn.Dropout(0.5), nn.LayerNorm(), nn.Dense(2)])
    assert model(IMAGES.astype(np.float64), training=True).dtype is tw.float64
    assert {variable.dtype for variable in model.variables} == {tw.float64}


@pytest.mark.parametrize(
    "make", [lambda: nn.Sequential([nn.Dropout(0.5)]), lambda: nn.MultiHeadAttention(2, 4, dropout=0.5)]
)
def test_dropout_acts_only_in_training(make):
    layer = make()
    np.testing.assert_array_equal(layer(QUERY), layer(QUERY))
    assert not np.allclose(layer(QUERY, training=True), layer(QUERY))


def test_batch_norm_converges_on_the_statistics_of_its_input():
    layer, x = nn.BatchNorm(momentum=0.5), IMAGES * 3 + 10
    for _ in range(30):
        y = layer(x, training=True)
    np.testing.assert_allclose(layer.moving_mean, x.mean((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(layer.moving_variance, x.var((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(layer(x), y, atol=1e-5)


def test_causal_attention_ignores_later_positions():
    layer, changed = nn.MultiHeadAttention(2, 4), QUERY.copy()
    changed[:, 2:] += 100
    before, after = (layer(query=x, use_causal_mask=True).numpy() for x in (QUERY, changed))
    np.testing.assert_array_equal(before[:, :2], after[:, :2])
    assert not np.allclose(before[:, 2], after[:, 2])


def test_a_query_that_may_look_nowhere_takes_nothing():
    layer = nn.MultiHeadAttention(2, 4)
    with tw.GradientTape() as tape:
        y = layer(QUERY, attention_mask=np.tril(np.ones((4, 4), int), -1))
    assert not y.numpy()[:, 0].any()
    assert y.numpy()[:, 1:].all()
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(y, layer.variables))


def built(layer, x):
    layer(x)
    return layer


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Dense(0), "Dense: units .* got 0"),
        (lambda: nn.Dense(2, 3), "there is no activation 3"),
        (lambda: nn.Dense(2, "rleu"), "Did you mean 'relu'"),
        (lambda: nn.Dense(2)([[1, 2]]), r"Dense needs a float32 .* got int32\[1,2\]"),
        (lambda: nn.Conv2D(2, (3, 3, 3)), r"Conv2D: kernel_size .* got \(3, 3, 3\)"),
        (lambda: nn.Conv2D(2, 3, padding="full"), "Conv2D: padding .* got 'full'"),
        (lambda: nn.Conv2D(2, 3)(QUERY), r"Conv2D: .* rank 4, got shape \(2, 4, 6\)"),
        (lambda: nn.MaxPool2D(1.5), "MaxPool2D: pool_size .* got 1.5"),
        (lambda: nn.Dropout(1.0), "Dropout: rate .* got 1.0"),
        (lambda: nn.Embedding(3, 2)([0.5]), "must be int32 or int64, got float32"),
        (lambda: nn.LayerNorm(epsilon=-1), "LayerNorm: epsilon .* got -1"),
        (lambda: built(nn.LayerNorm(), QUERY)(QUERY[..., :1]), r"built for 6 channels, .* \(2, 4, 1\)"),
        (lambda: nn.BatchNorm(momentum=2), "BatchNorm: momentum .* got 2"),
        (lambda: nn.BatchNorm()(QUERY[:0], training=True), r"BatchNorm .* not empty, got float32\[0,4,6\]"),
        (lambda: nn.MultiHeadAttention(2, 4)(QUERY[0]), r"MultiHeadAttention: query must have rank 3"),
        (
            lambda: nn.MultiHeadAttention(2, 4)(QUERY, attention_mask=MASK),
            r"\(2, 1, 4, 5\) cannot be broadcast",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tw.errors.InvalidArgumentError, match=message):
        call()
