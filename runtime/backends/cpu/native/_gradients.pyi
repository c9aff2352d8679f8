import numpy as np

tanh_grad: np.ufunc
sigmoid_grad: np.ufunc
sqrt_grad: np.ufunc
rsqrt_grad: np.ufunc
reciprocal_grad: np.ufunc
