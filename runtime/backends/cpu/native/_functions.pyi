import numpy as np

exp: np.ufunc
tanh: np.ufunc
sigmoid: np.ufunc
erf: np.ufunc
erfc: np.ufunc
power: np.ufunc
tanh_grad: np.ufunc
sigmoid_grad: np.ufunc
