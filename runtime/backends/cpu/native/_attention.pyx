# cython: boundscheck=False, wraparound=False, cdivision=True
"""Attention of float32, and its gradient, for a block of queries at a time.

A thread holds the scores of one block against all keys. The gradient computes them again.
The result is None for arrays that this kernel does not take, and the op's composed form then runs.
"""

cimport numpy as cnp
from libc.float cimport FLT_MAX, FLT_MIN
from libc.stdint cimport uint32_t
from libc.string cimport memset

from ._arrays cimport data, empty, is_nonempty_single, packed
from ._heap cimport out_of_memory, release_scratch, take_scratch
from ._paths cimport current_path
from ._products cimport multiply
from ._threads cimport count_tasks, run_tasks

cnp.import_array()

cdef extern from "attention.h" nogil:
    enum: BLOCK_QUERIES
    ctypedef struct Dropout:
        pass
    ctypedef struct Block:
        float* scores
        float* slopes
        Py_ssize_t item, first, keys, queries, pitch
        float scale
        Dropout* dropout
        uint32_t position, step
        int path
    Dropout dropout_of(void*, double)
    Py_ssize_t round_up(Py_ssize_t, Py_ssize_t)
    void hide_later_keys(Block*)
    void apply_mask(Block*, char*, Py_ssize_t, Py_ssize_t)
    void scores_to_weights(Block*, bint)
    void weights_to_slopes(Block*)
    void move_rows(int, float*, Py_ssize_t, float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, bint)

cdef enum:
    LINE = 16  # Floats in a cache line, and in the widest vector.
    TASK_PRODUCTS = 1 << 19  # Multiplications that are worth another thread's while.
    # The gradients of keys and values are summed over this many, and those sums again, so that they stay accurate.
    RUN_QUERIES = 32 * BLOCK_QUERIES

# Of shape (batch, length, heads, size).
cdef struct Sequences:
    float* start
    Py_ssize_t length, size, pitch

cdef struct Job:
    Sequences query, key, value, result, by_query, by_key, by_value  # For the gradient, `result` is the result's.
    char* mask
    Py_ssize_t[4] mask_steps
    Py_ssize_t heads, units, task_units, block_size
    float scale
    bint causal, drops, failed
    Dropout dropout
    int path


cdef Sequences sequences(cnp.ndarray x) noexcept:
    return Sequences(<float*>data(x), x.shape[1], x.shape[3], x.shape[2] * x.shape[3])


