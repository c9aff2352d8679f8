import numpy as np
import pytest

import tapewatch.runtime as tw


@pytest.mark.parametrize("shape", [(100, 300), (3, 3, 20, 150), (30_000,)])
@pytest.mark.parametrize("name", ["glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "uniform"])
def test_the_spread_agrees_with_keras(keras, name, shape):
    config = {"class_name": name, "config": {"seed": 0}}
    expected = keras.initializers.get(config)(shape).numpy()
    actual = tw.initializers.get(name)(shape, tw.float32).numpy()
    assert (actual.shape, actual.dtype) == (shape, np.float32)
    shares = [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]
    np.testing.assert_allclose(
        np.quantile(actual, shares), np.quantile(expected, shares), atol=0.06 * expected.std()
    )


def test_the_seed_decides_the_weights_and_each_layer_gets_its_own():
    def two_kernels():
        tw.random.set_seed(3)
        model = tw.nn.Sequential([tw.nn.Dense(2), tw.nn.Dense(2)])
        model([[1.0, 2.0]])
        return [layer.kernel.numpy().tolist() for layer in model.layers]

    first, second = two_kernels()
    assert first != second
    assert two_kernels() == [first, second]


def test_a_function_serves_as_an_initializer():
    layer = tw.nn.Dense(
        1, kernel_initializer=lambda shape, dtype: tw.fill(shape, 2.0), bias_initializer="ones"
    )
    assert float(layer([[3.0, 4.0]])) == 15


def test_an_empty_shape_has_no_fan_to_divide_by():
    assert tw.initializers.he_normal((0, 3)).shape == (0, 3)


def test_a_misspelled_name_gets_a_suggestion():
    with pytest.raises(tw.errors.InvalidArgumentError, match="Did you mean 'he_normal'"):
        tw.initializers.get("henormal")
