# cython: boundscheck=False, wraparound=False
"""Metric cells, and the table that finds them by label.

An update converts its argument first and then runs no Python code and allocates nothing, so the GIL makes it
atomic. Nothing here takes a lock: cells are safe in signal handlers, finalizers and forked children.
"""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Items
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyNumber_Check, PyNumber_Index
from cpython.object cimport PyObject
from cpython.time cimport PyTime_TimeRaw
from libc.float cimport DBL_MAX
from libc.math cimport isfinite
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy, memset

from operator import methodcaller

from .incidents import DROPPED_SAMPLES, OVERFLOWS
from .values import Histogram, summarize_window

MAX_TEXT_LENGTH = 4096
OVERFLOW_LABEL = "__overflow__"


cdef inline int64_t as_int64(value) except? -1:
    return value if type(value) is int else PyNumber_Index(value)


cdef bint as_bool(value) except -1:
    if not PyNumber_Check(value):
        raise TypeError(f"a bool gauge takes True or False, not {type(value).__name__}")
    return bool(value)


cdef str as_text(value, str what):
    """An exact `str` that every exporter can encode. Hashing or comparing one runs no Python code."""
    if not isinstance(value, (str, bytes)):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if len(value) > MAX_TEXT_LENGTH:
        raise ValueError(f"{what} has {len(value):,} characters; the limit is {MAX_TEXT_LENGTH:,}")
    try:
        text = (value if isinstance(value, bytes) else str.encode(value)).decode()
    except UnicodeError:
        raise ValueError(f"{what} is not valid UTF-8: {value!a}") from None
    return value if type(value) is str else text


