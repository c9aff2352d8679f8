# cython: boundscheck=False, wraparound=False, cdivision=True
"""Sums whose error does not grow with the number of terms. Each checks its own arguments, whatever the caller did.

They take float32, float64 and their complex types. A complex number is added as a pair of floats.
"""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport isfinite
from libc.stdint cimport uint64_t

from ._arrays cimport data, packed
from ._threads cimport count_tasks, share

import numpy as np

cnp.import_array()

cdef extern from "sums.h" nogil:
    void add_rows_float(const float*, const double*, double*, Py_ssize_t, Py_ssize_t, Py_ssize_t)
    void add_rows_double(const double*, const double*, double*, Py_ssize_t, Py_ssize_t, Py_ssize_t)

cdef enum:
    BLOCK_ROWS = 256  # More rows than this are summed in blocks, and the blocks' sums are summed likewise.
    BLOCK_RUN = 2048  # The same for terms that lie side by side, which are spread over several lanes.
    TILE = 512  # Columns whose running sums fit on the stack.
    TASK_SIZE = 65536  # Elements: enough to be worth another thread's while.

cdef cnp.ndarray ORIGIN = np.zeros(())


cdef cnp.ndarray inexact(cnp.ndarray x):
    cdef int number = cnp.PyArray_TYPE(x)
    if number not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_COMPLEX64, cnp.NPY_COMPLEX128):
        raise TypeError(f"expected floats or complex numbers, got {x.dtype}")
    return packed(x, number)


cdef inline bint has_singles(cnp.ndarray x) noexcept:
    return cnp.PyArray_TYPE(x) in (cnp.NPY_FLOAT32, cnp.NPY_COMPLEX64)


cdef inline Py_ssize_t floats_in(cnp.ndarray x, int first_axis) noexcept:
    """The number of floats that the axes from this one on span."""
    cdef Py_ssize_t count = cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(x) + first_axis, x.ndim - first_axis)
    return 2 * count if cnp.PyArray_ISCOMPLEX(x) else count


cdef inline int wide_type(cnp.ndarray x) noexcept:
    return cnp.NPY_COMPLEX128 if cnp.PyArray_ISCOMPLEX(x) else cnp.NPY_FLOAT64


cdef int position_of(axis, int rank) except -1:
    if type(axis) is bool or not -rank <= axis.__index__() < rank:
        raise ValueError(f"there is no axis {axis}")
    return axis + rank if axis < 0 else axis


cdef uint64_t mask_of(axes, int rank) except? 0:
    """A bit for each of the axes, which are None for all, one number or a tuple."""
    cdef uint64_t mask = 0, bit
    if axes is None:
        return ~mask
    for axis in <tuple>axes if type(axes) is tuple else (axes,):
        bit = <uint64_t>1 << position_of(axis, rank)
        if mask & bit:
            raise ValueError(f"axis {axis} is named twice")
        mask |= bit
    return mask


cdef struct Pass:
    # Sums blocks of rows: from the shape (outer, rows, inner) to (outer, blocks, inner).
    const void* x
    const double* centers
    void* out
    bint reads_singles, writes_singles
    Py_ssize_t outer, rows, inner, block_rows, blocks, blocks_per_task
    double divisor


