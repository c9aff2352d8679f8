"""The gradient of one tensor while a backward pass is still collecting its terms."""

cimport cython

from ._dispatch cimport Cursor
from ._tensor cimport Mark, Tensor

from .. import dtypes
from .hooks import HOOKS

cdef object hooks = HOOKS
cdef object FLOAT16 = dtypes.float16
cdef int GROUP = 16


@cython.final
cdef class GradientSum:
    """Terms are added in groups, and the groups' sums likewise, so no running sum takes more than GROUP of them.

    The gradient of a slice is kept as it comes, beside the record of the op that took the slice. Padding each to the
    tensor's size would make a loop over rows quadratic.
    """

    cdef add(self, Tensor term):
        if term.dtype is FLOAT16:  # It has no arithmetic, yet a tensor that is cast twice has two gradients.
            term, self.widened = hooks.cast(term, dtypes.float32), True
        if self.count == GROUP:
            self.earlier = self.earlier or GradientSum()
            self.earlier.add(self.recent)
            self.count = 0
        self.recent = hooks.add(self.recent, term) if self.count else term
        self.count += 1

    cdef add_slice(self, record, Tensor gradient, Py_ssize_t whole, Cursor cursor):
        """`whole` is the number of elements in the tensor that was sliced, or -1 if it is not known."""
        self.slices = self.slices or []
        self.slices.append((record, gradient))
        self.slice_elements += max(count_elements(gradient.dims()), 0)
        # Overlapping slices could take far more memory than their sum, whose cost they have by now paid for.
        if 0 <= whole < self.slice_elements:
            cursor.record = record
            self.add(hooks.add_slices(self.slices, None, False))
            self.slices, self.slice_elements = None, 0

    cdef absorb(self, GradientSum other):
        """Takes over the terms of a sum that has slices. Only the shorter list is copied."""
        if other.count:
            self.add(other.dense_sum())
        shorter, self.slices = sorted([self.slices or [], other.slices], key=len)
        self.slices += shorter
        self.slice_elements += other.slice_elements

    cdef Tensor dense_sum(self):
        total = self.recent if self.earlier is None else hooks.add(self.earlier.dense_sum(), self.recent)
        return hooks.cast(total, FLOAT16) if self.widened else total

    cdef Tensor result(self, Cursor cursor, bint may_defer):
        if not self.slices:
            return self.dense_sum()
        waiting = cursor.record, cursor.layer
        cursor.record = self.slices[0][0]  # The time, and a failure, are the slicing op's.
        cursor.layer = cursor.record._layer.backward()
        total = hooks.add_slices(self.slices, self.dense_sum(), may_defer)
        cursor.record, cursor.layer = waiting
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
