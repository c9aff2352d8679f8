# cython: cdivision=True
"""LayerNorm, RMSNorm and BatchNorm of float32, and their gradients. Each gives None for arrays that it does not take."""

cimport numpy as cnp

from ._arrays cimport data, empty, is_nonempty_single, packed, result_like
from ._paths cimport current_path
from ._threads cimport count_tasks, run_tasks

cnp.import_array()

cdef extern from "normalization.h" nogil:
    ctypedef struct Normalization:
        void* x
        void* g
        void* out
        void* scale
        void* offset
        void* sums
        void* coefficients
        Py_ssize_t rows, width, task_rows
        double epsilon
        bint centers
        int path
    void normalize_rows_task(void*, Py_ssize_t) noexcept
    void row_gradients_task(void*, Py_ssize_t) noexcept
    void sum_columns_task(void*, Py_ssize_t) noexcept
    void map_columns_task(void*, Py_ssize_t) noexcept
    void solve_columns(Normalization*, Py_ssize_t, void*, void*)

cdef enum:
    TASK_SIZE = 16384
    # Each task has sums of its own, which one thread then adds up.
    MOST_TASKS = 64
    LEAST_ROWS = 32


cdef class _Job:
    """It holds the arrays that `fields` points into."""

    cdef Normalization fields
    cdef list arrays
    cdef cnp.ndarray out
    cdef Py_ssize_t tasks

    cdef void* hold(self, cnp.ndarray array, int number) except? NULL:
        if array is None:
            return NULL
        self.arrays.append(packed(array, number))
        return data(self.arrays[-1])

    cdef cnp.ndarray doubles(self, Py_ssize_t rows):
        cdef cnp.npy_intp[2] shape = [rows, self.fields.width]
        self.arrays.append(cnp.PyArray_SimpleNew(2, shape, cnp.NPY_FLOAT64))
        return self.arrays[-1]


cdef _Job job_for(cnp.ndarray g, cnp.ndarray x, cnp.ndarray scale, cnp.ndarray offset, double epsilon, out):
    if not (is_nonempty_single(x) and x.ndim and epsilon >= 0):
        return None
    if g is not None and not cnp.PyArray_SAMESHAPE(g, x):
        return None
    cdef Py_ssize_t width = cnp.PyArray_DIM(x, x.ndim - 1), rows = cnp.PyArray_SIZE(x) // width
    cdef cnp.ndarray vector
    for vector in (scale, offset):
        if vector is not None and (vector.ndim != 1 or cnp.PyArray_SIZE(vector) != width):
            return None
    cdef _Job job = _Job.__new__(_Job)
    job.arrays, job.out = [], result_like(x, out)
    cdef Normalization* fields = &job.fields
    fields.x, fields.g, fields.out = job.hold(x, cnp.NPY_FLOAT32), job.hold(g, cnp.NPY_FLOAT32), data(job.out)
    fields.scale, fields.offset = job.hold(scale, cnp.NPY_FLOAT64), job.hold(offset, cnp.NPY_FLOAT64)
    fields.rows, fields.width, fields.epsilon, fields.centers = rows, width, epsilon, offset is not None
    fields.task_rows = max(count_tasks(TASK_SIZE, width), count_tasks(rows, MOST_TASKS), <Py_ssize_t>LEAST_ROWS)
    fields.path = current_path()
    job.tasks = count_tasks(rows, job.fields.task_rows)
    return job


def layer_norm(cnp.ndarray x not None, cnp.ndarray scale not None, cnp.ndarray offset=None, *, epsilon, out=None):
    """Without an offset the rows are not centered, which is RMSNorm."""
    cdef _Job job = job_for(None, x, scale, offset, epsilon, out)
    if job is None:
        return None
    run_tasks(normalize_rows_task, &job.fields, job.tasks)
    return job.out


def layer_norm_grad(
    cnp.ndarray g not None, cnp.ndarray x not None, cnp.ndarray scale not None, *, epsilon, centers=True, out=None
):
    cdef _Job job = job_for(g, x, scale, None, epsilon, out)
    if job is None:
        return None
    cdef cnp.ndarray sums = job.doubles(2 * job.tasks)
    job.fields.sums, job.fields.centers = data(sums), centers
    run_tasks(row_gradients_task, &job.fields, job.tasks)
    totals = sums.reshape(job.tasks, 2, job.fields.width).sum(0)
    return (job.out, *[cnp.PyArray_Cast(totals[at], cnp.NPY_FLOAT32) for at in range(1 + job.fields.centers)])


cdef normalize_columns(_Job job, cnp.ndarray x, cnp.ndarray scale):
    if job is None or x.ndim < 2:
        return None
    cdef cnp.ndarray first = empty(scale, cnp.NPY_FLOAT32), second = empty(scale, cnp.NPY_FLOAT32)
    job.fields.sums, job.fields.coefficients = data(job.doubles(4 * job.tasks)), data(job.doubles(4))
    run_tasks(sum_columns_task, &job.fields, job.tasks)
    solve_columns(&job.fields, job.tasks, data(first), data(second))
    run_tasks(map_columns_task, &job.fields, job.tasks)
    return job.out, first, second


def batch_norm(cnp.ndarray x not None, cnp.ndarray scale not None, cnp.ndarray offset not None, *, epsilon, out=None):
    return normalize_columns(job_for(None, x, scale, offset, epsilon, out), x, scale)


def batch_norm_grad(cnp.ndarray g not None, cnp.ndarray x not None, cnp.ndarray scale not None, *, epsilon, out=None):
    return normalize_columns(job_for(g, x, scale, None, epsilon, out), x, scale)
