"""The compiled kernels of fused ops against their composed forms in float64, on odd shapes and every instruction set.

`.ci/sanitize` runs these too.
"""

import functools

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.backends.cpu.composition import run_composed
from tapewatch.runtime.backends.cpu.native import _attention, _chains, _cross_entropy, _gates, _normalization

KERNELS = {
    "LayerNorm": _normalization.layer_norm,
    "LayerNormGrad": _normalization.layer_norm_grad,
    "RMSNorm": _normalization.layer_norm,
    "RMSNormGrad": functools.partial(_normalization.layer_norm_grad, centers=False),
    "BatchNorm": _normalization.batch_norm,
    "BatchNormGrad": _normalization.batch_norm_grad,
    "Gelu": _gates.gelu,
    "GeluGrad": _gates.gelu_grad,
    "Silu": _gates.silu,
    "SiluGrad": _gates.silu_grad,
    "Dropout": _gates.dropout,
    "Attention": _attention.attention,
    "AttentionGrad": lambda g, *inputs, **attrs: _attention.attention(*inputs, g=g, **attrs),
}
SEED = np.int32([2**31 - 5, -77])
SHAPES = [(3, 1), (4, 2, 3), (5, 7), (9, 8), (3, 17), (33, 31), (4, 129), (1301, 37), (70, 1025)]


def floats(random, *shape):
    """Contiguous, transposed, or with gaps."""
    values = random.standard_normal(shape, np.float32)
    return [values, values, np.asfortranarray(values), np.repeat(values, 2, -1)[..., ::2]][random.integers(4)]


def listed(result):
    assert result is not None
    return list(result) if isinstance(result, tuple) else [result]


def check(op, arrays, set_threads, **attrs):
    """Also that neither the number of threads nor writing over an input changes a bit, and no other input changes."""
    wide = [a.astype(float) if a.dtype == np.float32 else a for a in arrays]
    before = [a.copy() for a in arrays]
    set_threads(1)
    results = listed(KERNELS[op](*arrays, **attrs))
    with np.errstate(all="ignore"):
        expected = listed(run_composed(tw.registered_ops()[op], *wide, **attrs))
    for actual, right in zip(results, expected, strict=True):
        assert (actual.dtype, actual.shape) == (np.float32, right.shape)
        scale = np.abs(right[np.isfinite(right)]).max(initial=1e-3)
        np.testing.assert_allclose(
            actual, right, 0, 1e-5 * scale, err_msg=f"{[a.shape for a in arrays]} {attrs}"
        )
    for array, copy in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, copy)
    set_threads(3)
    reuse = {} if "Attention" in op else {"out": before[0]}
    again = listed(KERNELS[op](*before, **attrs, **reuse))
    assert again[0] is reuse.get("out", again[0])
    for actual, first in zip(again, results, strict=True):
        np.testing.assert_array_equal(actual, first)
    return results


def normalization_inputs(op, random, x):
    vectors = [floats(random, x.shape[-1]) for _ in range(1 + (op in ("LayerNorm", "BatchNorm")))]
    return [floats(random, *x.shape), x, *vectors] if op.endswith("Grad") else [x, *vectors]


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("op", [op for op in KERNELS if "Norm" in op])
def test_normalizations_of_any_shape_offset_and_scale(op, set_threads):
    random = np.random.default_rng(0)
    for shape in SHAPES:
        check(op, normalization_inputs(op, random, floats(random, *shape)), set_threads, epsilon=1e-3)
    x = floats(random, 21, 19)
    with_nan = np.where(np.eye(21, 19, 17), np.float32("nan"), x)
    for moved in (x + 1e6, x * 1e18, x * 1e-30, np.full_like(x, 0.1), x * 0, with_nan):
        if (
            op != "RMSNormGrad" or moved.min() < 0
        ):  # There, what is left of nearly equal values is only rounding.
            check(op, normalization_inputs(op, random, moved), set_threads, epsilon=0.0)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *((op, {"approximate": approximate}) for op in ("Gelu", "GeluGrad") for approximate in (False, True)),
        ("Silu", {}),
        ("SiluGrad", {}),
        ("Dropout", {"rate": 0.3}),
    ],
)
def test_gates_of_any_size_and_range(op, attrs, set_threads):
    random = np.random.default_rng(0)
    ends = [np.float32([end, -end, np.nan]) for end in (0, 1e-30, 9, 20, 200, 1e20, 2e38)]
    for x in [*(3 * floats(random, *shape) for shape in SHAPES), *ends]:
        inputs = [x, SEED] if op == "Dropout" else [floats(random, *x.shape), x] if "Grad" in op else [x]
        check(op, inputs, set_threads, **attrs)


def attention_inputs(random, batch, queries, keys, heads, size, value_size):
    g, query = floats(random, batch, queries, heads, value_size), floats(random, batch, queries, heads, size)
    return g, query, floats(random, batch, keys, heads, size), floats(random, batch, keys, heads, value_size)


