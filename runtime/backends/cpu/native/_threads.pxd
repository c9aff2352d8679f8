ctypedef void (*Worker)(void* job, Py_ssize_t task) noexcept nogil

# Calls `work(job, task)` for each task below `tasks`, on any threads and in any order. The GIL may be held or not.
cdef void share(Worker work, void* job, Py_ssize_t tasks) noexcept nogil
cdef int thread_count() noexcept nogil


cdef inline Py_ssize_t count_tasks(Py_ssize_t count, Py_ssize_t each) noexcept nogil:
    return (count + each - 1) // each


cdef inline void run_tasks(Worker work, void* job, Py_ssize_t tasks) noexcept:
    """Like `share`, for a caller with the GIL, which it releases unless there is only one task."""
    if tasks == 1:
        work(job, 0)
    elif tasks:
        with nogil:
            share(work, job, tasks)
