# cython: boundscheck=False, wraparound=False, cdivision=True
"""Whole sequences of an LSTM, which has two states, or a GRU, which has one.

Examples do not depend on each other, so a task takes some of them through every step and never waits for another.
"""

cimport numpy as cnp
from libc.string cimport memcpy

import numpy as np

from ._arrays cimport data, packed
from ._heap cimport out_of_memory, release_scratch, take_scratch
from ._paths cimport current_path
from ._products cimport multiply
from ._threads cimport count_tasks, share, thread_count

cnp.import_array()

cdef extern from "simd.h" nogil:
    """
    #define TEMPLATE "cells.h"
    #include "each_path.h"
    #define lstm_step_on(path, ...) PICK(lstm_step, path)(__VA_ARGS__)
    #define lstm_step_grad_on(path, ...) PICK(lstm_step_grad, path)(__VA_ARGS__)
    #define gru_step_on(path, ...) PICK(gru_step, path)(__VA_ARGS__)
    #define gru_step_grad_on(path, ...) PICK(gru_step_grad, path)(__VA_ARGS__)
    """
    void lstm_step_on(int, const float*, const float*, const float*, float*, float*, float*, Py_ssize_t)
    void lstm_step_grad_on(int, const float*, const float*, const float*, float*, float*, float*, Py_ssize_t)
    void gru_step_on(int, const float*, const float*, const float*, float*, float*, Py_ssize_t)
    void gru_step_grad_on(int, const float*, const float*, const float*, float*, float*, float*, Py_ssize_t)

cdef enum:
    MOST_EXAMPLES = 48
    LEAST_TASK = 600_000  # Multiplications.

cdef struct Job:
    Py_ssize_t batch, steps, units, width, recorded, each, panel
    int path
    bint is_lstm, failed
    float* panels
    float* x  # Or, going backward, its gradient. Likewise `h` and `c`, which are updated in place.
    float* h
    float* c
    float* outputs
    float* record
    float* bias
    float* first  # The first state that the backward pass needs: an LSTM's memory, or a GRU's output.
    float* g_outputs
    float* g_product


cdef void multiply_by_panels(
    Job* job, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth, const float* a, Py_ssize_t pitch, float* out, bint adds
) noexcept nogil:
    cdef Py_ssize_t left = 0
    while left < columns:
        if not multiply(
            rows, min(job.panel, columns - left), depth, a, pitch, 1, job.panels + left * depth, job.panel, 1,
            out + left, columns, adds,
        ):
            job.failed = True
        left += job.panel


cdef void forward_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t top = task * job.each, rows = min(job.each, job.batch - top), n = job.units, step, row, at
    cdef float* product = <float*>take_scratch(rows * job.width * sizeof(float))
    cdef float* h
    if product == NULL:
        job.failed = True
        return
    for step in range(job.steps):
        multiply_by_panels(job, rows, job.width, n, job.h + top * n, n, product, False)
        for row in range(rows):
            at, h = (top + row) * job.steps + step, job.h + (top + row) * n
            if job.is_lstm:
                lstm_step_on(job.path, job.x + at * job.width, product + row * job.width, job.bias, h,
                             job.c + (top + row) * n, job.record + at * job.recorded, n)
            else:
                gru_step_on(job.path, job.x + at * job.width, product + row * job.width, job.bias, h,
                            job.record + at * job.recorded, n)
            memcpy(job.outputs + at * n, h, n * sizeof(float))
    release_scratch(product)


cdef void backward_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Py_ssize_t top = task * job.each, rows = min(job.each, job.batch - top), n = job.units, step, row, at
    cdef float* record
    for step in range(job.steps - 1, -1, -1):
        for row in range(top, top + rows):
            at = row * job.steps + step
            record = job.record + at * job.recorded
            if job.is_lstm:  # The memory is the last part of the step before's record.
                lstm_step_grad_on(job.path, record, record - n if step else job.first + row * n, job.g_outputs + at * n,
                               job.h + row * n, job.c + row * n, job.x + at * job.width, n)
            else:
                gru_step_grad_on(job.path, record, job.outputs + (at - 1) * n if step else job.first + row * n,
                              job.g_outputs + at * n, job.h + row * n, job.x + at * job.width,
                              job.g_product + at * job.width, n)
        multiply_by_panels(job, rows, n, job.width, job.g_product + (top * job.steps + step) * job.width,
                           job.steps * job.width, job.h + top * n, True)


