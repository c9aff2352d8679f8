# cython: boundscheck=False, wraparound=False, cdivision=True
"""Matrix products."""

cimport numpy as cnp

from ....execution._loops cimport Loop, find_loop

import numpy as np

from ._sums import total

cnp.import_array()

# BLAS adds along the inner axis in the operands' own precision, so a longer one is cut into sections.
cdef Py_ssize_t MAX_INNER = 4096
# For a result that small, BLAS keeps one running sum for a whole section, so sections are shorter still.
cdef Py_ssize_t SMALL_RESULT = 1024, SHORT_SECTION = 512

cdef double MAX_WORK = 2 ** 20  # Multiplications. Beyond this the saving is lost, and other threads should run.
cdef Loop[2] PRODUCTS = [find_loop(np.matmul, "ff"), find_loop(np.matmul, "dd")]


cdef inline bint is_plain(cnp.ndarray x, int number) noexcept:
    return cnp.PyArray_TYPE(x) == number and cnp.PyArray_ISCARRAY_RO(x)


cpdef product(cnp.ndarray a, cnp.ndarray b):
    """`a @ b` for matrices or batches of them, with an error that does not grow with the inner axis."""
    if a is None or b is None or a.ndim < 2 or b.ndim < 2:
        raise ValueError("both must be matrices")
    cdef Py_ssize_t inner = a.shape[a.ndim - 1], cut = inner // 2
    if inner <= MAX_INNER or a.dtype.kind not in "fc" or not (cnp.PyArray_SIZE(a) and cnp.PyArray_SIZE(b)):
        return a @ b
    if inner != b.shape[b.ndim - 2]:
        raise ValueError("the inner sizes differ")
    if <double>a.shape[a.ndim - 2] * b.shape[b.ndim - 1] > SMALL_RESULT:
        result = product(a[..., :cut], b[..., :cut, :])
    else:
        cut = inner - inner % SHORT_SECTION
        result = total(sections(a.mT, cut).mT @ sections(b, cut), -3)
    if cut < inner:
        result += product(a[..., cut:], b[..., cut:, :])
    return result


cdef sections(x, Py_ssize_t rows):
    """A view of the first rows of each matrix as a stack of short ones."""
    *batch, _, columns = x.shape
    return x[..., :rows, :].reshape(*batch, rows // SHORT_SECTION, SHORT_SECTION, columns)


def matmul(cnp.ndarray a not None, cnp.ndarray b not None, bint transpose_a=False, bint transpose_b=False):
    """The same bits as `product`. On small matrices NumPy takes as long to find its loop as to run it."""
    if cnp.PyArray_NDIM(a) != 2 or cnp.PyArray_NDIM(b) != 2:
        raise ValueError("both must be matrices")
    cdef cnp.npy_intp rows = cnp.PyArray_DIM(a, transpose_a), columns = cnp.PyArray_DIM(b, not transpose_b)
    cdef cnp.npy_intp inner = cnp.PyArray_DIM(a, not transpose_a)
    if inner != cnp.PyArray_DIM(b, transpose_b):
        raise ValueError("the inner sizes differ")
    cdef int number = cnp.NPY_FLOAT64 if cnp.PyArray_TYPE(a) == cnp.NPY_FLOAT64 else cnp.NPY_FLOAT32
    cdef Loop loop = PRODUCTS[number == cnp.NPY_FLOAT64]
    if (
        loop.function == NULL or not is_plain(a, number) or not is_plain(b, number)
        or min(rows, inner, columns) < 2 or inner > MAX_INNER or <double>rows * inner * columns > MAX_WORK
    ):
        return product(a.T if transpose_a else a, b.T if transpose_b else b)
    cdef cnp.npy_intp[2] shape = [rows, columns]
    cdef cnp.ndarray out = cnp.PyArray_SimpleNew(2, shape, number)
    cdef char* pointers[3]
    pointers[:] = [cnp.PyArray_BYTES(a), cnp.PyArray_BYTES(b), cnp.PyArray_BYTES(out)]
    # The layout of a generalized ufunc: first the batch, here of one, then the axes of the signature.
    cdef cnp.npy_intp[4] sizes = [1, rows, inner, columns]
    cdef cnp.npy_intp[9] strides = [
        0, 0, 0,
        cnp.PyArray_STRIDE(a, transpose_a), cnp.PyArray_STRIDE(a, not transpose_a),
        cnp.PyArray_STRIDE(b, transpose_b), cnp.PyArray_STRIDE(b, not transpose_b),
        cnp.PyArray_STRIDE(out, 0), cnp.PyArray_STRIDE(out, 1),
    ]
    loop.function(pointers, sizes, strides, loop.data)
    return out
