"""The kernels of the fused ops of layers. They are compiled for float32, and other dtypes run the composed forms."""

from functools import partial

from ...ops.nn import activations, attention, dropout, scaling
from .composition import set_fused_kernel
from .native import _attention, _gates, _normalization

set_fused_kernel(scaling.LAYER_NORM, _normalization.layer_norm)
set_fused_kernel(scaling.LAYER_NORM_GRAD, _normalization.layer_norm_grad)
set_fused_kernel(scaling.RMS_NORM, _normalization.layer_norm)
set_fused_kernel(scaling.RMS_NORM_GRAD, partial(_normalization.layer_norm_grad, centers=False))
set_fused_kernel(scaling.BATCH_NORM, _normalization.batch_norm)
set_fused_kernel(scaling.BATCH_NORM_GRAD, _normalization.batch_norm_grad)
set_fused_kernel(activations.GELU, _gates.gelu)
set_fused_kernel(activations.GELU_GRAD, _gates.gelu_grad)
set_fused_kernel(activations.SILU, _gates.silu)
set_fused_kernel(activations.SILU_GRAD, _gates.silu_grad)
set_fused_kernel(dropout.DROPOUT, _gates.dropout)
set_fused_kernel(attention.ATTENTION, _attention.attention)
set_fused_kernel(
    attention.ATTENTION_GRAD, lambda g, *inputs, **attrs: _attention.attention(*inputs, g=g, **attrs)
)
