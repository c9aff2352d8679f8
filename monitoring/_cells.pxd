# For the dispatcher, which makes this pair of updates at every op.
cdef int count_and_time(counter, sampler, double seconds) except -1
