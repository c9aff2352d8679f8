ctypedef void (*Worker)(void* job, Py_ssize_t task) noexcept nogil

cdef void share(Worker work, void* job, Py_ssize_t tasks) noexcept nogil


cdef inline Py_ssize_t count_tasks(Py_ssize_t count, Py_ssize_t each) noexcept nogil:
    return (count + each - 1) // each
