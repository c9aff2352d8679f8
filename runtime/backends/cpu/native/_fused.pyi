import numpy as np

from ....core.opdef import Array

tanh_grad: np.ufunc
sigmoid_grad: np.ufunc
sqrt_grad: np.ufunc
rsqrt_grad: np.ufunc
reciprocal_grad: np.ufunc

def sparse_cross_entropy(logits: Array, labels: Array, g: Array | None = None) -> Array: ...
