"""`tw.keras` against Keras itself, and the errors for what tapewatch lacks."""

import copy
import importlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.keras_layers import LAYERS, inputs_for
from tapewatch.runtime import keras


def assert_same(ours, theirs):
    for a, b in zip(tw.nest.flatten(ours), tw.nest.flatten(theirs), strict=True):
        assert (a.dtype.name, tuple(a.shape)) == (b.dtype.name, tuple(b.shape))
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_what_kerass_does_and_so_do_its_copies(name):
    ours, theirs = (
        getattr(each.layers, name)(**LAYERS[name][0])
        for each in (keras, pytest.importorskip("tensorflow").keras)
    )
    x, random = inputs_for(name), np.random.default_rng(0)
    ours(x), theirs(x)
    theirs.set_weights([random.uniform(0.1, 1, w.shape) for w in theirs.weights])
    ours.set_weights(theirs.get_weights())
    for each in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same([each(x), each.losses], [theirs(x), theirs.losses])


def test_attention_has_kerass_penalties_and_a_frozen_layer_has_none():
    x, found = np.ones((1, 2, 4), np.float32), []
    for library in (keras, pytest.importorskip("tensorflow").keras):
        layer = library.layers.MultiHeadAttention(2, 3, kernel_regularizer="l2")
        layer(x, x)
        layer.set_weights([np.ones(w.shape) for w in layer.weights])
        before = [float(loss) for loss in layer.losses]
        layer.trainable = False
        found.append((before, layer.losses))
    assert found == [(pytest.approx([0.24] * 4), [])] * 2


class Affine(keras.layers.Layer):
    def build(self, shapes):
        self.kernel = self.add_weight(shape=(shapes["x"][-1], 2), initializer="ones", regularizer="l1")
        self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, inputs):
        return inputs["x"] @ self.kernel + inputs["shift"]


def test_a_layer_of_ones_own_is_built_once_from_shapes_and_keeps_its_weights():
    layer = Affine()
    layer.build({"x": (None, 3)})
    kernel = layer.kernel
    assert layer({"x": np.ones((1, 3)), "shift": 1.0}).numpy().tolist() == [[4, 4]]
    assert layer.named_variables()["kernel"] is kernel
    assert (layer.count_params(), len(layer.trainable_weights)) == (7, 1)
    assert float(*layer.losses) == pytest.approx(0.06)


def test_weights_in_a_list_or_dict_go_by_its_name():
    layer = keras.layers.Layer()
    layer.taps = [layer.add_weight(shape=(2,)) for _ in range(2)]
    layer.gates = {"forget": layer.add_weight(shape=(2,))}
    assert list(layer.named_variables()) == ["taps/0", "taps/1", "gates/forget"]


def test_weights_of_a_wrong_shape_change_nothing():
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,), name="only")])
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"shapes \[\(3, 2\), \(2,\)\], got \[\(3, 2\), \(3,\)\]"):
        model.set_weights([np.zeros((3, 2)), np.zeros(3)])
    assert_same(model.get_layer("only").get_weights(), before)


def test_a_model_lists_its_layers_and_follows_floatx():
    class Tower(keras.Model):
        def __init__(self):
            super().__init__()
            self.body, self.heads = keras.Sequential([keras.layers.Dense(2)]), [keras.layers.Dense(1)]

        def call(self, x):
            return self.heads[0](self.body(x))

    keras.backend.set_floatx("float64")
    try:
        model, lines = Tower(), []
    finally:
        keras.backend.set_floatx("float32")
    assert model(tw.ones([1, 3])).dtype == tw.float64
    assert model.layers == [model.body, *model.heads]
    model.summary(lines.append)
    assert lines[-1] == "Total params: 11"


