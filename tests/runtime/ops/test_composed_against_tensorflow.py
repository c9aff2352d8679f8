"""Functions that are composed of ops, against TensorFlow: values and gradients, eagerly and with sizes unknown."""

import itertools

import numpy as np
import pytest

import tapewatch.runtime as tw

_random = np.random.default_rng(0)
_square = _random.normal(size=(2, 3, 3))
VALUES = {
    "s": np.float64(0.5),
    "v": _random.normal(size=5),
    "m": _random.normal(size=(3, 4)),
    "t": _random.normal(size=(2, 3, 4)),
    "a": _square,
    "p": _square @ _square.mT + np.eye(3),
    "image": _random.normal(size=(2, 5, 7, 3)).astype(np.float32),
    "taps": _random.normal(size=(3, 2, 4, 3)).astype(np.float32),
    "n": np.int32(2),
    "ids": np.int32([2, 0, 2]),
    "ties": np.int32([3, 1, 3, 0, 1, 3]),
    "pairs": np.int32([[1, 2], [0, 0], [1, 0]]),
}
RESIZES = itertools.product(
    ["bilinear", "nearest", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"], [False, True]
)
EXPRESSIONS = [
    "tf.linspace(s, 2.0, 5)",
    "tf.linspace(s, v, n + 2, axis=-1)",
    "tf.linspace(m[0], m, 3, axis=1)",
    "tf.linspace(s, 2.0, 1)",
    "tf.linspace(0, 1, n + 1)",
    "tf.linspace(-1.0, 1.0, 4) * tf.cast(s, tf.float32)",
    "tf.meshgrid(v, m[0])",
    "tf.meshgrid(v, m[0], m[:, 0], indexing='ij')",
    "tf.meshgrid(v, m[0], m[:, 0])",
    "tf.slice(t, [1, 0, 1], [1, -1, 2])",
    "tf.slice(t, [0, n, 1], [n, 1, n - 3])",
    "tf.slice(m, pairs[2], pairs[0])",
    "tf.gather_nd(t, pairs)",
    "tf.gather_nd(t, [[1, 2, 3]])",
    "tf.gather_nd(t, pairs[:2], batch_dims=1)",
    "tf.gather_nd(t, tf.ones([2, 3, 5, 1], tf.int64), 2)",
    "tf.scatter_nd(ids[:, None], m, [n + 2, 4])",
    "tf.tensor_scatter_nd_update(t, pairs, m)",
    "tf.tensor_scatter_nd_add(t, pairs * 0, m)",
    "tf.tensor_scatter_nd_sub(t, pairs, m)",
    "tf.tensor_scatter_nd_max(t, pairs * 0, m)",
    "tf.tensor_scatter_nd_min(t, pairs, m)",
    "tf.boolean_mask(m, ids > 0)",
    "tf.boolean_mask(t, m > 0, axis=1)",
    "tf.sequence_mask(ids)",
    "tf.sequence_mask(pairs, n + 1, tf.float32)",
    "tf.repeat(m, 2)",
    "tf.repeat(m, n, axis=-1)",
    "tf.repeat(m, ids, axis=0)",
    "tf.repeat(t, [0, 3], axis=0)",
    "tf.repeat(s, 3)",
    "tf.reverse(t, [0, -1])",
    "tf.roll(t, [1, -5], [0, 2])",
    "tf.roll(v, n, 0)",
    "tf.sort(t, 1)",
    "tf.sort(v, direction='DESCENDING')",
    "tf.argsort(ties, stable=True)",
    "tf.argsort(ties, direction='DESCENDING', stable=True)",
    "tf.argsort(m, 0)",
    "tf.math.top_k(t, n)",
    "tf.nn.top_k(tf.tile(ties, [9]), 5)",
    "tf.unique(ties)",
    "tf.unique_with_counts(ties, tf.int64)",
    *(f"tf.math.unsorted_segment_{how}(m, ids - 1, 4)" for how in ("sum", "max", "min")),
    *(f"tf.math.unsorted_segment_{how}(m, ids, n + 2)" for how in ("mean", "sqrt_n")),
    "tf.math.unsorted_segment_sum(t, tf.transpose(pairs), 3)",
    *(f"tf.math.segment_{how}(m, tf.sort(ids))" for how in ("sum", "mean", "max", "min")),
    "tf.math.confusion_matrix(ids, ids[::-1], weights=ids + 1)",
    "tf.math.count_nonzero(pairs, 0)",
    "tf.math.log_sigmoid(v * 50)",
    "tf.tensordot(t, m, 2)",
    "tf.tensordot(v, m, 0)",
    "tf.linalg.tensordot(t, a, [[1, 0], [-1, 0]])",
    "tf.tensordot(m, t, [0, 1])",
    "tf.nn.l2_loss(m)",
    "tf.nn.conv1d(image[0], taps[:, 0, :3], 2, 'SAME')",
    "tf.nn.conv1d(image[0], taps[:, 0, :3], [1, 1, 1], 'VALID')",
    "tf.nn.conv2d_transpose(image, taps, [n, 10, 13, 4], 2)",
    "tf.nn.conv2d_transpose(image, taps, [2, 7, 8, 4], 1, 'VALID')",
    *(f"tf.image.resize(image, [8, n + 1], '{method}', antialias={flag})" for method, flag in RESIZES),
    "tf.image.resize(tf.stop_gradient(image), [8, n + 1], 'area')",  # TensorFlow has no gradient for it.
    "tf.image.resize(image[0], [3, 30], preserve_aspect_ratio=True)",
    "tf.image.resize(tf.cast(image * 9 + 99, tf.uint8), [10, 14], 'nearest')",
    "tf.image.flip_left_right(image)",
    "tf.image.flip_up_down(image[0])",
    "tf.image.convert_image_dtype(tf.sigmoid(tf.stop_gradient(image)), tf.uint8)",
    *(
        f"tf.image.convert_image_dtype(tf.cast(pairs * 99, tf.uint8), tf.{t})"
        for t in ("float32", "int8", "uint16")
    ),
    "tf.linalg.diag(m)",
    "tf.linalg.diag(v, k=-2)",
    "tf.linalg.diag(v, k=1, num_rows=5, num_cols=7, padding_value=9)",
    "tf.linalg.diag_part(t)",
    "tf.linalg.diag_part(t, k=2)",
    "tf.linalg.diag_part(t, k=-1)",
    "tf.linalg.set_diag(t, a[:, 0])",
    "tf.linalg.trace(t)",
    "tf.linalg.matrix_transpose(t)",
    "tf.linalg.matvec(t, m[0])",
    "tf.linalg.inv(a, adjoint=True)",
    "tf.linalg.solve(a, t)",
    "tf.linalg.triangular_solve(p, t, lower=False, adjoint=True)",
    "tf.linalg.cholesky(p)",
    "tf.linalg.cholesky_solve(tf.linalg.cholesky(p), t)",
    "tf.linalg.det(a)",
    "tf.linalg.slogdet(a)",
    "tf.linalg.logdet(p)",
    # The signs of these vectors are free, so they are squared.
    "[x * x for x in tf.linalg.qr(t)]",
    "[x * x for x in tf.linalg.qr(tf.transpose(m))]",
    "[x * x for x in tf.linalg.eigh(a)]",
    "tf.linalg.eigvalsh(p)",
    "[x * x for x in tf.linalg.svd(t)]",
    "[x * x for x in tf.linalg.svd(tf.transpose(m))]",
    "tf.linalg.svd(t, compute_uv=False)",
]
COMPLEX_EXPRESSIONS = [
    "tf.linalg.cholesky(z @ tf.linalg.adjoint(z))",
    "[tf.abs(x) for x in tf.linalg.qr(z, True)]",
    "[tf.abs(x) for x in tf.linalg.eigh(z + tf.linalg.adjoint(z))]",
    "[tf.abs(x) for x in tf.linalg.svd(z)]",
]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def evaluate(module, expression, names, *tensors):
    """The results, then the gradients of a sum that weights each element differently."""
    sources = [x for x in tensors if x.dtype.is_floating]
    with module.GradientTape() as tape:
        tape.watch(sources)
        results = module.nest.flatten(
            eval(expression, {"tf": module, **dict(zip(names, tensors, strict=True))})
        )
        flat = [module.reshape(y, [-1]) for y in results if y.dtype.is_floating]
        terms = [y * module.cos(module.cast(module.range(module.size(y)), y.dtype)) for y in flat]
    gradients = tape.gradient(terms, sources, unconnected_gradients="zero") if terms and sources else []
    return results, [module.convert_to_tensor(g) for g in gradients]


def assert_same(ours, theirs, tolerance):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.array(mine), np.array(other), tolerance, tolerance, strict=True)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients_are_tensorflows(tf, expression):
    names = [name for name in compile(expression, "", "eval").co_names if name in VALUES]
    arrays = [VALUES[name] for name in names]
    results, gradients = evaluate(tf, expression, names, *map(tf.constant, arrays))
    tolerance = 1e-9 if all(y.dtype != tf.float32 for y in results) else 2e-5
    blurred = [
        tw.TensorSpec([None] * x.ndim if name != "pairs" else x.shape, x.dtype)
        for name, x in zip(names, arrays, strict=True)
    ]

    def ours(*tensors):
        return evaluate(tw, expression, names, *tensors)

    for function in (ours, tw.function(ours), tw.function(ours).get_concrete_function(*blurred)):
        own_results, own_gradients = function(*map(tw.constant, arrays))
        assert_same(own_results, results, tolerance)
        assert_same(own_gradients, gradients, tolerance)


