# cython: boundscheck=False, wraparound=False
"""Convolution as a product that reads each padded image through offsets. It checks its own arguments."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from ._arrays cimport data, packed
from ._threads cimport parts_of, share

import numpy as np

cnp.import_array()

cdef extern from "indexed_product.h" nogil:
    int TILE_WIDTH
    bint has_indexed_product()
    bint has_wide_vectors()
    void indexed_product(
        bint, const float*, const int64_t*, const int64_t*, const float*, float*, int64_t, int64_t, int64_t, int
    )

cdef object MIN_PART_PRODUCTS = 1_000_000, MAX_PARTS = 32

AVAILABLE = has_indexed_product()
WIDTH = TILE_WIDTH
wide_vectors = has_wide_vectors()
"""Whether to use AVX-512, which gives the same bits. Tests turn it off."""


cdef int64_t largest(cnp.ndarray offsets) except -1:
    cdef const cnp.uint64_t* values = <cnp.uint64_t*>data(offsets)
    cdef cnp.uint64_t top = 0
    cdef Py_ssize_t at
    for at in range(cnp.PyArray_SIZE(offsets)):
        top = max(top, values[at])
    if top >> 62:
        raise ValueError("an offset is negative, or too large")
    return top


cdef struct Job:
    const float* images
    const float* other
    float* out
    const int64_t* pixels
    const int64_t* taps
    int64_t batch, each, height, row, padded_size, padded_row, origin, pixel_count, tap_count, n
    bint for_filters, wide, failed


cdef void run_part(void* pointer, Py_ssize_t part) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef float* padded = <float*>calloc(job.padded_size, sizeof(float))
    cdef int64_t image, down, m = job.pixel_count, k = job.tap_count, n = job.n
    if padded == NULL:
        job.failed = True
        return
    for image in range(part * job.each, min((part + 1) * job.each, job.batch)):
        for down in range(job.height):
            memcpy(
                padded + job.origin + down * job.padded_row, job.images + (image * job.height + down) * job.row,
                job.row * sizeof(float),
            )
        if job.for_filters:
            indexed_product(
                job.wide, padded, job.taps, job.pixels, job.other + image * m * n, job.out + part * k * n, k, m, n, 1
            )
        else:
            indexed_product(job.wide, padded, job.pixels, job.taps, job.other, job.out + image * m * n, m, k, n, 0)
    free(padded)


cdef run(images, frame, pixels, taps, other, bint for_filters):
    if not AVAILABLE:
        raise NotImplementedError("this processor lacks AVX2 or FMA")
    cdef cnp.ndarray x = packed(images, cnp.NPY_FLOAT32), b = packed(other, cnp.NPY_FLOAT32), out
    cdef cnp.ndarray down = packed(pixels, cnp.NPY_INT64), across = packed(taps, cnp.NPY_INT64)
    cdef Job job
    # In Python's ints, which cannot overflow.
    batch, height, width, channels = (<object>x).shape
    padded_height, padded_width, top, left = frame
    (m,), (k,), (*_, n) = (<object>down).shape, (<object>across).shape, (<object>b).shape
    if (<object>b).shape != ((batch, m, n) if for_filters else (k, n)) or n % TILE_WIDTH or 0 in (m, k, n, cnp.PyArray_SIZE(x)):
        raise ValueError("the shapes do not fit")
    if min(top, left) < 0 or top + height > padded_height or left + width > padded_width:
        raise ValueError("the image lies outside its frame")
    job.padded_size = padded_height * padded_width * channels
    if largest(down) + largest(across) >= job.padded_size:
        raise ValueError("an offset lies outside the frame")
    job.batch, job.height, job.row, job.padded_row = batch, height, width * channels, padded_width * channels
    job.origin, job.pixel_count, job.tap_count, job.n = (top * padded_width + left) * channels, m, k, n
    job.each = max(MIN_PART_PRODUCTS // (m * k * n), batch // MAX_PARTS) + 1
    job.for_filters, job.wide, job.failed = for_filters, wide_vectors and has_wide_vectors(), False
    out = np.zeros((parts_of(batch, job.each), k, n), np.float32) if for_filters else np.empty((batch, m, n), np.float32)
    job.images, job.other, job.out = <float*>data(x), <float*>data(b), <float*>data(out)
    job.pixels, job.taps = <int64_t*>data(down), <int64_t*>data(across)
    with nogil:
        share(run_part, &job, parts_of(job.batch, job.each))
    if job.failed:
        raise MemoryError("no room for a padded image")
    return out


def convolve(images, frame, pixels, taps, filters):
    """For each image, `padded.flat[pixels[:, None] + taps] @ filters`.

    `frame` is the padded height and width, then the padding above and to the left. All is float32, nothing is
    empty, and the width of `filters` is a multiple of WIDTH.
    """
    return run(images, frame, pixels, taps, filters, False)


def filter_gradient(images, frame, pixels, taps, g):
    """The sum over the images of `padded.flat[taps[:, None] + pixels] @ g[image]`."""
    return run(images, frame, pixels, taps, g, True).sum(0)