@pytest.mark.usefixtures("path")
def test_attention_of_any_shape_and_mask(set_threads):
    random = np.random.default_rng(0)
    lengths = [*random.choice([1, 3, 15, 17, 64, 65, 131], (25, 2)), (2100, 5), (3, 700)]
    for queries, keys in lengths:
        (batch, heads), sizes = random.integers(1, 4, 2), random.choice([1, 5, 16, 37], 2)
        g, *inputs = attention_inputs(random, batch, queries, keys, heads, *sizes)
        mask_shape = [random.choice([1, n]) for n in (batch, heads, queries, keys)][random.integers(5) :]
        mask = np.asfortranarray(random.random(mask_shape) < 0.8).reshape(mask_shape)
        attrs = {
            "scale": sizes[0] ** -0.5,
            "causal": bool(random.integers(2)),
            "rate": random.choice([0, 0.4]),
        }
        check("Attention", [*inputs, mask, SEED], set_threads, **attrs)
        check("AttentionGrad", [g, *inputs, mask, SEED], set_threads, **attrs)


@pytest.mark.usefixtures("path")
def test_a_key_that_is_not_a_number_reaches_only_the_queries_that_may_look_at_it(set_threads):
    _, query, key, value = attention_inputs(np.random.default_rng(0), 1, 70, 70, 1, 3, 2)
    key[0, 66, 0, 1] = np.nan
    inputs = [query * 1e3, key, value, np.array(True), SEED]
    y = _attention.attention(*inputs, scale=1.0, causal=True, rate=0.0)
    assert np.isnan(y[0, 66:]).all()
    assert np.isfinite(y[0, :66]).all()


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cross_entropy_of_any_shape(dtype, set_threads):
    random = np.random.default_rng(0)
    for *rows, classes in SHAPES:
        logits, labels = floats(random, *rows, classes).astype(dtype) * 9, random.integers(0, classes, rows)
        g, chosen = floats(random, *rows).astype(dtype), labels[..., None] == np.arange(classes)
        logs = logits - np.logaddexp.reduce(logits.astype(float), -1, keepdims=True)
        set_threads(1)
        loss, slope = (_cross_entropy.sparse_cross_entropy(logits, labels, *rest) for rest in ([], [g]))
        np.testing.assert_allclose(loss, -(logs * chosen).sum(-1), 1e-5, 1e-6)
        np.testing.assert_allclose(slope, (np.exp(logs) - chosen) * g[..., None], 1e-5, 1e-6)
        set_threads(3)
        spent = logits.copy()
        assert _cross_entropy.sparse_cross_entropy(spent, labels, g, out=spent) is spent
        np.testing.assert_array_equal(spent, slope)


def fitting_call(op, random):
    if "Attention" in op:
        g, *inputs = attention_inputs(random, 2, 3, 4, 2, 5, 6)
        attrs = {"scale": 1.0, "causal": True, "rate": 0.5}
        return [g] * ("Grad" in op) + [*inputs, np.ones((3, 4), bool), SEED], attrs
    x = floats(random, 3, 5)
    if "Norm" in op:
        return normalization_inputs(op, random, x), {"epsilon": 0.1}
    return ([x, SEED], {"rate": 0.5}) if op == "Dropout" else ([x] * (1 + ("Grad" in op)), {})


@pytest.mark.parametrize("op", KERNELS)
def test_arrays_that_do_not_fit_the_others_are_not_taken(op):
    arrays, attrs = fitting_call(op, np.random.default_rng(0))
    assert KERNELS[op](*arrays, **attrs) is not None
    for at, array in enumerate(arrays):
        misfits = [array[:0]]
        if len(arrays) > 1 and (op, at) != ("Dropout", 0):
            misfits += [np.concatenate([array, array], -("Norm" in op)), array[..., None, None, None]]
        for misfit in misfits:
            assert KERNELS[op](*arrays[:at], misfit, *arrays[at + 1 :], **attrs) is None
        with pytest.raises(TypeError):
            KERNELS[op](*arrays[:at], "text", *arrays[at + 1 :], **attrs)


CHAIN = [(np.multiply, (0, 1)), ("Relu", (2,)), ("ReluGrad", (3, 1)), (np.subtract, (5, 4)), ("Relu", (6,))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_chains_over_any_broadcast_and_layout(dtype, set_threads):
    random, chain = np.random.default_rng(0), _chains.Chain(3, CHAIN)
    for _ in range(200):
        set_threads(random.choice([1, 3]))
        shape = random.choice([0, 1, 3, 17, 50], random.integers(4), p=[0.04, 0.1, 0.2, 0.26, 0.4])
        shapes = [[random.choice([n, n, 1]) for n in shape[random.choice([0, 0, 1, 9]) :]] for _ in "abc"]
        a, b, c = (np.flip(floats(random, 1, *each).astype(dtype))[0, ...] for each in shapes)
        expected = np.maximum(np.where(b > 0, a * b, 0) - np.maximum(c, 0), 0)
        np.testing.assert_array_equal(chain(a, b, c), expected, strict=True)
        spent = a.copy()
        np.testing.assert_array_equal(chain(spent, b, c, out=spent), expected, strict=True)


def test_chains_refuse_what_they_cannot_run():
    x, chain = np.ones(3, np.float32), _chains.Chain(3, CHAIN)
    for other in (np.ones(4, np.float32), np.ones(3), np.ones(3, int), x.astype(">f4"), None):
        assert chain(x, other, x) is None
    assert chain(x, x) is None
    for steps in ([], [(np.exp, (1,))], [(np.exp, (0, 0))], [(np.isnan, (0,))], [(np.exp, (0,))] * 17):
        with pytest.raises(ValueError, match=r"chain|operands|no loop"):
            _chains.Chain(1, steps)
