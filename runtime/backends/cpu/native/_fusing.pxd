"""What the kernels of fused ops share. Such a kernel gives None for arrays that it does not take."""

cimport numpy as cnp

from ._threads cimport Worker, share


cdef inline bint is_floats(cnp.ndarray x) noexcept:
    """Whether it holds float32 values, and at least one."""
    return cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT32 and cnp.PyArray_SIZE(x) > 0


cdef inline cnp.ndarray result_of(int rank, cnp.npy_intp* shape, int number, cnp.ndarray out):
    """`out`, an input that the caller has no more use for, if it can take the result. Else a new array."""
    if (
        out is not None and cnp.PyArray_ISCARRAY(out) and cnp.PyArray_TYPE(out) == number
        and cnp.PyArray_NDIM(out) == rank and cnp.PyArray_CompareLists(cnp.PyArray_DIMS(out), shape, rank)
    ):
        return out
    return cnp.PyArray_SimpleNew(rank, shape, number)


cdef inline cnp.ndarray result_like(cnp.ndarray x, cnp.ndarray out):
    return result_of(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x), cnp.PyArray_TYPE(x), out)


cdef inline void run_tasks(Worker work, void* job, Py_ssize_t tasks) noexcept:
    if tasks == 1:
        work(job, 0)
    elif tasks:
        with nogil:
            share(work, job, tasks)
