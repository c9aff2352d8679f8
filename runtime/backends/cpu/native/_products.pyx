# cython: boundscheck=False, wraparound=False, cdivision=True
"""Products of float32 and float64 on the pool. Each checks its own arguments, whatever the caller did."""

cimport cython
cimport numpy as cnp

from ._arrays cimport data, floats, packed
from ._broadcasting cimport size
from ._heap cimport out_of_memory, release_scratch, take_scratch
from ._paths cimport current_path
from ._threads cimport Worker, share, thread_count

import math

import numpy as np

cnp.import_array()

cdef extern from "product_tasks.h" nogil:
    ctypedef struct Grid:
        Py_ssize_t[3] counts, a, b, out
    ctypedef struct Product:
        Py_ssize_t a, b, out
        Grid items, rows, inner
        Py_ssize_t columns, a_step, b_step
    const double LEAST_TASK
    Py_ssize_t points(const Grid*)
    double total_cost(const Product*, Py_ssize_t)
    bint run_products(const Product*, Py_ssize_t, const void*, const void*, void*, int, bint, int, int)
    Product matrix_product(
        Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t)
    void prepare_products(
        void* (*)(size_t) noexcept nogil, void (*)(void*) noexcept nogil,
        void (*)(Worker, void*, Py_ssize_t) noexcept nogil)

prepare_products(take_scratch, release_scratch, share)


cdef bint multiply(
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth,
    const float* a, Py_ssize_t a_row, Py_ssize_t a_column,
    const float* b, Py_ssize_t b_row, Py_ssize_t b_column,
    float* out, Py_ssize_t out_row, bint adds,
) noexcept nogil:
    cdef Product one = matrix_product(rows, columns, depth, a_row, a_column, b_row, b_column, out_row)
    return run_products(&one, 1, a, b, out, sizeof(float), adds, current_path(), 1)


cdef cnp.ndarray fill(cnp.ndarray out, const Product* products, Py_ssize_t count, cnp.ndarray a, cnp.ndarray b):
    cdef const void* left = data(a)
    cdef const void* right = data(b)
    cdef void* result = data(out)
    cdef int size = cnp.PyArray_ITEMSIZE(out)
    cdef bint done = True
    if not cnp.PyArray_SIZE(out):
        return out
    if total_cost(products, count) <= 2 * LEAST_TASK:
        done = run_products(products, count, left, right, result, size, False, current_path(), 1)
    else:
        with nogil:
            done = run_products(products, count, left, right, result, size, False, current_path(), thread_count())
    if not done:
        out_of_memory()
    return out


cdef inline Py_ssize_t step(cnp.ndarray x, int from_end) noexcept:
    """In elements, along the axis that is that far from the last. 0 where `x` is broadcast."""
    cdef int axis = x.ndim - 1 - from_end
    if axis < 0 or cnp.PyArray_DIM(x, axis) == 1:
        return 0
    return cnp.PyArray_STRIDE(x, axis) >> (2 if cnp.PyArray_ITEMSIZE(x) == 4 else 3)


cdef cnp.ndarray readable(cnp.ndarray x, int number):
    """A matrix is read where it lies if its rows or its columns are contiguous."""
    if cnp.PyArray_TYPE(x) == number and cnp.PyArray_ISBEHAVED_RO(x):
        if step(x, 0) == 1 or step(x, 1) == 1 or min(size(x, 0), size(x, 1)) == 1:
            return x
    return packed(x, number)


cdef bint add_batch_axes(Grid* grid, int free, cnp.ndarray a, cnp.ndarray b, cnp.ndarray out) noexcept:
    """Puts them in a grid's first `free` axes, joining those that run on from each other. False if they do not fit."""
    cdef int axis, at = free
    for axis in range(2, out.ndim):
        if size(out, axis) == 1:
            continue
        if (
            at < 3 and step(a, axis) == grid.a[at] * grid.counts[at] and step(b, axis) == grid.b[at] * grid.counts[at]
            and step(out, axis) == grid.out[at] * grid.counts[at]
        ):
            grid.counts[at] *= size(out, axis)
            continue
        if at == 0:
            return False
        at -= 1
        grid.counts[at], grid.a[at], grid.b[at] = size(out, axis), step(a, axis), step(b, axis)
        grid.out[at] = step(out, axis)
    return True


