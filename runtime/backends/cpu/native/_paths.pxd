cdef int current_path() noexcept nogil
