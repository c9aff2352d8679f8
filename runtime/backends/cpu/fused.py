"""The kernels of fused ops. Those of layers are compiled for float32, and other dtypes run the composed forms."""

from functools import lru_cache, partial
from typing import Any

from ...core.opdef import Array
from ...core.registry import find_op, set_kernel
from ...ops.elementwise.chains import FUSED_ELEMENTWISE, Steps, loop_of
from ...ops.nn import activations, attention, dropout, fused_normalization, recurrence
from ...shapes import TensorSpec
from .composition import set_fused_kernel
from .native import _attention, _chains, _gates, _normalization, _recurrence

set_fused_kernel(fused_normalization.LAYER_NORM, _normalization.layer_norm)
set_fused_kernel(fused_normalization.LAYER_NORM_GRAD, _normalization.layer_norm_grad)
set_fused_kernel(fused_normalization.RMS_NORM, _normalization.layer_norm)
set_fused_kernel(fused_normalization.RMS_NORM_GRAD, partial(_normalization.layer_norm_grad, centers=False))
set_fused_kernel(fused_normalization.BATCH_NORM, _normalization.batch_norm)
set_fused_kernel(fused_normalization.BATCH_NORM_GRAD, _normalization.batch_norm_grad)
set_fused_kernel(activations.GELU, _gates.gelu)
set_fused_kernel(activations.GELU_GRAD, _gates.gelu_grad)
set_fused_kernel(activations.SILU, _gates.silu)
set_fused_kernel(activations.SILU_GRAD, _gates.silu_grad)
set_fused_kernel(dropout.DROPOUT, _gates.dropout)
set_fused_kernel(attention.ATTENTION, _attention.attention)

for _ops in (recurrence.LSTM, recurrence.GRU):  # These are declared for float32 alone.
    set_kernel(_ops.forward, _recurrence.forward)
    set_kernel(_ops.backward, _recurrence.backward)


def _attention_grad(
    g: Array, query: Array, key: Array, value: Array, mask: Array, seed: Array, **attrs: Any
) -> Any:
    return _attention.attention(query, key, value, mask, seed, g, **attrs)


set_fused_kernel(attention.ATTENTION_GRAD, _attention_grad)


@lru_cache(maxsize=1024)
def _compiled(count: int, steps: Steps) -> _chains.Chain:
    FUSED_ELEMENTWISE.definition._output_specs([TensorSpec(None)] * count, {"steps": steps})
    loops: list[Any] = [(loop_of(find_op(name)), operands) for name, operands in steps]
    return _chains.Chain(count, loops)


def _run_chain(*arrays: Array, steps: Steps, out: Array | None = None) -> Array | None:
    return _compiled(len(arrays), steps)(*arrays, out=out)


set_fused_kernel(FUSED_ELEMENTWISE, _run_chain)
