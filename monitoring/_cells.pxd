# For the dispatcher, which makes this pair of updates at every op.
cdef int count_and_time(counter, sampler, double seconds) except -1
# For the same path: a double counter's total, to add to in place while holding the cell and the GIL.
cdef double* address_of(counter) except NULL