cdef inline float* row(Job* job, Sequences* x, Py_ssize_t item, Py_ssize_t position) noexcept nogil:
    """An item is one head of one example."""
    return x.start + (item // job.heads * x.length + position) * x.pitch + item % job.heads * x.size


cdef Block block_at(Job* job, Py_ssize_t item, Py_ssize_t first, float* scratch) noexcept nogil:
    cdef Block block
    block.scores, block.slopes = scratch, scratch + job.block_size
    block.queries = min(<Py_ssize_t>BLOCK_QUERIES, job.query.length - first)
    block.keys = min(job.key.length, first + block.queries) if job.causal else job.key.length
    block.pitch, block.scale, block.path = round_up(block.queries, LINE), job.scale, job.path
    block.dropout = &job.dropout if job.drops else NULL
    block.item, block.first, block.step = item, first, <uint32_t>job.key.length
    block.position = <uint32_t>(item * job.query.length + first) * block.step
    return block


cdef bint pair(Job* job, Block* block, Sequences* x, Sequences* y, float* out) noexcept nogil:
    """The dot products of the rows of `x`, one for each key, with those of `y`, one for each query."""
    return multiply(
        block.keys, block.queries, x.size, row(job, x, block.item, 0), x.pitch, 1,
        row(job, y, block.item, block.first), 1, y.pitch, out, block.pitch, False)


cdef bint mix(Job* job, Block* block, float* weights, Sequences* x, Sequences* out) noexcept nogil:
    """For each query, a weighted sum of the rows of `x`."""
    return multiply(
        block.queries, x.size, block.keys, weights, 1, block.pitch, row(job, x, block.item, 0), x.pitch, 1,
        row(job, out, block.item, block.first), out.pitch, False)


cdef bint spread(Job* job, Block* block, float* weights, Sequences* x, float* sums) noexcept nogil:
    """For each key, adds a weighted sum of the rows of `x`."""
    return multiply(
        block.keys, x.size, block.queries, weights, block.pitch, 1, row(job, x, block.item, block.first), x.pitch, 1,
        sums, x.size, True)


cdef bint weigh(Job* job, Block* block, bint drops) noexcept nogil:
    cdef Py_ssize_t* steps = job.mask_steps
    cdef Py_ssize_t at = block.item // job.heads * steps[0] + block.item % job.heads * steps[1] + block.first * steps[2]
    if not pair(job, block, &job.key, &job.query, block.scores):
        return False
    if job.mask != NULL:
        apply_mask(block, job.mask + at, steps[2], steps[3])
    if job.causal:
        hide_later_keys(block)
    scores_to_weights(block, drops)
    return True


cdef bint attend(Job* job, Py_ssize_t unit, float* scratch) noexcept nogil:
    cdef Py_ssize_t blocks = count_tasks(job.query.length, BLOCK_QUERIES)
    cdef Py_ssize_t item = unit // blocks, first = unit % blocks * BLOCK_QUERIES
    cdef Block block = block_at(job, item, first, scratch)
    return weigh(job, &block, job.drops) and mix(job, &block, scratch, &job.value, &job.result)


cdef bint differentiate(Job* job, Py_ssize_t item, float* scratch) noexcept nogil:
    """One thread takes all of an item's blocks in order, since they add to the same gradients."""
    cdef Py_ssize_t run, first, keys = job.key.length
    cdef float* by_key = scratch + 2 * job.block_size
    cdef float* by_value = by_key + keys * job.key.size
    cdef Block block
    for run in range(count_tasks(job.query.length, RUN_QUERIES)):
        memset(by_key, 0, keys * (job.key.size + job.value.size) * sizeof(float))
        first = run * RUN_QUERIES
        while first < min(job.query.length, (run + 1) * RUN_QUERIES):
            block = block_at(job, item, first, scratch)
            if not (weigh(job, &block, False) and pair(job, &block, &job.value, &job.result, block.slopes)):
                return False
            weights_to_slopes(&block)
            if not (
                spread(job, &block, block.scores, &job.result, by_value)
                and spread(job, &block, block.slopes, &job.query, by_key)
                and mix(job, &block, block.slopes, &job.key, &job.by_query)
            ):
                return False
            first += BLOCK_QUERIES
        hand_over(job, by_key, &job.by_key, item, run > 0)
        hand_over(job, by_value, &job.by_value, item, run > 0)
    return True


cdef inline void hand_over(Job* job, float* sums, Sequences* out, Py_ssize_t item, bint adds) noexcept nogil:
    move_rows(job.path, sums, out.size, row(job, out, item, 0), out.pitch, out.length, out.size, adds)


cdef void run_task(void* pointer, Py_ssize_t task) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef bint backward = job.by_query.start != NULL
    cdef Py_ssize_t unit, size = job.block_size
    if backward:
        size += job.block_size + job.key.length * (job.key.size + job.value.size)
    cdef float* scratch = <float*>take_scratch(size * sizeof(float))
    for unit in range(task * job.task_units, min((task + 1) * job.task_units, job.units)):
        if scratch == NULL or not (differentiate(job, unit, scratch) if backward else attend(job, unit, scratch)):
            job.failed = True
    if scratch != NULL:
        release_scratch(scratch)


cdef bint fits(cnp.ndarray query, cnp.ndarray key, cnp.ndarray value, cnp.ndarray mask, cnp.ndarray seed) except -1:
    cdef cnp.ndarray x
    for x in (query, key, value):
        if not is_nonempty_single(x) or x.ndim != 4:
            return False
        if x.shape[0] != query.shape[0] or x.shape[2] != query.shape[2]:
            return False
    if key.shape[3] != query.shape[3] or key.shape[1] != value.shape[1] or seed.ndim != 1 or seed.shape[0] != 2:
        return False
    if mask.ndim > 4 or cnp.PyArray_TYPE(mask) != cnp.NPY_BOOL:
        return False
    cdef Py_ssize_t[4] scores = [query.shape[0], query.shape[2], query.shape[1], key.shape[1]]
    cdef int axis
    for axis in range(mask.ndim):
        if mask.shape[axis] != 1 and mask.shape[axis] != scores[4 - mask.ndim + axis]:
            return False
    return True


def attention(
    cnp.ndarray query not None, cnp.ndarray key not None, cnp.ndarray value not None,
    cnp.ndarray mask not None, cnp.ndarray seed not None, cnp.ndarray g=None,
    *, double scale, bint causal, double rate,
):
    """The result or, given its gradient, those of the query, the key and the value."""
    if not (fits(query, key, value, mask, seed) and FLT_MIN < scale < FLT_MAX and 0 <= rate < 1):
        return None
    cdef cnp.npy_intp[4] shape = [query.shape[0], query.shape[1], query.shape[2], value.shape[3]]
    if g is not None and not (g.ndim == 4 and cnp.PyArray_CompareLists(g.shape, shape, 4)):
        return None
    query, key, value = [packed(x, cnp.NPY_FLOAT32) for x in (query, key, value)]
    seed = packed(seed, cnp.NPY_INT32)
    result = cnp.PyArray_SimpleNew(4, shape, cnp.NPY_FLOAT32) if g is None else packed(g, cnp.NPY_FLOAT32)
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.query, job.key, job.value, job.result = sequences(query), sequences(key), sequences(value), sequences(result)
    job.scale, job.causal, job.drops, job.dropout = scale, causal, rate > 0, dropout_of(data(seed), rate)
    job.heads, job.path = shape[2], current_path()
    if cnp.PyArray_SIZE(mask) > 1 or not cnp.PyArray_BYTES(mask)[0]:
        job.mask = cnp.PyArray_BYTES(mask)
    cdef int axis
    for axis in range(mask.ndim):
        job.mask_steps[4 - mask.ndim + axis] = mask.strides[axis] if mask.shape[axis] > 1 else 0
    cdef Py_ssize_t queries = min(<Py_ssize_t>BLOCK_QUERIES, shape[1])
    job.block_size, job.units = job.key.length * round_up(queries, LINE), shape[0] * job.heads
    if g is None:
        job.units *= count_tasks(shape[1], BLOCK_QUERIES)
    else:
        gradients = tuple([empty(x, cnp.NPY_FLOAT32) for x in (query, key, value)])
        job.by_query, job.by_key = sequences(gradients[0]), sequences(gradients[1])
        job.by_value = sequences(gradients[2])
        queries = 2 * shape[1]
    job.task_units = count_tasks(TASK_PRODUCTS, queries * job.key.length * (job.key.size + job.value.size))
    run_tasks(run_task, &job, count_tasks(job.units, job.task_units))
    if job.failed:
        out_of_memory()
    return result if g is None else gradients