cdef multiply_arrays(cnp.ndarray a, cnp.ndarray b, bint transpose_a, bint transpose_b):
    cdef Py_ssize_t rows = size(a, not transpose_a), depth = size(a, transpose_a), columns = size(b, transpose_b)
    if depth != size(b, not transpose_b):
        raise ValueError("the inner sizes differ")
    cdef int axis, rank = max(a.ndim, b.ndim), number = cnp.PyArray_TYPE(a)
    if number != cnp.PyArray_TYPE(b) or number not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        return other_product(a.mT if transpose_a else a, b.mT if transpose_b else b)
    cdef cnp.npy_intp[64] shape
    shape[rank - 2], shape[rank - 1] = rows, columns
    for axis in range(2, rank):
        if size(a, axis) != size(b, axis) and size(a, axis) != 1 and size(b, axis) != 1:
            raise ValueError("the batches differ")
        shape[rank - 1 - axis] = size(a, axis) if size(b, axis) == 1 else size(b, axis)
    cdef cnp.ndarray out = cnp.PyArray_SimpleNew(rank, shape, number)
    a, b = readable(a, number), readable(b, number)
    cdef cnp.ndarray first = a, second = b
    cdef Py_ssize_t a_row = step(a, not transpose_a), a_column = step(a, transpose_a)
    cdef Py_ssize_t b_row = step(b, not transpose_b), b_column = step(b, transpose_b)
    cdef Product one = matrix_product(rows, columns, depth, a_row, a_column, b_row, b_column, columns)
    if columns == 1 and a_row == 1:  # The transposed product fills whole vectors, and has the same layout.
        one = matrix_product(1, rows, depth, 0, b_row, a_column, 1, 0)
        a, b = b, a
    elif rows == 1 and b_row == 1 and (b.ndim > 2 or a.ndim == 2):  # Likewise, and it packs nothing.
        one = matrix_product(columns, 1, depth, b_column, 1, a_column, 0, 1)
        a, b = b, a
    elif b.ndim == 2 and add_batch_axes(&one.rows, 2, a, b, out):  # One large product is faster than many small.
        return fill(out, &one, 1, a, b)
    elif b.ndim == 2:
        return multiply_arrays(packed(a, number), b, transpose_a, transpose_b)
    if add_batch_axes(&one.items, 3, a, b, out):
        return fill(out, &one, 1, a, b)
    a, b = first, second
    batch = (<object>out).shape[: rank - 2]
    a = packed(np.broadcast_to(a, batch + (size(a, 1), size(a, 0))), number)
    b = packed(np.broadcast_to(b, batch + (size(b, 1), size(b, 0))), number)
    return multiply_arrays(a, b, transpose_a, transpose_b)


cdef other_product(a, b):
    """By NumPy. BLAS adds in the operands' own precision, so a long sum of complex64 is taken in a wider one."""
    if a.dtype == np.complex64 and b.shape[b.ndim - 2] > 512:
        return (a.astype(np.complex128) @ b).astype(np.result_type(a, b))
    return a @ b


def product(cnp.ndarray a not None, cnp.ndarray b not None):
    """`a @ b` for matrices or batches of them, with an error that does not grow with the inner axis."""
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError("both must be matrices")
    return multiply_arrays(a, b, False, False)


def matmul(cnp.ndarray a not None, cnp.ndarray b not None, bint transpose_a=False, bint transpose_b=False):
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("both must be matrices")
    return multiply_arrays(a, b, transpose_a, transpose_b)


cdef check_reach(start, counts, steps, shape):
    """In Python's ints, which cannot overflow."""
    spans = [(count - 1) * each for count, each in zip(counts, steps)]
    low, high = start + sum([min(span, 0) for span in spans]), start + sum([max(span, 0) for span in spans])
    if min(counts) and not 0 <= low <= high < math.prod(shape):
        raise ValueError("a product reaches outside its array")


cdef check_product(dict p, a_shape, b_shape, out_shape):
    items, rows, inner = p["items"], p["rows"], p["inner"]
    counts = items["counts"] + rows["counts"] + inner["counts"] + [p["columns"]]
    if min(counts) < 0 or math.prod(counts) >> 62 or (p["a_step"] and not p["a_step"] == p["b_step"] == 1):
        raise ValueError("a product's sizes or steps are out of range")
    check_reach(p["a"], counts, items["a"] + rows["a"] + inner["a"] + [p["a_step"]], a_shape)
    check_reach(p["b"], counts, items["b"] + [0, 0, 0] + inner["b"] + [p["b_step"]], b_shape)
    check_reach(p["out"], counts[:6] + counts[9:], items["out"] + rows["out"] + [1], out_shape)


@cython.final
cdef class Plan:
    """Products that fill different places of one result. Each is the numbers of a Product of product.h, in order.

    The operands are taken as contiguous arrays. What no product reaches is 0.
    """

    cdef cnp.ndarray products
    cdef tuple a_shape, b_shape, out_shape
    cdef bint has_gaps

    def __cinit__(self, products, a_shape, b_shape, out_shape):
        self.products = np.array(products, np.intp).reshape(-1, sizeof(Product) // sizeof(Py_ssize_t))
        self.a_shape, self.b_shape, self.out_shape = tuple(a_shape), tuple(b_shape), tuple(out_shape)
        cdef Product p
        filled = 0
        for p in (<Product*>data(self.products))[: len(self.products)]:
            check_product(p, a_shape, b_shape, out_shape)
            filled += points(&p.items) * points(&p.rows) * p.columns
        self.has_gaps = filled < math.prod(out_shape)

    def run(self, cnp.ndarray a not None, cnp.ndarray b not None):
        if (<object>a).shape != self.a_shape or (<object>b).shape != self.b_shape:
            raise ValueError("the shapes do not fit the plan")
        a = floats(a)
        b = packed(b, cnp.PyArray_TYPE(a))
        out = (np.zeros if self.has_gaps else np.empty)(self.out_shape, a.dtype)
        return fill(out, <Product*>data(self.products), len(self.products), a, b)