@pytest.mark.parametrize("expression", COMPLEX_EXPRESSIONS)
def test_complex_matrices_decompose_as_in_tensorflow_but_have_no_gradient(tf, expression):
    z = VALUES["a"] + 1j * VALUES["p"]
    ours, theirs = (m.nest.flatten(eval(expression, {"tf": m, "z": m.constant(z)})) for m in (tw, tf))
    assert_same(ours, theirs, 1e-9)
    with pytest.raises(tw.errors.UnimplementedError, match="only for real matrices"):
        evaluate(
            tw,
            f"(lambda z: tf.abs(tf.nest.flatten({expression})[0]))(tf.complex(p, p))",
            ["p"],
            tw.constant(VALUES["p"]),
        )


@pytest.mark.parametrize(
    ("expression", "says"),
    [
        ("tf.slice(m, [2, 0], [2, 1])", "2 elements from 2 do not fit axis 0"),
        ("tf.slice(m, [0], [1])", "one number for each axis"),
        ("tf.reverse(m, [0, -2])", "twice"),
        ("tf.roll(m, [1, 2], 0)", "one shift for each axis"),
        ("tf.repeat(v, -1)", "cannot be negative"),
        ("tf.repeat(v, [1, 2])", "cannot be broadcast"),
        ("tf.boolean_mask(m, v > 0)", "does not fit"),
        ("tf.sort(v, direction='up')", "ASCENDING or DESCENDING"),
        ("tf.math.top_k(v, -1)", "cannot be negative"),
        ("tf.math.unsorted_segment_sum(m, ids, 2)", "does not index into shape"),
        ("tf.math.segment_sum(v, ids)", "must be equal"),
        ("tf.math.confusion_matrix(ids, [1])", "the numbers of labels and predictions must be equal"),
        ("tf.tensordot(m, m, 1)", "the summed sizes must be equal"),
        ("tf.gather_nd(t, pairs, 1)", "the batch axes must be equal"),
        ("tf.linalg.set_diag(m, v)", "has 3 elements"),
        ("tf.linalg.set_diag(t, m[:, 0])", "the batch axes of input and diagonal must be equal"),
        ("tf.linalg.set_diag(m, t[..., 0])", "the batch axes of input and diagonal must be equal"),
        ("tf.linalg.set_diag(m, s)", "set_diag.* rank"),
        ("tf.image.resize(m, [2, 2])", "takes an image"),
        ("tf.image.resize(image, [2, 2], 'bilinar')", "Did you mean 'bilinear'"),
        ("tf.nn.conv1d(image, taps, 1, 'SAME')", "must have rank 3"),
    ],
)
def test_bad_arguments_are_explained(expression, says):
    with pytest.raises(tw.errors.InvalidArgumentError, match=says):
        eval(expression, {"tf": tw, **{name: tw.constant(x) for name, x in VALUES.items()}})


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("index", [1, (0, -1), np.s_[1:, ::-2], np.s_[..., None, 2], [2, 0], VALUES["m"] > 0])
def test_assigning_to_a_slice_of_a_variable_changes_what_numpy_would(index, traced):
    expected, variable = VALUES["m"].copy(), tw.Variable(VALUES["m"])
    before = variable.read_value()
    expected[index] = new = np.arange(expected[index].size, dtype=float).reshape(expected[index].shape)

    def assign():
        return variable[index].assign(new)

    (tw.function(assign) if traced else assign)()
    np.testing.assert_array_equal(variable, expected)
    np.testing.assert_array_equal(before, VALUES["m"])


