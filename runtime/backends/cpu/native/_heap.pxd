# Scratch for kernels, from any thread. From 1 KiB on it starts a cache line.
cdef void* take_scratch(size_t size) noexcept nogil  # NULL if there is no memory: then call `out_of_memory`.
cdef void release_scratch(void* address) noexcept nogil
cdef int out_of_memory() except -1
