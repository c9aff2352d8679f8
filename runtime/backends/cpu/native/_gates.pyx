"""GELU, SiLU and dropout of float32, and their gradients. Each gives None for arrays that it does not take."""

cimport numpy as cnp

from ._arrays cimport data, is_nonempty_single, packed, result_like
from ._paths cimport current_path
from ._threads cimport count_tasks, run_tasks

cnp.import_array()

cdef extern from "gates.h" nogil:
    enum: GATES_TASK_SIZE
    ctypedef enum Gate:
        GELU, APPROXIMATE_GELU, SILU, DROPOUT
    ctypedef struct Dropout:
        pass
    ctypedef struct Gating:
        void* x
        void* g
        void* out
        Py_ssize_t size
        Gate gate
        int path
        Dropout dropout
    Dropout dropout_of(void*, double)
    void gate_task(void*, Py_ssize_t) noexcept


cdef apply(Gate gate, cnp.ndarray g, cnp.ndarray x, cnp.ndarray out, Dropout* dropping=NULL):
    if not is_nonempty_single(x) or (g is not None and not cnp.PyArray_SAMESHAPE(g, x)):
        return None
    x, out = packed(x, cnp.NPY_FLOAT32), result_like(x, out)
    cdef Gating job
    job.x, job.g, job.out = data(x), NULL, data(out)
    job.size, job.gate, job.path = cnp.PyArray_SIZE(x), gate, current_path()
    if g is not None:
        g = packed(g, cnp.NPY_FLOAT32)
        job.g = data(g)
    if dropping != NULL:
        job.dropout = dropping[0]
    run_tasks(gate_task, &job, count_tasks(job.size, GATES_TASK_SIZE))
    return out


def gelu(cnp.ndarray x not None, bint approximate=False, out=None):
    return apply(APPROXIMATE_GELU if approximate else GELU, None, x, out)


def gelu_grad(cnp.ndarray g not None, cnp.ndarray x not None, bint approximate=False, out=None):
    return apply(APPROXIMATE_GELU if approximate else GELU, g, x, out)


def silu(cnp.ndarray x not None, out=None):
    return apply(SILU, None, x, out)


def silu_grad(cnp.ndarray g not None, cnp.ndarray x not None, out=None):
    return apply(SILU, g, x, out)


def dropout(cnp.ndarray x not None, cnp.ndarray seed not None, double rate, out=None):
    if seed.ndim != 1 or cnp.PyArray_SIZE(seed) != 2 or not 0 <= rate < 1:
        return None
    seed = packed(seed, cnp.NPY_INT32)
    cdef Dropout dropping = dropout_of(data(seed), rate)
    return apply(DROPOUT, None, x, out, &dropping)
