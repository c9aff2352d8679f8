# out = a @ b or, with `adds`, out += a @ b, on the calling thread alone, so a task of the pool may call it. `a` is
# (rows, depth) and `b` (depth, columns). Each is followed by its steps between rows and between columns, in elements,
# so swapping those transposes it. False if memory ran out.
cdef bint multiply(
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth,
    const float* a, Py_ssize_t a_row, Py_ssize_t a_column,
    const float* b, Py_ssize_t b_row, Py_ssize_t b_column,
    float* out, Py_ssize_t out_row, bint adds,
) noexcept nogil
