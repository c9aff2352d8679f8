"""The FLOPs that our runtime counts for products, convolutions and attention, against PyTorch's own counter."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tapewatch.runtime as tw
from tapewatch.monitoring.testing import Metrics


def ours(function, shapes, ops):
    """Forward and backward, of the op types whose names hold one of `ops`."""

    def counted(metrics):
        return sum(metrics.delta("/tapewatch/op/flops", op=op) for op in types if any(n in op for n in ops))

    with tw.Context() as context:
        inputs = [tw.Variable(tw.ones(shape)) for shape in shapes]
        with Metrics(context.registry) as forward, tw.GradientTape() as tape:
            y = function(*inputs)
        with Metrics(context.registry) as backward:
            tape.gradient(y, tape.watched_variables())
        points = context.registry.collect_metrics().point_set_map["/tapewatch/op/flops"].points
        types = {point.labels["op"] for point in points}
        return counted(forward), counted(backward)


def theirs(function, shapes):
    inputs = [torch.ones(shape, requires_grad=True) for shape in shapes]
    with FlopCounterMode(display=False) as forward:
        y = function(*inputs)
    with FlopCounterMode(display=False) as backward:
        y.sum().backward()
    assert forward.get_total_flops() > 0
    return forward.get_total_flops(), backward.get_total_flops()


@pytest.mark.parametrize("shapes", [[(3, 5), (5, 7)], [(2, 4, 3, 5), (2, 4, 5, 7)], [(4, 3, 5), (5, 7)]])
def test_products(shapes):
    assert ours(tw.matmul, shapes, ["MatMul"]) == theirs(torch.matmul, shapes)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation"),
    [(3, 1, "same", 1), (3, 2, "valid", 1), (1, 1, "valid", 1), (3, 1, "valid", 2)],
)
def test_convolutions(size, stride, padding, dilation):
    assert ours(
        lambda x, w: tw.nn.conv2d(x, w, stride, padding.upper(), dilations=dilation),
        [(2, 9, 11, 4), (size, size, 4, 6)],
        ["Conv"],
    ) == theirs(
        lambda x, w: functional.conv2d(x, w, None, stride, padding, dilation),
        [(2, 4, 9, 11), (6, 4, size, size)],
    )


def test_a_grouped_convolution():
    """PyTorch's counter leaves the groups out of the weights' gradient, so only its forward pass is an oracle."""
    counted = ours(lambda x, w: tw.nn.conv2d(x, w, 1, "VALID"), [(2, 9, 11, 4), (3, 3, 2, 6)], ["Conv"])
    forward, _ = theirs(lambda x, w: functional.conv2d(x, w, groups=2), [(2, 4, 9, 11), (6, 2, 3, 3)])
    assert counted == (forward, 2 * forward)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_its_projections(causal):
    layer = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    mask = torch.ones(5, 7).triu(1).bool() if causal else None
    shapes = [(2, 5, 12), (2, 7, 12)]
    # The counter does not know the CPU's fused kernel.
    with sdpa_kernel(SDPBackend.MATH):
        expected = theirs(lambda x, y: layer(x, y, y, attn_mask=mask, need_weights=False)[0], shapes)

    def attend(x, y):
        return tw.nn.MultiHeadAttention(3, 4)(x, y, use_causal_mask=causal)

    assert ours(attend, shapes, ["MatMul", "Attention"]) == expected