cdef void sum_blocks(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Pass job = (<Pass*>pointer)[0]
    cdef double[TILE] sums
    cdef const double* centers = NULL
    cdef Py_ssize_t block, rows, tile, left, width, c, source, target, first = task * job.blocks_per_task
    cdef Py_ssize_t outer = first // job.blocks, top = first % job.blocks * job.block_rows
    for block in range(first, min(first + job.blocks_per_task, job.outer * job.blocks)):
        rows = min(job.block_rows, job.rows - top)
        for tile in range(count_tasks(job.inner, TILE)):
            left = tile * TILE
            width = min(<Py_ssize_t>TILE, job.inner - left)
            source, target = (outer * job.rows + top) * job.inner + left, block * job.inner + left
            if job.centers != NULL:
                centers = job.centers + outer * job.inner + left
            for c in range(width):
                sums[c] = 0
            if job.reads_singles:
                add_rows_float(<float*>job.x + source, centers, sums, rows, width, job.inner)
            else:
                add_rows_double(<double*>job.x + source, centers, sums, rows, width, job.inner)
            for c in range(width if job.divisor != 1 else 0):
                sums[c] /= job.divisor
            for c in range(width):
                if job.writes_singles:
                    (<float*>job.out)[target + c] = <float>sums[c]
                else:
                    (<double*>job.out)[target + c] = sums[c]
        top += job.block_rows
        if top >= job.rows:
            outer, top = outer + 1, 0


cdef cnp.ndarray sum_axes(cnp.ndarray x, uint64_t mask, centers, double divisor, int result_type, bint keepdims):
    """Each pass takes the last run of adjacent axes, and all but the final one give doubles."""
    cdef cnp.npy_intp[64] dims
    cdef cnp.ndarray out, spread
    cdef Pass job
    cdef int axis, start, rank = 0, stop = x.ndim
    for axis in range(x.ndim):
        dims[axis] = cnp.PyArray_DIM(x, axis)
    while stop and (dims[stop - 1] == 1 or not mask >> (stop - 1) & 1):
        stop -= 1
    start, job.rows = stop, 1
    while start and (dims[start - 1] == 1 or mask >> (start - 1) & 1):
        start -= 1
        job.rows *= dims[start]
        dims[start] = 1
    job.outer, job.inner = cnp.PyArray_MultiplyList(dims, start), floats_in(x, stop)
    job.centers = NULL
    if centers is not None:
        spread = cnp.PyArray_ZEROS(x.ndim, dims, wide_type(x), 0)
        if centers is not ORIGIN:
            cnp.PyArray_CopyInto(spread, packed(centers, wide_type(x)))
        job.centers = <double*>data(spread)
    job.block_rows = BLOCK_RUN if job.inner == 1 else BLOCK_ROWS
    job.blocks = max(count_tasks(job.rows, job.block_rows), 1)
    if job.blocks > 1:
        dims[stop - 1] = job.blocks
    cdef bint is_final = job.blocks == 1 and not mask & ((<uint64_t>1 << start) - 1)
    for axis in range(x.ndim):
        if keepdims or not is_final or not mask >> axis & 1:
            dims[rank], rank = dims[axis], rank + 1
    out = cnp.PyArray_SimpleNew(rank, dims, result_type if is_final else wide_type(x))
    job.x, job.out, job.reads_singles, job.writes_singles = data(x), data(out), has_singles(x), has_singles(out)
    job.divisor = divisor if is_final else 1
    job.blocks_per_task = TASK_SIZE // max(min(job.rows, job.block_rows) * job.inner, 1) + 1
    if cnp.PyArray_SIZE(x) > TASK_SIZE:
        with nogil:
            share(sum_blocks, &job, count_tasks(job.outer * job.blocks, job.blocks_per_task))
    elif cnp.PyArray_SIZE(out):
        job.blocks_per_task = job.outer * job.blocks
        sum_blocks(&job, 0)
    return out if is_final else sum_axes(out, mask, None, divisor, result_type, keepdims)


cdef double count_terms(cnp.ndarray x, uint64_t mask) noexcept:
    cdef double count = 1
    cdef int axis
    for axis in range(x.ndim):
        count *= cnp.PyArray_DIM(x, axis) if mask >> axis & 1 else 1
    return count


def total(cnp.ndarray x not None, axis=None, bint keepdims=False, bint average=False, bint wide=False):
    """The sum or mean over axes. It is taken in double precision and, if `wide`, given so."""
    x = inexact(x)
    cdef uint64_t mask = mask_of(axis, x.ndim)
    cdef double divisor = count_terms(x, mask) if average else 1
    return sum_axes(x, mask, None, divisor, wide_type(x) if wide else cnp.PyArray_TYPE(x), keepdims)


def squares(cnp.ndarray x not None, axis=None, cnp.ndarray centers not None=ORIGIN, bint average=False):
    """The sum or mean of `abs(x - centers) ** 2`, as float64 of the same rank. Each sum has one center."""
    x = inexact(x)
    cdef uint64_t mask = mask_of(axis, x.ndim)
    out = sum_axes(x, mask, centers, count_terms(x, mask) if average else 1, wide_type(x), True)
    return np.asarray(out.real + out.imag) if cnp.PyArray_ISCOMPLEX(x) else out


def all_between(values, double low, double high):
    """Whether each value is above `low` and below `high`, in a tenth of the time that NumPy takes on a few."""
    cdef cnp.ndarray array = packed(values, cnp.NPY_FLOAT64)
    cdef Py_ssize_t at
    for at in range(cnp.PyArray_SIZE(array)):
        if not low < (<double*>data(array))[at] < high:
            return False
    return True


cdef void run_sums(const floating* x, floating* out, Py_ssize_t rows, Py_ssize_t width, Py_ssize_t step) noexcept nogil:
    cdef double[TILE] sums
    cdef double[TILE] errors
    cdef double before, added
    cdef Py_ssize_t row, c, at
    for c in range(width):
        sums[c] = errors[c] = 0
    for row in range(rows):
        for c in range(width):
            at, before = row * step + c, sums[c]
            sums[c] += x[at]
            if floating is float:
                out[at] = <float>sums[c]
            else:  # There is no wider type, so what each addition rounds away is kept: Knuth's two-sum.
                added = sums[c] - before
                errors[c] += (before - (sums[c] - added)) + (x[at] - added)
                out[at] = sums[c] + errors[c] if isfinite(errors[c]) else sums[c]


def cumsum(cnp.ndarray x not None, axis=0, bint exclusive=False, bint reverse=False):
    x = inexact(x)
    cdef int at = position_of(axis, x.ndim)
    cdef cnp.ndarray out = cnp.PyArray_ZEROS(x.ndim, cnp.PyArray_DIMS(x), cnp.PyArray_TYPE(x), 0)
    if not cnp.PyArray_SIZE(x):
        return out
    cdef Py_ssize_t rows = cnp.PyArray_DIM(x, at), inner = floats_in(x, at + 1)
    cdef Py_ssize_t outer, tile, left, width, source, target, step = -inner if reverse else inner
    cdef Py_ssize_t outers = cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(x), at)
    cdef bint single = has_singles(x)
    cdef void* terms = data(x)
    cdef void* sums = data(out)
    with nogil:
        for outer in range(outers):
            for tile in range(count_tasks(inner, TILE)):
                left = tile * TILE
                width = min(<Py_ssize_t>TILE, inner - left)
                source = (outer * rows + (rows - 1 if reverse else 0)) * inner + left
                target = source + step if exclusive else source
                if single:
                    run_sums(<float*>terms + source, <float*>sums + target, rows - exclusive, width, step)
                else:
                    run_sums(<double*>terms + source, <double*>sums + target, rows - exclusive, width, step)
    return out


