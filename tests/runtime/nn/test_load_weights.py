import ml_dtypes
import numpy as np
import pytest

import tapewatch.runtime as tw


@pytest.fixture
def model():
    model = tw.nn.Sequential([tw.nn.Dense(3), tw.nn.Dense(2, use_bias=False)])
    model(tw.zeros([1, 4]))
    return model


def values(model):
    return [variable.numpy().tolist() for variable in model.variables]


def test_values_are_found_by_slashes_or_dots_cast_and_copied(model):
    first = np.arange(12, dtype=np.float32).reshape(4, 3)
    last = np.arange(6).reshape(2, 3).T.astype(ml_dtypes.bfloat16)
    expected = [first.tolist(), [1, 2, 3], last.tolist()]
    report = model.load_weights(
        {
            "layers.0.kernel": first,
            "layers/0/bias": tw.constant([1, 2, 3], tw.float64),
            "layers.1.kernel": last,
        }
    )
    first[:] = 0
    assert (values(model), report) == (expected, ([], [], {}))


def test_what_does_not_fit_is_named_and_only_without_strict_is_the_rest_loaded(model):
    weights = {"layers.0.kernel": np.ones((3, 4)), "layers.0.bias": np.ones(3), "extra": 1.0}
    before = values(model)
    with pytest.raises(tw.errors.InvalidArgumentError) as caught:
        model.load_weights(weights)
    assert values(model) == before
    report = model.load_weights(weights, strict=False)
    assert values(model) == [before[0], [1, 1, 1], before[2]]
    assert str(report).splitlines() == [
        "1 missing: layers/1/kernel",
        "1 unused: extra",
        "1 misshapen: layers.0.kernel ((3, 4) for a variable of shape (4, 3))",
    ]
    assert str(report) in str(caught.value)


@pytest.mark.parametrize("value", [np.ones(3, complex), ["a", "b", "c"]])
def test_a_type_that_does_not_convert_is_reported(model, value):
    assert list(model.load_weights({"layers/0/bias": value}, strict=False).misshapen) == ["layers/0/bias"]


def test_mistakes_are_explained(model):
    with pytest.raises(tw.errors.InvalidArgumentError, match="Call the model once first"):
        tw.nn.Dense(2).load_weights({"bias": np.ones(2)}, strict=False)
    with pytest.raises(tw.errors.InvalidArgumentError, match="both"):
        model.load_weights({"layers/0/bias": np.ones(3), "layers.0.bias": np.ones(3)}, strict=False)
    with pytest.raises(TypeError, match="load_checkpoint"):
        model.load_weights("model.safetensors")
