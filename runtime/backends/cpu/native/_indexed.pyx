# cython: boundscheck=False, wraparound=False
"""Convolution as a product that reads each padded image through offsets. It checks its own arguments."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from ._arrays cimport data, packed
from ._threads cimport count_tasks, share

import numpy as np

cnp.import_array()

cdef extern from "indexed_product.h" nogil:
    int TILE_WIDTH
    bint has_indexed_product()
    bint has_wide_vectors()
    void indexed_product(
        bint, const float*, const int64_t*, const int64_t*, const float*, float*, int64_t, int64_t, int64_t, int
    )

cdef enum:
    SPAN = 2048  # Pixels of one product for the filters' gradient.
    SPANS_IN_SINGLE = 16  # After this many products, their sum moves to double precision.

cdef object MIN_TASK_PRODUCTS = 1_000_000, MAX_TASKS = 32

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


cdef void pad_image(Job* job, int64_t image, float* padded) noexcept nogil:
    cdef int64_t down
    for down in range(job.height):
        memcpy(
            padded + job.origin + down * job.padded_row, job.images + (image * job.height + down) * job.row,
            job.row * sizeof(float),
        )


cdef void convolve_images(Job* job, Py_ssize_t task, float* padded) noexcept nogil:
    cdef int64_t image, m = job.pixel_count, k = job.tap_count, n = job.n
    for image in range(task * job.each, min((task + 1) * job.each, job.batch)):
        pad_image(job, image, padded)
        indexed_product(job.wide, padded, job.pixels, job.taps, job.other, job.out + image * m * n, m, k, n, 0)


cdef void add_filter_gradients(Job* job, Py_ssize_t task, float* padded) noexcept nogil:
    cdef int64_t image, span, first, at, spans = 0, m = job.pixel_count, k = job.tap_count, n = job.n
    cdef float* recent = job.out + task * k * n
    cdef double* earlier = NULL
    for image in range(task * job.each, min((task + 1) * job.each, job.batch)):
        pad_image(job, image, padded)
        for span in range(count_tasks(m, SPAN)):
            first = span * SPAN
            if spans == SPANS_IN_SINGLE:
                if earlier == NULL:
                    earlier = <double*>calloc(k * n, sizeof(double))
                if earlier == NULL:
                    job.failed = True
                    return
                for at in range(k * n):
                    earlier[at], recent[at] = earlier[at] + recent[at], 0
                spans = 0
            indexed_product(
                job.wide, padded, job.taps, job.pixels + first, job.other + (image * m + first) * n, recent,
                k, min(<int64_t>SPAN, m - first), n, 1,
            )
            spans += 1
    for at in range(k * n if earlier != NULL else 0):
        recent[at] = <float>(earlier[at] + recent[at])
    free(earlier)


cdef void run_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef float* padded = <float*>calloc(job.padded_size, sizeof(float))
    if padded == NULL:
        job.failed = True
    elif job.for_filters:
        add_filter_gradients(job, task, padded)
    else:
        convolve_images(job, task, padded)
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
    job.each = max(MIN_TASK_PRODUCTS // (m * k * n), batch // MAX_TASKS) + 1
    job.for_filters, job.wide, job.failed = for_filters, wide_vectors and has_wide_vectors(), False
    out = np.zeros((count_tasks(batch, job.each), k, n), np.float32) if for_filters else np.empty((batch, m, n), np.float32)
    job.images, job.other, job.out = <float*>data(x), <float*>data(b), <float*>data(out)
    job.pixels, job.taps = <int64_t*>data(down), <int64_t*>data(across)
    with nogil:
        share(run_task, &job, count_tasks(job.batch, job.each))
    if job.failed:
        raise MemoryError("no room for a padded image and its sums")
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
