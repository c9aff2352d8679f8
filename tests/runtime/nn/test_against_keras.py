"""Recurrent and convolutional layers, losses, metrics, optimizers and initializers, against Keras."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import nn


@pytest.fixture(scope="module")
def tf():
    module = pytest.importorskip("tensorflow")
    assert module.keras.backend.backend() == "tensorflow"
    return module


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same(ours, theirs, tolerance=3e-5):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.array(mine), np.array(other), tolerance, tolerance, strict=True)


def with_gradients(module, layer, x, keywords):
    with module.GradientTape() as tape:
        tape.watch(x)
        outputs = module.nest.flatten(layer(x, **keywords))
        loss = module.add_n([module.reduce_sum(module.sin(y + at)) for at, y in enumerate(outputs)])
    return [*outputs, *tape.gradient(loss, [x, *layer.trainable_variables])]


SEQUENCES, IMAGES = (3, 5, 4), (2, 4, 5, 3)
MASK = {"mask": np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [1] * 5], bool)}
EVERYTHING = "return_sequences=True, return_state=True"


@pytest.mark.parametrize(
    ("make", "shape", "keywords"),
    [
        ("LSTM(19)", SEQUENCES, {}),
        (f"LSTM(3, {EVERYTHING})", SEQUENCES, {"initial_state": [normal(3, 3), normal(3, 3, seed=1)]}),
        (f"LSTM(3, {EVERYTHING}, go_backwards=True)", SEQUENCES, MASK),
        ("LSTM(3, 'relu', use_bias=False, go_backwards=True)", SEQUENCES, {}),
        ("GRU(19, return_sequences=True)", SEQUENCES, {}),
        (f"GRU(3, {EVERYTHING}, use_bias=False)", SEQUENCES, {"initial_state": [normal(3, 3)]}),
        (f"GRU(3, {EVERYTHING}, reset_after=False)", SEQUENCES, MASK),
        (f"Bidirectional(LSTM(3, {EVERYTHING}))", SEQUENCES, MASK),
        ("Bidirectional(GRU(3))", SEQUENCES, {}),
        ("Conv1D(3, 2, 2, 'same', activation='relu')", SEQUENCES, {}),
        ("Conv1D(6, 3, padding='causal', dilation_rate=2)", SEQUENCES, {}),
        ("Conv2DTranspose(2, 3, 2, 'same')", IMAGES, {}),
        ("Conv2DTranspose(2, (3, 2), (2, 3), use_bias=False)", IMAGES, {}),
        ("RMSNorm()", SEQUENCES, {}),
    ],
)
def test_a_layer_with_keras_s_weights_gives_its_outputs_and_gradients(tf, make, shape, keywords):
    x = normal(*shape)
    ours = eval(make, vars(nn))
    theirs = eval(make.replace("RMSNorm", "RMSNormalization"), dict(vars(tf.keras.layers)))
    ours(x), theirs(x)
    for at, (mine, other) in enumerate(
        zip(ours.trainable_variables, theirs.trainable_variables, strict=True)
    ):
        mine.assign(value := normal(*other.shape, seed=at) / 2)
        other.assign(value)
    expected = with_gradients(tf, theirs, tf.constant(x), tf.nest.map_structure(tf.constant, keywords))

    def run(x):
        return with_gradients(tw, ours, x, keywords)

    blurred = tw.TensorSpec([None] * (len(shape) - 1) + [shape[-1]])
    for function in (run, tw.function(run), tw.function(run, input_signature=[blurred])):
        assert_same(function(tw.constant(x)), expected)


LABELS, SCORES = np.int32([2, 0, 1, 2]), normal(4, 3)
CHANCES = np.exp(SCORES) / np.exp(SCORES).sum(1, keepdims=True)
ONE_HOT, WEIGHTS = np.eye(3, dtype=np.float32)[LABELS], np.float32([1, 0, 2, 0.5])
COLUMN = (np.float32([1, 0, 0, 1]), CHANCES[:, :1])


@pytest.mark.parametrize(
    ("make", "arrays"),
    [
        *(
            (f"{name}()", (ONE_HOT, CHANCES))
            for name in """MeanSquaredError MeanAbsoluteError MeanSquaredLogarithmicError LogCosh Hinge Poisson
            KLDivergence CosineSimilarity BinaryCrossentropy CategoricalCrossentropy""".split()  # noqa: SIM905
        ),
        ("MeanSquaredError()", COLUMN),
        ("MeanSquaredError()", (COLUMN[0], CHANCES[:, 0], None)),
        ("MeanAbsolutePercentageError(reduction='mean_with_sample_weight')", (SCORES, CHANCES)),
        ("Huber(0.7, reduction='sum')", (ONE_HOT, SCORES)),
        ("BinaryCrossentropy(True, 0.1)", COLUMN),
        ("CategoricalCrossentropy(True, 0.2, reduction=None)", (ONE_HOT, SCORES)),
        ("SparseCategoricalCrossentropy()", (LABELS[:, None], CHANCES)),
        ("SparseCategoricalCrossentropy(from_logits=True)", (np.float32(LABELS), SCORES)),
        ("SparseCategoricalCrossentropy(True, ignore_class=1)", (LABELS, SCORES)),
    ],
)
def test_a_loss_gives_keras_s_value_and_gradient(tf, make, arrays):
    def run(module, losses, weights):
        true, predicted = map(module.constant, arrays[:2])
        with module.GradientTape() as tape:
            tape.watch(predicted)
            loss = eval(make, dict(vars(losses)))(true, predicted, sample_weight=weights)
        return loss, tape.gradient(loss, predicted)

    for weights in arrays[2:] or (None, WEIGHTS):
        assert_same(run(tw, tw.losses, weights), run(tf, tf.keras.losses, weights))


@pytest.mark.parametrize(
    ("make", "arrays"),
    [
        ("Mean()", (SCORES[:, 0],)),
        ("Sum()", (SCORES[:, 0],)),
        ("Accuracy()", (LABELS, LABELS[::-1].copy())),
        ("BinaryAccuracy(threshold=0.3)", COLUMN),
        ("CategoricalAccuracy()", (ONE_HOT, SCORES)),
        ("SparseCategoricalAccuracy()", (LABELS[:, None], SCORES)),
        ("SparseTopKCategoricalAccuracy(2)", (LABELS, SCORES)),
        *((f"{name}Error()", (ONE_HOT, SCORES)) for name in ("MeanSquared", "MeanAbsolute")),
        ("RootMeanSquaredError()", COLUMN),
        ("BinaryCrossentropy()", (ONE_HOT, CHANCES)),
        ("CategoricalCrossentropy(from_logits=True)", (ONE_HOT, SCORES)),
        ("SparseCategoricalCrossentropy()", (LABELS, CHANCES)),
        ("Precision(0.2)", COLUMN),
        ("Recall([0.1, 0.3])", COLUMN),
        ("AUC()", COLUMN),
    ],
)
def test_a_metric_accumulates_and_resets_as_keras_s_does(tf, make, arrays):
    def run(module, metrics, wrap):
        metric = eval(make, dict(vars(metrics)))
        update = wrap(lambda *values, **weights: metric.update_state(*values, **weights))
        update(*map(module.constant, arrays))
        update(*(module.constant(x[1:]) for x in arrays), sample_weight=module.constant(WEIGHTS[1:]))
        both = metric.result()
        metric.reset_state()
        return both, metric.result(), metric(*arrays)

    expected = run(tf, tf.keras.metrics, lambda function: function)
    for wrap in (lambda function: function, tw.function):
        assert_same(run(tw, tw.metrics, wrap), expected)


@pytest.mark.parametrize(
    "make",
    [
        "RMSprop(0.1)",
        "RMSprop(0.1, 0.8, 0.5, 0.01, True, 0.1)",
        "RMSprop(0.1, centered=True, clipvalue=0.5)",
        "SGD(0.1, clipnorm=1.5)",
        "SGD(0.1, 0.9, global_clipnorm=1.0)",
        "Adam(0.1, clipnorm=1.0)",
        "AdamW(0.1, clipvalue=0.3)",
    ],
)
def test_an_optimizer_takes_keras_s_steps(tf, make):
    def run(module, optimizers, wrap):
        optimizer = eval(make, dict(vars(optimizers)))
        variables = [module.Variable(normal(2, 3)), module.Variable(normal(4, seed=1) / 3)]
        step = wrap(lambda: optimizer.apply([2 * x for x in variables], variables) and None)
        for _ in range(4):
            step()
        return variables

    expected = run(tf, tf.keras.optimizers, lambda function: function)
    for wrap in (lambda function: function, tw.function):
        assert_same(run(tw, tw.optimizers, wrap), expected)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(
    "name",
    """GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform Orthogonal RandomNormal RandomUniform
    TruncatedNormal VarianceScaling""".split(),  # noqa: SIM905
)
def test_an_initializer_has_keras_s_distribution(tf, name, seed):
    tw.random.set_seed(0)
    ours, shape = getattr(tw.initializers, name)(seed=seed), (3, 3, 40, 150)
    values, theirs = np.array(ours(shape)), np.array(getattr(tf.keras.initializers, name)(seed=0)(shape))
    quantiles = [0.01, 0.25, 0.5, 0.75, 0.99]
    np.testing.assert_allclose(
        np.quantile(values, quantiles), np.quantile(theirs, quantiles), atol=theirs.std() / 10
    )
    assert np.array_equal(ours(shape), values) == (seed is not None)
    assert type(tw.initializers.get(name)) is type(ours)