def test_submodules_can_be_imported_by_kerass_paths():
    assert importlib.import_module("tapewatch.runtime.keras.optimizers").Adam is tw.optimizers.Adam
    assert importlib.import_module("tapewatch.runtime.keras.losses") is tw.losses
    assert keras.utils.to_categorical([[2], [0]]).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("use", "says"),
    [
        (lambda: tw.strings.split, r"does not have TensorFlow's tf.strings\. .* token ids"),
        (lambda: tw.ragged, "padded_batch"),
        (lambda: tw.SparseTensor, "dense tensors"),
        (lambda: tw.reduce_summ, "Did you mean 'reduce_sum'"),
        (lambda: tw.math.zeta, "tw.math.zeta does not exist.* tw.register_op"),
        (lambda: tw.distribute.MirroredStrategy, "no strategies"),
        (lambda: tw.io.decode_jpeg, "from_generator"),
        (lambda: tw.train.Saver, r"tw\.train\.Saver does not exist"),
        (lambda: tw.data.TFRecordDataset, "from_generator"),
        (
            lambda: tw.data.Dataset.range(1).window,
            "does not have TensorFlow's tf.data.Dataset.window.* generator",
        ),
        (lambda: tw.data.experimental.make_csv_dataset, "from_generator"),
        (lambda: tw.config.experimental.get_memory_info, "tw.Context"),
        (lambda: tw.optimizers.Adagrad, "RMSprop"),
        (lambda: tw.optimizers.schedules.CosineDecayRestarts, "Any function from the step"),
        (lambda: tw.io.gfile.Watch, "fsspec"),
        (lambda: keras.datasets, "from_tensor_slices"),
        (lambda: keras.layers.TextVectorization, "subclass"),
        (lambda: keras.Sequential().fit, "does not have Keras's Model.fit.* tw.GradientTape"),
        (lambda: keras.Model().predict, "Call the model"),
    ],
)
def test_a_name_that_we_lack_says_what_to_use(use, says):
    with pytest.raises(AttributeError, match=says):
        use()


def test_a_module_says_what_it_lacks_however_it_was_imported():
    script = """
from tapewatch.runtime import autograph, config, data, experimental, image, io, keras, losses, metrics
from tapewatch.runtime.storage import saved_model, train

for module in autograph, config, data, experimental, image, io, keras, losses, metrics, saved_model, train:
    try:
        module.absent
    except AttributeError as error:
        print("If TensorFlow has it" in str(error))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True"] * 11


def test_what_a_layer_cannot_do_is_refused():
    with pytest.raises(tw.errors.UnimplementedError, match="functional models"):
        keras.layers.Dense(1)(keras.Input((2,)))
    with pytest.raises(tw.errors.UnimplementedError, match="only data_format='channels_last'"):
        keras.layers.Conv2D(1, 1, data_format="channels_first")


def compositions(tf):
    x, labels = tf.constant([[-7.0, -0.5, 0.0], [2.0, 2.0, 8.0]]), tf.constant([0, 3, 3, 1])
    with tf.GradientTape() as tape:
        tape.watch(x)
        smooth = [tf.nn.relu6(x), tf.nn.selu(x - 0.1), tf.nn.softsign(x)]
        smooth += [tf.nn.weighted_cross_entropy_with_logits(tf.abs(x) / 8, x + 0.1, 3.0)]
    return [
        *smooth,
        tape.gradient(smooth, x),
        tf.math.xlogy(x, tf.abs(x)),
        tf.math.bincount(labels, minlength=5),
        tf.math.bincount(labels, [0.5, 1.0, 2.0, 4.0], maxlength=3),
        tf.math.confusion_matrix(labels, [0, 3, 1, 1]),
        tf.math.in_top_k([1, 0], x, 2),
        tf.math.in_top_k([2, 0], x, 1),
    ]


def test_composed_functions_give_what_tensorflows_do():
    expected = [x.numpy() for x in compositions(pytest.importorskip("tensorflow"))]
    assert_same(compositions(tw), expected)
    assert_same(tw.function(compositions)(tw), expected)
