cimport numpy as cnp

cpdef cnp.ndarray contiguous(cnp.ndarray x)