def test_a_slice_can_be_assigned_at_an_index_that_a_trace_does_not_know():
    variable = tw.Variable([0, 0, 0])
    write = tw.function(lambda at: variable[at:].assign(at))
    write(tw.constant(1)), write(tw.constant(2))
    assert variable.numpy().tolist() == [0, 1, 2]
    with pytest.raises(AttributeError, match="a tensor is immutable"):
        variable.read_value()[0].assign(1)


def test_a_variable_takes_updates_at_coordinates():
    assert tw.Variable([1, 2, 3]).scatter_nd_update([[2], [0]], [7, 8]).numpy().tolist() == [8, 2, 7]


def test_each_image_of_a_batch_is_flipped_at_random():
    tw.random.set_seed(0)
    flipped = tw.image.random_flip_left_right(np.tile([[[[0], [1]]]], (400, 1, 1, 1))).numpy().reshape(400, 2)
    assert (flipped.sum(1) == 1).all()
    assert 150 < flipped[:, 0].sum() < 250


def test_a_segment_of_infinities_keeps_them():
    assert tw.math.segment_max([-np.inf, 1.0], [0, 2]).numpy().tolist() == [-np.inf, 0, 1]
    assert tw.math.segment_min([np.inf, 1.0], [0, 2]).numpy().tolist() == [np.inf, 0, 1]


def test_no_labels_give_an_empty_confusion_matrix():
    assert tw.math.confusion_matrix(tw.zeros([0]), tw.zeros([0])).shape == (0, 0)


@pytest.mark.parametrize("dtype", [tw.uint8, tw.int32, tw.int64, tw.uint64])
def test_white_and_beyond_become_the_largest_integer(dtype):
    black, *white = tw.image.convert_image_dtype([0.0, 1.0, 7.0], dtype).numpy().tolist()
    assert black == 0
    assert white == pytest.approx([dtype.max] * 2, rel=1e-15)
