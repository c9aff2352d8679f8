import numpy as np

exp: np.ufunc
tanh: np.ufunc
sigmoid: np.ufunc
erf: np.ufunc
erfc: np.ufunc