cdef void* allocate(Py_ssize_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef class Cell:
    """One series. Once removed, it passes its calls on to the table, so that a cached cell loses nothing."""

    cdef CellTable table
    cdef object key
    cdef int64_t start_ns
    cdef bint removed

    def __cinit__(self, CellTable table not None, key):
        self.table = table
        self.key = key

    cdef object successor(self):
        return self.table.find_or_create(self.key)

    cdef object read(self):
        raise NotImplementedError

    cdef void restart(self) noexcept:
        pass

    def value(self):
        """The current value."""
        cdef Cell cell = self
        if self.removed:
            cell = self.table.cells.get(self.key) or type(self)(self.table, self.key)
        return cell.read()

    def __reduce__(self):
        return methodcaller("get_cell", *self.table.labels_of(self.key)), (self.table.metric,)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"<{type(self).__name__} {self.table.name}{list(self.table.labels_of(self.key))}>"


@cython.final
cdef class CounterCell(Cell):
    cdef int64_t total

    def increase_by(self, value):
        """Adds a whole number that is not negative."""
        return self.increase(as_int64(value))

    cdef inline increase(self, int64_t amount):
        if amount < 0:
            raise ValueError(f"{self.table.name}: a counter cannot decrease, got {amount}")
        if self.removed:
            return self.successor().increase_by(amount)
        if amount > INT64_MAX - self.total:
            raise OverflowError(f"{self.table.name}: {self.total} + {amount} does not fit in 64 bits")
        self.total += amount

    cdef object read(self):
        return self.total

    cdef void restart(self) noexcept:
        self.total = 0


@cython.final
cdef class DoubleCounterCell(Cell):
    cdef double total, rounding_error

    def increase_by(self, double value):
        """Adds a number that is not negative. NaN and infinity are dropped and counted."""
        if value < 0:
            raise ValueError(f"{self.table.name}: a counter cannot decrease, got {value}")
        if self.removed:
            return self.successor().increase_by(value)
        # Kahan's summation: without it, a large total would swallow small amounts for good.
        cdef double amount = value + self.rounding_error
        cdef double total = self.total + amount
        if not isfinite(total):
            return self.table.metric._report(DROPPED_SAMPLES)
        if total < self.total:  # The correction alone must never make a counter fall.
            total = self.total
        self.rounding_error = amount - (total - self.total)
        self.total = total

    cdef object read(self):
        return self.total

    cdef void restart(self) noexcept:
        self.total = self.rounding_error = 0.0


cdef class GaugeCell(Cell):
    cdef object current

    def __cinit__(self):
        self.current = self.table.value_type()

    def set(self, value):
        """Replaces the value."""
        if self.removed:
            return self.successor().set(value)
        self.current = self.accept(value)

    cdef object accept(self, value):
        cdef double number
        kind = self.table.value_type
        if kind is float:
            number = value
            return number
        if kind is int:
            return as_int64(value)
        if kind is bool:
            return as_bool(value)
        return as_text(value, f"the value of {self.table.name}")

    cdef object read(self):
        return self.current


@cython.final
cdef class CallbackGaugeCell(GaugeCell):
    cdef readonly object _function

    def set(self, value):
        """Takes the function to call, without arguments, whenever the cell is read."""
        if not callable(value):
            raise TypeError(f"{self.table.name}: expected a function, got {type(value).__name__}")
        if self.removed:
            return self.successor().set(value)
        self._function = value

    cdef object read(self):
        return self.current if self._function is None else self.accept(self._function())

    def _call(self):
        """Unlike `value`, this does not give zero if the cell was removed a moment ago."""
        return self.read()


cdef struct Moments:
    int64_t num
    double least, greatest, total, squares


@cython.final
cdef class SamplerCell(Cell):
    cdef Moments moments
    cdef int64_t* counts

    def __cinit__(self):
        self.counts = <int64_t*>allocate(self.table.size, sizeof(int64_t))
        self.restart()

    def __dealloc__(self):
        PyMem_Free(self.counts)

    def add(self, double value):
        """Records a sample. NaN and infinities are dropped and counted."""
        return self.record(value)

    cdef inline record(self, double value):
        if not isfinite(value):
            return self.table.metric._report(DROPPED_SAMPLES)
        if self.removed:
            return self.successor().add(value)
        cdef const double* limits = self.table.limits
        cdef Py_ssize_t low = 0, high = self.table.size - 1, middle
        while low < high:
            middle = (low + high) >> 1
            if value <= limits[middle]:
                high = middle
            else:
                low = middle + 1
        self.counts[low] += 1
        self.moments.num += 1
        self.moments.total += value
        self.moments.squares += value * value
        self.moments.least = min(self.moments.least, value)
        self.moments.greatest = max(self.moments.greatest, value)

    cdef object read(self):
        cdef Py_ssize_t index, size = self.table.size
        cdef int64_t* counts = <int64_t*>allocate(size, sizeof(int64_t))
        # Building Python objects can run a finalizer that adds a sample, so the state is copied first.
        cdef Moments seen = self.moments
        memcpy(counts, self.counts, size * sizeof(int64_t))
        try:
            return Histogram(
                seen.least, seen.greatest, seen.num, seen.total, seen.squares,
                list(self.table.parameters), [counts[index] for index in range(size)],
            )
        finally:
            PyMem_Free(counts)

    cdef void restart(self) noexcept:
        self.moments = Moments(0, DBL_MAX, -DBL_MAX, 0.0, 0.0)
        memset(self.counts, 0, self.table.size * sizeof(int64_t))


cdef double* address_of(counter) except NULL:
    return &(<DoubleCounterCell?>counter).total


cdef int count_and_time(counter, sampler, double seconds) except -1:
    (<CounterCell?>counter).increase(1)
    (<SamplerCell?>sampler).record(seconds)
    return 0


cdef struct Sample:
    double value
    int64_t time_ns


@cython.final
cdef class PercentileSamplerCell(Cell):
    cdef Sample* ring
    cdef int64_t num
    cdef double total

    def __cinit__(self):
        self.ring = <Sample*>allocate(self.table.size, sizeof(Sample))

    def __dealloc__(self):
        PyMem_Free(self.ring)

    def add(self, double value):
        """Records a sample in place of the oldest. NaN and infinities are dropped and counted."""
        if not isfinite(value):
            return self.table.metric._report(DROPPED_SAMPLES)
        if self.removed:
            return self.successor().add(value)
        self.ring[self.num % self.table.size] = Sample(value, PyTime_TimeRaw())
        self.num += 1
        self.total += value

    cdef object read(self):
        cdef int64_t num = self.num
        cdef double total = self.total
        cdef Py_ssize_t index, held = min(num, self.table.size)
        cdef Sample* ring = <Sample*>allocate(held + 1, sizeof(Sample))
        memcpy(ring, self.ring, held * sizeof(Sample))
        try:
            return summarize_window(
                [ring[index].value for index in range(held)], self.table.parameters, num, total,
                ring[num % held].time_ns if held else 0, ring[(num - 1) % held].time_ns if held else 0,
            )
        finally:
            PyMem_Free(ring)

    cdef void restart(self) noexcept:
        self.num = 0
        self.total = 0.0


@cython.final
cdef class CellTable:
    """The cells of one metric. The key is the label itself where there is just one, else their tuple."""

    cdef dict cells
    cdef readonly str name
    cdef public object metric
    cdef tuple label_names, parameters
    cdef object cell_type, value_type, overflow_key
    cdef Py_ssize_t max_cells, size
    cdef double* limits
    cdef int64_t start_ns

    def __cinit__(self, metric, cell_type, value_type):
        descriptor = metric.descriptor
        self.cells = {}
        self.name = descriptor.name
        self.label_names = descriptor.label_names
        self.max_cells = descriptor.max_cells
        self.cell_type = cell_type
        self.value_type = value_type
        self.metric = metric
        self.overflow_key = self.key_of((OVERFLOW_LABEL,) * len(self.label_names))
        self.start_ns = PyTime_TimeRaw()
        self.parameters = descriptor.bucket_limits or descriptor.percentiles
        self.size = max(len(descriptor.bucket_limits), descriptor.max_samples, 1)
        self.limits = <double*>allocate(len(descriptor.bucket_limits) + 1, sizeof(double))
        for index, limit in enumerate(descriptor.bucket_limits):
            self.limits[index] = limit

    def __dealloc__(self):
        PyMem_Free(self.limits)

    cdef inline object key_of(self, tuple labels):
        return labels[0] if len(labels) == 1 else labels

    cdef inline tuple labels_of(self, key):
        return (key,) if len(self.label_names) == 1 else key

    cdef object checked_key(self, tuple labels):
        if len(labels) != len(self.label_names):
            raise ValueError(
                f"{self.name} takes {len(self.label_names)} label(s), {list(self.label_names)}, "
                f"but got {len(labels)}: {list(labels)}"
            )
        return self.key_of(tuple([
            as_text(label, f"label {name!r} of {self.name}") for name, label in zip(self.label_names, labels)
        ]))

    def get_cell(self, *labels):
        """The cell for these label values, created on first use."""
        cdef PyObject* found
        if len(labels) == len(self.label_names):
            for label in labels:
                if type(label) is not str:
                    break
            else:
                found = PyDict_GetItemWithError(self.cells, self.key_of(labels))
                if found != NULL:
                    return <object>found
        return self.find_or_create(self.checked_key(labels))

    cdef Cell find_or_create(self, key):
        cdef Cell cell = self.cells.get(key)
        if cell is not None:
            return cell
        if key == self.overflow_key or self.has_room():
            cell = self.cell_type(self, key)
            cell.start_ns = self.start_ns
            # Making the cell may have run other code. None runs between this test and the insertion.
            if key == self.overflow_key or self.has_room() or key in self.cells:
                return self.cells.setdefault(key, cell)
        self.metric._report(OVERFLOWS)
        return self.find_or_create(self.overflow_key)

    cdef bint has_room(self) except -1:
        return len(self.cells) - (self.overflow_key in self.cells) < self.max_cells

    def remove(self, tuple labels):
        cdef Cell cell = self.cells.pop(self.checked_key(labels), None)
        if cell is None:
            return False
        cell.removed = True
        # The series may come back from zero, which a reader can only tell by a new start time.
        self.start_ns = max(PyTime_TimeRaw(), self.start_ns + 1)
        return True

    def restart(self):
        self.start_ns = PyTime_TimeRaw()
        for _, cell in PyDict_Items(self.cells):
            (<Cell>cell).restart()
            (<Cell>cell).start_ns = self.start_ns

    def items(self):
        """(labels, cell) for each cell."""
        # Unlike iterating or copying, PyDict_Items copes with a finalizer that adds a cell meanwhile.
        return [(self.labels_of(key), cell) for key, cell in PyDict_Items(self.cells)]

    def snapshot(self):
        """(labels, value, start time) for each cell."""
        return [(labels, (<Cell>cell).read(), (<Cell>cell).start_ns) for labels, cell in self.items()]

    def __reduce__(self):  # Reached through a metric's `get_cell`, which is a method of its table.
        return getattr, (self.metric, "_table")

    def __deepcopy__(self, memo):
        return self
