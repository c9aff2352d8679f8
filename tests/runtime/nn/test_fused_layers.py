"""Layers run fused ops, which agree with their composed forms and with PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tapewatch.runtime as tw
from tapewatch.monitoring import CollectionRegistry

EXECUTIONS, FLOPS = "/tapewatch/op/executions", "/tapewatch/op/flops"
ATTENTION, NO_SEED = tw.registered_ops()["Attention"], np.zeros(2, np.int32)


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def with_gradients(function, *arrays):
    tensors = list(map(tw.constant, arrays))
    with tw.GradientTape() as tape:
        tape.watch(tensors)
        y = function(*tensors)
    return [y, *tape.gradient(y, tensors, tw.constant(values(*y.shape, seed=9)))]


@pytest.mark.parametrize(
    ("op", "make"),
    [
        ("LayerNorm", lambda: tw.nn.LayerNorm(center=False, scale=False)),
        ("RMSNorm", tw.nn.RMSNorm),
        ("BatchNorm", tw.nn.BatchNorm),
        ("Gelu", lambda: tw.nn.Dense(4, "gelu")),
        ("Silu", lambda: tw.nn.Dense(4, "silu")),
        ("Attention", lambda: tw.nn.MultiHeadAttention(2, 3, dropout=0.1)),
    ],
)
def test_a_layer_runs_one_op_forward_and_one_backward(op, make, metrics):
    layer = make()
    with metrics.watch() as watched:
        with_gradients(lambda x: layer(x, training=True), values(2, 5, 6))
    watched.assert_delta(EXECUTIONS, 1, op=op)
    watched.assert_delta(EXECUTIONS, 1, op=f"{op}Grad")


@pytest.mark.parametrize("causal", [False, True])
def test_attention_has_pytorchs_values_gradients_and_flops(causal, metrics):
    arrays = values(2, 70, 3, 8), values(2, 90, 3, 8, seed=1), values(2, 90, 3, 5, seed=2)
    with metrics.watch() as watched:
        ours = with_gradients(lambda *xs: ATTENTION(*xs, True, NO_SEED, scale=0.4, causal=causal), *arrays)
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    # PyTorch's counter has no rule for its fused kernel for the CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as forward:
        heads_first = [x.transpose(1, 2) for x in inputs]
        y = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal, scale=0.4)
    with FlopCounterMode(display=False) as backward:
        y.transpose(1, 2).backward(torch.tensor(values(2, 70, 3, 5, seed=9)))
    for actual, expected in zip(ours, [y.detach().transpose(1, 2), *(x.grad for x in inputs)], strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-5)
    watched.assert_delta(FLOPS, forward.get_total_flops(), op="Attention")
    watched.assert_delta(FLOPS, backward.get_total_flops(), op="AttentionGrad")


def test_the_memory_of_attention_is_linear_in_the_length():
    def peak(length):
        with tw.Context(CollectionRegistry()) as context:
            layer, padding = tw.nn.MultiHeadAttention(1, 8, dropout=0.1), np.ones((1, 1, length), bool)
            options = {"attention_mask": padding, "use_causal_mask": True, "training": True}
            with_gradients(lambda x: layer(x, **options), values(1, length, 8))
            return context.devices[0]._memory.peak

    assert peak(2048) <= 4 * peak(512) < 2048**2


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_and_has_no_pattern_within_a_call_or_between_calls(rate):
    size = 2**18
    with tw.Context():
        tw.random.set_seed(0)
        first, second = ((np.array(tw.nn.dropout(tw.ones([size]), rate)) == 0) - rate for _ in range(2))
    noise = rate * (1 - rate) * size**0.5
    assert abs(first.sum()) < 4 * (rate * (1 - rate) * size) ** 0.5
    # The correlations at every shift at once. Of this many, the largest is near 5 standard deviations.
    spectrum = np.fft.rfft(first)
    own, between = (np.fft.irfft(spectrum.conj() * np.fft.rfft(other)) for other in (first, second))
    assert max(abs(own[1 : size // 2]).max(), abs(between).max()) < 6 * noise


def test_one_tensor_may_be_several_inputs_of_a_second_derivative():
    def attend(x):
        return ATTENTION(x, x, x, True, NO_SEED, causal=True)

    tw.autodiff.check_gradients(attend, [tw.constant(values(1, 3, 1, 2).astype(float))], order=2)


@pytest.mark.parametrize("traced", [False, True])
def test_queries_with_a_batch_of_one_serve_every_example(traced):
    layer, query, value = tw.nn.MultiHeadAttention(2, 3), values(1, 4, 6), values(3, 5, 6, seed=1)
    expected = with_gradients(lambda q, v: layer(tw.tile(q, [3, 1, 1]), v), query, value)
    call = tw.function(lambda q, v: layer(q, v), [tw.TensorSpec([None, None, 6])] * 2) if traced else layer
    for a, e in zip(with_gradients(call, query, value), expected, strict=True):
        np.testing.assert_allclose(a, e, atol=1e-6)
