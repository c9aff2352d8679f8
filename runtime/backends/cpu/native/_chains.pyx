# cython: boundscheck=False, wraparound=False
"""Chains of elementwise ops in one pass over memory. Each op runs its own inner loop, so no bit of a result changes."""

cimport cython
cimport numpy as cnp

from ....execution._loops cimport Loop, find_loop
from ._arrays cimport result_of
from ._broadcasting cimport broadcast_shape, stride
from ._heap cimport out_of_memory, release_scratch, take_scratch
from ._strided cimport in_order
from ._threads cimport count_tasks, run_tasks

cnp.import_array()

cdef extern from "chain.h" nogil:
    enum: MOST_STEPS, MOST_INPUTS, BLOCK_BYTES, CHAIN_TASK_SIZE
    ctypedef void (*InnerLoop)(char**, Py_ssize_t*, Py_ssize_t*, void*) noexcept
    ctypedef struct ChainStep:
        InnerLoop loop
        void* data
        int arity
        int[2] operands
    ctypedef struct Source:
        char* start
        int rank
    ctypedef struct Chaining:
        ChainStep* steps
        Source[17] inputs
        char* out
        Py_ssize_t size
        int step_count, input_count, item_size, failed
    void add_source_axis(Source*, Py_ssize_t, Py_ssize_t)
    void run_chain(Chaining*, Py_ssize_t, char*)
    void relu_float()
    void relu_double()
    void relu_grad_float()
    void relu_grad_double()


cdef void run_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Chaining* job = <Chaining*>pointer
    cdef char* scratch = <char*>take_scratch((job.input_count + job.step_count) * BLOCK_BYTES)
    if scratch == NULL:
        job.failed = True
        return
    run_chain(job, task, scratch)
    release_scratch(scratch)


cdef find_step(ChainStep* step, function, bint wide):
    cdef Loop loop
    step.data = NULL
    if function == "Relu" and step.arity == 1:
        step.loop = <InnerLoop>(<void*>relu_double if wide else <void*>relu_float)
    elif function == "ReluGrad" and step.arity == 2:
        step.loop = <InnerLoop>(<void*>relu_grad_double if wide else <void*>relu_grad_float)
    else:
        loop = find_loop(<cnp.ufunc?>function, "fd"[wide] * step.arity)
        if loop.function == NULL or loop.result != (cnp.NPY_FLOAT64 if wide else cnp.NPY_FLOAT32):
            raise ValueError(f"{function} has no loop from floats to floats")
        step.loop, step.data = <InnerLoop><void*>loop.function, loop.data


@cython.final
cdef class Chain:
    """Each step is a ufunc, "Relu" or "ReluGrad", with the numbers of its operands: the inputs, then earlier steps."""

    cdef ChainStep steps[2][MOST_STEPS]  # For float32 and float64.
    cdef int step_count, input_count

    def __cinit__(self, int input_count, list steps not None):
        if not (0 < input_count <= MOST_INPUTS and 0 < len(steps) <= MOST_STEPS):
            raise ValueError("the chain is empty or too long")
        self.input_count, self.step_count = input_count, len(steps)
        cdef int at, wide, place
        for at, (function, operands) in enumerate(steps):
            if not (0 < len(operands) <= 2 and 0 <= min(operands) and max(operands) < input_count + at):
                raise ValueError(f"step {at} has wrong operands")
            for wide in range(2):
                self.steps[wide][at].arity = len(operands)
                for place in range(len(operands)):
                    self.steps[wide][at].operands[place] = operands[place]
                find_step(&self.steps[wide][at], function, wide)

    def __call__(self, *arrays, out=None):
        """None unless the arrays broadcast, and are all float32 or all float64."""
        if len(arrays) != self.input_count or not all([cnp.PyArray_Check(each) for each in arrays]):
            return None
        cdef cnp.ndarray x = arrays[0]
        cdef int at, axis, number = cnp.PyArray_TYPE(x)
        if number not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
            return None
        for x in arrays:
            if cnp.PyArray_TYPE(x) != number or not cnp.PyArray_ISBEHAVED_RO(x):
                return None
        cdef cnp.npy_intp[64] shape
        cdef int rank = broadcast_shape(arrays, shape)
        if rank < 0:
            return None
        cdef cnp.ndarray result = result_of(rank, shape, number, out)
        cdef list inputs = [in_order(x) for x in arrays]
        cdef Chaining job
        for at, x in enumerate(inputs):
            job.inputs[at].start, job.inputs[at].rank = cnp.PyArray_BYTES(x), 0
            for axis in range(rank):
                add_source_axis(&job.inputs[at], shape[rank - 1 - axis], stride(x, axis))
        job.steps, job.step_count, job.input_count = self.steps[number == cnp.NPY_FLOAT64], self.step_count, len(inputs)
        job.out, job.size = cnp.PyArray_BYTES(result), cnp.PyArray_SIZE(result)
        job.item_size, job.failed = cnp.PyArray_ITEMSIZE(result), False
        run_tasks(run_task, &job, count_tasks(job.size, CHAIN_TASK_SIZE))
        if job.failed:
            out_of_memory()
        return result