cdef class Run:
    """Holds the arrays whose addresses are in the job."""

    cdef Job job
    cdef list held, states

    def __cinit__(self, tuple shape, matrix, tuple states):
        self.held = []
        self.job.batch, self.job.steps, self.job.width = shape
        self.job.units, self.job.is_lstm, self.job.path = len(matrix), len(states) == 2, current_path()
        self.job.recorded = self.job.width + self.job.units
        if len(states) not in (1, 2) or self.job.width != (2 + len(states)) * self.job.units:
            raise ValueError("the shapes do not fit")
        self.states = [np.array(state, order="C") for state in states]
        self.job.h = self.address(self.states[0], (self.job.batch, self.job.units))
        self.job.c = self.address(self.states[len(states) - 1], (self.job.batch, self.job.units))

    cdef float* address(self, array, tuple shape) except NULL:
        if array.shape != shape or array.dtype != np.float32:
            raise ValueError("the shapes do not fit")
        self.held.append(array := packed(array, cnp.NPY_FLOAT32))
        return <float*>data(array)

    cdef float* by_step(self, array, Py_ssize_t size) except NULL:
        return self.address(array, (self.job.batch, self.job.steps, size))

    cdef empty(self, Py_ssize_t size):
        return np.empty((self.job.batch, self.job.steps, size), np.float32)

    cdef run(self, bint backward, matrix):
        """Cuts the matrix once into the panels that every step's product would otherwise pack."""
        cdef Job* job = &self.job
        if matrix.shape != (job.units, job.width):
            raise ValueError("the shapes do not fit")
        matrix, job.panel = matrix.T if backward else matrix, PANELS[job.path]
        panels = np.empty((count_tasks(matrix.shape[1], job.panel), len(matrix), job.panel), np.float32)
        for at, panel in enumerate(panels):
            part = matrix[:, at * job.panel : (at + 1) * job.panel]
            panel[:, : part.shape[1]] = part
        job.panels = self.address(panels, panels.shape)
        cdef Py_ssize_t least = count_tasks(LEAST_TASK, max(job.steps * job.units * job.width, 1))
        cdef Py_ssize_t tasks = max(count_tasks(job.batch, thread_count() * MOST_EXAMPLES), 1) * thread_count()
        job.each = max(count_tasks(job.batch, tasks), least)
        if job.units:
            with nogil:
                share(backward_task if backward else forward_task, job, count_tasks(job.batch, job.each))
        if job.failed:
            out_of_memory()


# By instruction set, the number of columns that a product reads where they lie.
cdef tuple PANELS = (8, 16, 64)


def forward(x, matrix, bias, *states):
    """The outputs, the last states, and the record."""
    cdef Run run = Run(x.shape, matrix, states)
    cdef Job* job = &run.job
    outputs, record = run.empty(job.units), run.empty(job.recorded)
    job.x, job.bias = run.by_step(x, job.width), run.address(bias, (job.width,))
    job.outputs, job.record = run.by_step(outputs, job.units), run.by_step(record, job.recorded)
    run.run(False, matrix)
    return (outputs, *run.states, record.view(np.int32))


def backward(record, x, matrix, bias, *rest):
    """`rest` has the first states, the outputs, and the gradients of the outputs and of the last states."""
    count = len(rest) // 2 - 1
    cdef Run run = Run(x.shape, matrix, rest[count + 2 :])
    cdef Job* job = &run.job
    g_x = run.empty(job.width)
    g_product = g_x if job.is_lstm else run.empty(job.width)
    job.x, job.g_product = run.by_step(g_x, job.width), run.by_step(g_product, job.width)
    job.record = run.by_step(record.view(np.float32), job.recorded)
    job.first = run.address(rest[count - 1], (job.batch, job.units))
    job.outputs, job.g_outputs = run.by_step(rest[count], job.units), run.by_step(rest[count + 1], job.units)
    run.run(True, matrix)
    return (g_x, g_product, *run.states)
