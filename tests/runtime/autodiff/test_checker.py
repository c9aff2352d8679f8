import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.autodiff import GradientCheckError, check_gradients, numerical_gradient

X = np.array([0.5, -1.5, 2.0])


def square_with(rule):
    return tw.custom_gradient(lambda x: (x * x, lambda g: rule(g, x)))


def test_central_differences_give_known_gradients():
    a, b = [[1.0, 2.0], [3.0, 4.0]], [[0.5, -1.0], [1.0, 1.0]]
    np.testing.assert_allclose(
        numerical_gradient(tw.matmul, [a, b]).numpy(), [[-0.5, 2], [-0.5, 2]], atol=1e-2
    )
    for index, expected in [(0, 7), (1, 2), (-1, 2)]:
        assert float(numerical_gradient(tw.multiply, [2.0, 7.0], index)) == pytest.approx(expected, abs=1e-2)


def test_the_step_is_a_ten_thousandth_of_the_value_or_of_one_at_zero():
    seen = []
    for value in (0.0, -100.0):
        numerical_gradient(lambda x: seen.append(float(x)) or x, [np.float64(value)])
    assert seen == pytest.approx([1e-4, -1e-4, -99.99, -100.01], rel=1e-9)


@pytest.mark.parametrize("x", [X, X.astype(np.float32), X + 1j, X[0], X[:0]], ids=repr)
def test_right_derivatives_pass(x):
    check_gradients(lambda x: tw.exp(x) * x, [x], order=1 if x.dtype == np.float32 else 2)


WRONG = {
    "off by a thousandth": lambda g, x: 2.002 * g * x,
    "sign": lambda g, x: -2 * g * x,
    "one element": lambda g, x: 2 * g * x * [1, 0, 1],
    "ignores the weights": lambda g, x: 2 * x + 0 * g,
    "missing": lambda g, x: None,
    "NaN": lambda g, x: g * np.nan,
}


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("rule", WRONG.values(), ids=WRONG)
def test_a_wrong_gradient_is_caught(rule, mode):
    with pytest.raises(
        GradientCheckError, match=f"the {mode} derivative by input 0.*finite differences give"
    ):
        check_gradients(square_with(rule), [X], modes=[mode])


def test_a_wrong_gradient_is_caught_in_single_precision():
    with pytest.raises(GradientCheckError):
        check_gradients(square_with(lambda g, x: 2.5 * g * x), [X.astype(np.float32)])


def test_a_missing_conjugate_is_caught():
    check_gradients(square_with(lambda g, x: 2 * g * tw.math.conj(x)), [X + 1j])
    with pytest.raises(GradientCheckError):
        check_gradients(square_with(lambda g, x: 2 * g * x), [X + 1j])


def test_a_gradient_that_is_wrong_only_in_its_own_derivative_is_caught_at_second_order():
    f = square_with(lambda g, x: 2 * g * tw.stop_gradient(x))
    check_gradients(f, [X])
    with pytest.raises(GradientCheckError, match="derivative of the reverse derivative by input 0"):
        check_gradients(f, [X], order=2)


def test_the_message_names_the_input_whose_gradient_is_wrong():
    with pytest.raises(GradientCheckError, match="by input 2"):
        check_gradients(lambda n, x, y: x * tw.stop_gradient(y), [3, X, X])


def test_a_tolerance_replaces_the_default():
    check_gradients(square_with(WRONG["off by a thousandth"]), [X], tolerance=0.01)


def test_a_tensor_may_be_given_twice_and_closed_over():
    x = tw.constant(X)
    check_gradients(lambda a, b: a * b * x, [x, x], order=2)


@pytest.mark.parametrize(
    ("f", "x", "options", "message"),
    [
        (tw.negative, [1, 2], {}, "no input is floating-point"),
        (lambda x: x > 0, X, {}, "no output is floating-point"),
        (tw.negative, X, {"order": 0}, "order of 1 or more"),
        (tw.negative, X, {"modes": []}, "modes among"),
        (tw.negative, X, {"modes": ["backward"]}, "modes among"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(f, x, options, message):
    with pytest.raises(ValueError, match=message):
        check_gradients(f, [x], **options)
