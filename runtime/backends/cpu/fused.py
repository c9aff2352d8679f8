"""The kernels of the fused ops."""

from ...ops.nn import activations, attention, dropout, scaling
from .composition import set_fused_kernel

for _op in (
    *(scaling.LAYER_NORM, scaling.LAYER_NORM_GRAD, scaling.RMS_NORM, scaling.RMS_NORM_GRAD),
    *(scaling.BATCH_NORM, scaling.BATCH_NORM_GRAD, attention.ATTENTION, attention.ATTENTION_GRAD),
    *(activations.GELU, activations.GELU_GRAD, activations.SILU, activations.SILU_GRAD, dropout.DROPOUT),
):
    set_fused_kernel(_op, lambda *arrays, **attrs: None)
