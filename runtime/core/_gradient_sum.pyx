"""The gradient of one tensor while a backward pass is still collecting its terms."""

cimport cython

from ._dispatch cimport Cursor
from ._tensor cimport Mark, Tensor

from .. import dtypes
from .hooks import HOOKS

cdef object hooks = HOOKS
cdef object FLOAT16 = dtypes.float16, BFLOAT16 = dtypes.bfloat16
cdef int GROUP = 16


@cython.final
cdef class GradientSum:
    """Terms are added in groups, and the groups' sums likewise, so no running sum takes more than GROUP of them.

    The gradient of a slice is kept as it comes, as `(record, attrs, gradient)` of the op that took the slice. Padding
    each to the tensor's size would make a loop over rows quadratic.
    """

    cdef add(self, Tensor term):
        if term.dtype is FLOAT16 or term.dtype is BFLOAT16:
            # The CPU has no arithmetic for these, yet a tensor that is cast twice has two gradients.
            term, self.narrow = hooks.cast(term, dtypes.float32), term.dtype
        if self.count == GROUP:
            self.earlier = self.earlier or GradientSum()
            self.earlier.add(self.recent)
            self.count = 0
        self.recent = hooks.add(self.recent, term) if self.count else term
        self.count += 1

    cdef add_slices(self, list slices, Py_ssize_t elements, Py_ssize_t whole, Cursor cursor):
        """Takes over a list of slices. `whole` is the tensor's number of elements, or -1 if it is not known."""
        if self.slices is None or len(self.slices) < len(slices):  # Only the shorter list is copied.
            self.slices, slices = slices, self.slices or []
        self.slices += slices
        self.slice_elements += elements
        # Overlapping slices could take far more memory than their sum. Once they hold as many elements as the
        # tensor, summing them costs no more than making them did.
        if 0 <= whole < self.slice_elements:
            self.add(pad_slices(self.slices, None, cursor, False))
            self.slices, self.slice_elements = None, 0

    cdef Tensor dense_sum(self):
        total = self.recent if self.earlier is None else hooks.add(self.earlier.dense_sum(), self.recent)
        return total if self.narrow is None else hooks.cast(total, self.narrow)

    cdef Tensor result(self, Cursor cursor, bint may_defer):
        return pad_slices(self.slices, self.dense_sum(), cursor, may_defer) if self.slices else self.dense_sum()


cdef Tensor pad_slices(list slices, Tensor dense, Cursor cursor, bint may_defer):
    """This is the slicing op's own rule, run late, so its cost and any failure are put down to that op."""
    record, layer = cursor.record, cursor.layer
    cursor.record, cursor.layer = slices[0][0], slices[0][0]._layer.backward()
    total = hooks.add_slices(slices, dense, may_defer)
    cursor.record, cursor.layer = record, layer
    return total


cdef GradientSum sum_for(dict gradients, Mark mark):
    """Most tensors get one term, which stands in `gradients` by itself until another comes."""
    entry = gradients.get(mark)
    if type(entry) is GradientSum:
        return <GradientSum>entry
    cdef GradientSum terms = GradientSum.__new__(GradientSum)
    if entry is not None:
        terms.add(entry)
    gradients[mark] = terms
    return terms


cdef Py_ssize_t count_elements(dims) except -2:
    """-1 if the shape is not fully known."""
    if dims is None or None in dims:
        return -1
    cdef Py_ssize_t count = 1
    for size in dims:
        count *= <Py_ssize_t>size
    return count
