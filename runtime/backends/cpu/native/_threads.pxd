ctypedef void (*Task)(void* job, Py_ssize_t part) noexcept nogil

cdef void share(Task task, void* job, Py_ssize_t parts) noexcept nogil


cdef inline Py_ssize_t parts_of(Py_ssize_t count, Py_ssize_t each) noexcept nogil:
    return (count + each - 1) // each
