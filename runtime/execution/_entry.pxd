cimport cython
from libc.stdint cimport uint64_t

from ..core._dispatch cimport Entry, Op
from ..core._layers cimport LayerPath
from ..core._tensor cimport Memory
from ._loops cimport InnerLoops

cdef enum:
    KNOWN_COSTS = 64

cdef struct KnownCost:
    uint64_t shapes
    double flops, bytes


@cython.final
cdef class MeasuredEntry(Entry):
    cdef readonly Op op
    cdef readonly object kernel, choose_kernel
    cdef readonly Memory memory
    cdef object device, count, time, cost_key, cost_cells
    cdef double* flops
    cdef double* bytes
    cdef KnownCost[KNOWN_COSTS] costs
    cdef bint optimizes, may_rectify
    cdef InnerLoops loops
    cdef object shared

    cpdef object next_kernel(self, dict attrs, LayerPath layer)
    cpdef object run(self, kernel, tuple values, dict attrs, LayerPath layer, site)
    cdef KnownCost cost(self, tuple values, result, dict attrs) except *
    cdef share_update(self, dict attrs, double seconds, double flops, double bytes, double executions)
