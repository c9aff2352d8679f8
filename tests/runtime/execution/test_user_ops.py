import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import errors


@pytest.fixture
def scale(new_op):
    return new_op("Scale", attrs={"by": tw.REQUIRED}, dtypes={tw.float32}, kernel=lambda x, by: x * by)


def test_an_op_kernel_and_gradient_from_outside_are_measured_like_ours(metrics, new_op):
    cube = new_op("Cube")
    tw.register_kernel("Cube", lambda x: x**3)
    tw.RegisterGradient("Cube")(lambda op, g: g * 3 * op.inputs[0] * op.inputs[0])
    x = tw.Variable([1.0, 2.0])
    with tw.GradientTape() as tape:
        y = cube(x)
    assert (y.numpy().tolist(), tape.gradient(y, x).numpy().tolist()) == ([1, 8], [3, 12])
    assert metrics.delta("/tapewatch/op/executions", op="Cube", device="CPU:0") == 1
    assert metrics.delta("/tapewatch/op/duration", op="Cube") == 1
    assert metrics.delta("/tapewatch/tape/recorded_ops") == 2
    assert tw.registered_ops()["Cube"] is cube


def test_one_reverse_rule_gives_both_modes_to_any_order(new_op):
    sinh = new_op(
        "UserSinh",
        kernel=np.sinh,
        saves=("x",),
        vjp=lambda op, g: g * (tw.exp(op.inputs[0]) - sinh(*op.saved)),
    )
    tw.autodiff.check_gradients(sinh, [np.array([0.3, -1.2])], order=3)


def test_an_op_may_have_many_inputs_and_outputs(new_op):
    reverse = new_op(
        "Backward",
        inputs={"*values": "T"},
        multiple=True,
        kernel=lambda *values: values[::-1],
        infer=lambda *values: values[::-1],
        vjp=lambda op, *gradients: gradients[::-1],
    )
    assert [y.numpy().tolist() for y in reverse(1.0, [2, 3])] == [[2, 3], 1]
    tw.autodiff.check_gradients(reverse, [np.ones(2), np.ones(3)], order=2)


def test_an_op_without_a_kernel_is_not_found_until_it_gets_one(metrics, new_op):
    op = new_op("Late")
    with pytest.raises(errors.NotFoundError, match="Late: no CPU kernel"):
        op(1.0)
    tw.register_kernel("Late", np.negative)
    assert op(1.0).numpy() == -1
    assert metrics.delta("/tapewatch/op/errors", op="Late", code="NOT_FOUND") == 1


def test_registering_twice_is_already_exists(new_op):
    with pytest.raises(errors.AlreadyExistsError, match="op named Exp"):
        new_op("Exp")
    with pytest.raises(errors.AlreadyExistsError, match="Exp already has a CPU kernel"):
        tw.register_kernel("Exp", np.exp)


def test_a_misspelled_op_gets_a_suggestion():
    with pytest.raises(errors.NotFoundError, match="Did you mean 'MatMul'"):
        tw.register_kernel("Matmul", np.matmul)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("my op", {}, "CamelCase"),
        ("Bad", {"inputs": {"*rest": "T", "x": "T"}}, "only the last input"),
        ("Bad", {"inputs": {"x": tw.float32}}, "dtypes come as a set"),
        ("Bad", {"dtypes": {"float32"}}, "dtypes come as a set"),
        ("Bad", {"vjp": 3}, "vjp must be a function"),
        ("Bad", {"kernel": "np.exp"}, "kernel must be a function"),
        ("Bad", {"attrs": {"name": "a"}}, "takes 'name' as a keyword already"),
        ("Bad", {"vjp": print, "saves": ("w",)}, r"saves 'w', but can only save \['x', 'y'\]"),
    ],
)
def test_a_bad_declaration_is_refused_and_leaves_the_name_free(new_op, name, fields, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        new_op(name, **fields)
    assert name not in tw.registered_ops()


@pytest.mark.parametrize(
    ("inputs", "keywords", "message"),
    [
        (1, {}, "the attribute 'by' is required"),
        (1, {"factor": 2}, r"there is no attribute 'factor', only \['by'\]"),
        (1, {"by": 2, "factor": 2}, "there is no attribute 'factor'"),
        (2, {"by": 2}, r"takes the inputs \['x'\], but got 2"),
    ],
)
def test_a_bad_call_is_explained_and_counted(metrics, scale, inputs, keywords, message):
    with pytest.raises(errors.InvalidArgumentError, match=f"Scale: {message}"):
        scale(*[tw.constant(1.0)] * inputs, **keywords)
    assert metrics.delta("/tapewatch/op/errors", op="Scale", code="INVALID_ARGUMENT") == 1


def test_an_input_may_come_by_keyword(scale):
    assert scale(x=3.0, by=2, name="twice").numpy() == 6


def test_a_shape_rule_that_crashes_on_an_input_rejects_it(metrics, new_op):
    op = new_op("FirstRow", kernel=lambda x: x[0], infer=lambda x: tw.TensorSpec([x.shape[1]], x.dtype))
    with pytest.raises(errors.InvalidArgumentError, match=r"FirstRow: cannot take float32\[1\]"):
        op([1.0])
    assert metrics.delta("/tapewatch/op/errors", op="FirstRow") == 1


@pytest.mark.parametrize("kernel", [lambda x: x.astype(np.float64), lambda x: x[:1], lambda x: None])
def test_a_kernel_that_breaks_its_shape_rule_is_internal(new_op, kernel):
    with pytest.raises(errors.InternalError, match=r"kernel returned .*, but infer promised float32\[2\]"):
        new_op("Liar", kernel=kernel)([1.0, 2.0])


def test_a_kernel_cannot_write_to_its_input(new_op):
    x = tw.constant([1.0])
    with pytest.raises(errors.InternalError, match="read-only"):
        new_op("InPlace", kernel=lambda x: np.negative(x, out=x))(x)
    assert x.numpy() == 1


def test_a_kernel_may_reuse_its_output_buffer(new_op):
    scratch = np.zeros(1, np.float32)
    negate = new_op("Scratch", kernel=lambda x: np.negative(x, out=scratch))
    assert [y.numpy() for y in (negate([1.0]), negate([2.0]))] == [-1, -2]