cdef enum:
    UNSEEN, SEEN_ONCE, FIRST_SLOT


cdef void scatter_rows(
    floating* target, cnp.int64_t* rows, floating* values, Py_ssize_t count, Py_ssize_t width,
    cnp.int64_t* slots, floating* errors,
) noexcept:
    """Kahan's summation. A row gets a slot for its rounding errors only when it comes a second time."""
    cdef Py_ssize_t at, c, row, next_slot = FIRST_SLOT
    cdef floating* sums
    cdef floating* excess
    cdef floating term, after, rounded
    for at in range(count):
        row, sums = rows[at], target + rows[at] * width
        if slots[row] == UNSEEN:
            slots[row] = SEEN_ONCE
            for c in range(width):
                sums[c] += values[at * width + c]
            continue
        if slots[row] == SEEN_ONCE:
            slots[row], next_slot = next_slot, next_slot + 1
        excess = errors + (slots[row] - FIRST_SLOT) * width
        for c in range(width):
            term = values[at * width + c] - excess[c]
            after = sums[c] + term
            rounded = (after - sums[c]) - term
            sums[c], excess[c] = after, rounded if rounded - rounded == 0 else 0  # An infinite sum stays so.


def scatter_add(cnp.ndarray target not None, cnp.ndarray rows not None, cnp.ndarray values not None):
    """Adds each row of the matrix `values` to the row of `target` that `rows` names, however often it is named."""
    if inexact(target) is not target or not cnp.PyArray_ISCARRAY(target):
        raise ValueError("the target must be contiguous and writable")
    rows, values = packed(rows, cnp.NPY_INT64), packed(values, cnp.PyArray_TYPE(target))
    (height, columns), (count,) = (<object>target).shape, (<object>rows).shape
    if (<object>values).shape != (count, columns):
        raise ValueError("the shapes do not fit")
    cdef cnp.int64_t* places = <cnp.int64_t*>data(rows)
    cdef Py_ssize_t at, n = count, width = floats_in(target, 1)
    for at in range(n):
        if not 0 <= places[at] < cnp.PyArray_DIM(target, 0):
            raise IndexError(f"row {places[at]} is outside [0, {height})")
    if not cnp.PyArray_SIZE(values):
        return
    cdef cnp.ndarray slots = np.zeros(height, np.int64)
    cdef cnp.ndarray errors = np.zeros((min(height, count // 2), columns), target.dtype)
    cdef cnp.int64_t* by_row = <cnp.int64_t*>data(slots)
    if has_singles(target):
        scatter_rows(<float*>data(target), places, <float*>data(values), n, width, by_row, <float*>data(errors))
    else:
        scatter_rows(<double*>data(target), places, <double*>data(values), n, width, by_row, <double*>data(errors))
