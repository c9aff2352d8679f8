cimport numpy as cnp

cpdef cnp.ndarray contiguous(cnp.ndarray x)
cdef cnp.ndarray in_order(cnp.ndarray x)
