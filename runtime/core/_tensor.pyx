"""The immutable Tensor, and the accounting of its memory."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

import numpy as np

from .. import dtypes
from ..shapes import TensorShape, TensorSpec
from .hooks import HOOKS
from .storage import DeviceStorage, SymbolicStorage

cnp.import_array()

cdef object hooks = HOOKS
cdef list DTYPES = [None] * 32
cdef uint32_t BITS[32]
# By NumPy's type number, of which some dtypes have two (long and long long).
for code in np.typecodes["All"]:
    for dtype in dtypes.ALL:
        if dtype.dtype == np.dtype(code):
            DTYPES[np.dtype(code).num] = dtype
            BITS[np.dtype(code).num] = 1 << dtype.dtype.num


# NumPy numbers the types of other libraries from 256, so bfloat16 takes a place that none of NumPy's own has.
cdef enum:
    BFLOAT16_SLOT = 30
    EMPTY_SLOT = 31
cdef int BFLOAT16 = dtypes.bfloat16.dtype.num
DTYPES[BFLOAT16_SLOT], BITS[BFLOAT16_SLOT] = dtypes.bfloat16, 1 << BFLOAT16_SLOT


cdef inline int slot_of(int number) noexcept:
    return number if number < BFLOAT16_SLOT else BFLOAT16_SLOT if number == BFLOAT16 else EMPTY_SLOT


cpdef uint32_t bits_of(dtypes) except? 0:
    return sum([1 << slot_of(dtype.dtype.num) for dtype in dtypes])


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Lease:
    """The base of an array that owns its buffer. Views keep that array alive, so it ends with the last of them."""

    cdef Memory memory
    cdef int64_t size
    cdef tuple tallies

    def __dealloc__(self):
        self.memory.live -= self.size
        for tally in self.tallies or ():
            tally[0] -= self.size


@cython.final
cdef class Memory:
    """The bytes held on one device. If its backend holds no arrays, those of constants not yet copied in."""

    def __cinit__(self, str device, bint holds_arrays=True, dict tallies=None):
        self.tallies = tallies
        self.device = device
        self.holds_arrays = holds_arrays

    def lease(self, int64_t size):
        """Counts bytes that are in no array, until what this gives is freed."""
        cdef Lease lease = Lease.__new__(Lease)
        lease.memory, lease.size = self, size
        self.live += size
        self.peak = max(self.peak, self.live)
        return lease

    cpdef cnp.ndarray adopt(self, value):
        """Makes a kernel's result read-only, and counts its buffer unless that is counted already."""
        cdef cnp.ndarray array = value if cnp.PyArray_CheckExact(value) else np.asarray(value)
        cdef cnp.ndarray owner = array
        cdef PyObject* base = cnp.PyArray_BASE(owner)
        cdef int number = cnp.PyArray_TYPE(array)
        cdef Lease lease
        if BITS[slot_of(number)] == 0:
            raise TypeError(f"a tensor cannot hold {array.dtype}")
        while base != NULL and cnp.PyArray_CheckExact(<object>base):
            owner = <cnp.ndarray>base
            base = cnp.PyArray_BASE(owner)
        if base == NULL and cnp.PyArray_CHKFLAGS(owner, cnp.NPY_ARRAY_OWNDATA):
            lease = Lease.__new__(Lease)
            lease.memory = self
            lease.size = cnp.PyArray_NBYTES(owner)
            self.live += lease.size
            self.peak = max(self.peak, self.live)
            if self.tallies:  # Only while a test is watching.
                lease.tallies = tuple(self.tallies.values())
                for tally in lease.tallies:
                    tally[0] += lease.size
                    tally[1] = max(tally)
            cnp.set_array_base(owner, lease)
            cnp.PyArray_CLEARFLAGS(owner, cnp.NPY_ARRAY_WRITEABLE)
        elif base == NULL or type(<object>base) is not Lease:
            return self.adopt(array.copy())  # Someone else's memory could change under the tensor.
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        return array


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Mark:
    """A tensor's identity, which a tape can keep without keeping the tensor's memory."""


cdef class Callable:
    """The base class of ops. Through it the operators call an op in C, which is quicker than a Python call."""

    cdef call(self, tuple inputs, dict attrs, name):
        raise NotImplementedError


cdef inline object binary(method, x, y):
    return (<Callable>method).call((x, y), {}, None) if isinstance(method, Callable) else method(x, y)


cdef class Operand:
    """What Tensor and Variable share: a dtype, an identity and the operators."""

    __array_priority__ = 100  # Makes `array + tensor` a tensor.

    def __init__(self, dtype, dims):
        self.dtype = dtype
        self.dims_ = dims
        self.bit = bits_of([dtype])

    def __dealloc__(self):
        if self.mark_ is not None:
            self.mark_.alive = False

    cpdef Mark _mark(self):
        if self.mark_ is None:
            self.mark_ = Mark.__new__(Mark)
            self.mark_.alive = True
            self.mark_.dtype = self.dtype
            self.mark_.dims = self.dims()
        return self.mark_

    cdef object dims(self):
        if self.dims_ is None and type(self) is Tensor and (<Tensor>self).array is not None:
            array = (<Tensor>self).array
            self.dims_ = cnp.PyArray_IntTupleFromIntp(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array))
        return self.dims_

    @property
    def _dims(self):
        return self.dims()

    @property
    def _spec(self):
        return TensorSpec.of(self.dims(), self.dtype)

    @property
    def shape(self):
        return TensorShape(self.dims())

    def get_shape(self):
        return self.shape

    @property
    def ndim(self):
        return self.shape.rank

    def ref(self):
        """A hashable stand-in that compares by identity, and gives this back from `deref()`."""
        return hooks.reference(self)

    def __hash__(self): return <Py_ssize_t><void*>self >> 4
    def __add__(self, other): return binary(hooks.add, self, other)
    def __radd__(self, other): return binary(hooks.add, other, self)
    def __sub__(self, other): return binary(hooks.subtract, self, other)
    def __rsub__(self, other): return binary(hooks.subtract, other, self)
    def __mul__(self, other): return binary(hooks.multiply, self, other)
    def __rmul__(self, other): return binary(hooks.multiply, other, self)
    def __truediv__(self, other): return binary(hooks.divide, self, other)
    def __rtruediv__(self, other): return binary(hooks.divide, other, self)
    def __floordiv__(self, other): return binary(hooks.floordiv, self, other)
    def __rfloordiv__(self, other): return binary(hooks.floordiv, other, self)
    def __mod__(self, other): return binary(hooks.mod, self, other)
    def __rmod__(self, other): return binary(hooks.mod, other, self)
    def __pow__(self, other, modulo): return binary(hooks.power, self, other)
    def __rpow__(self, other, modulo): return binary(hooks.power, other, self)
    def __matmul__(self, other): return binary(hooks.matmul, self, other)
    def __rmatmul__(self, other): return binary(hooks.matmul, other, self)
    def __and__(self, other): return binary(hooks.logical_and, self, other)
    def __rand__(self, other): return binary(hooks.logical_and, other, self)
    def __or__(self, other): return binary(hooks.logical_or, self, other)
    def __ror__(self, other): return binary(hooks.logical_or, other, self)
    def __xor__(self, other): return binary(hooks.logical_xor, self, other)
    def __rxor__(self, other): return binary(hooks.logical_xor, other, self)
    def __lt__(self, other): return binary(hooks.less, self, other)
    def __le__(self, other): return binary(hooks.less_equal, self, other)
    def __gt__(self, other): return binary(hooks.greater, self, other)
    def __ge__(self, other): return binary(hooks.greater_equal, self, other)
    def __eq__(self, other): return binary(hooks.equal, self, other)
    def __ne__(self, other): return binary(hooks.not_equal, self, other)
    def __neg__(self): return hooks.negative(self)
    def __pos__(self): return self
    def __abs__(self): return hooks.absolute(self)
    def __invert__(self): return hooks.logical_not(self)
    def __getitem__(self, index): return hooks.getitem(self, index)
    def __len__(self): return hooks.length(self)
    def __iter__(self): return iter([self[index] for index in range(len(self))])
    def __bool__(self): return bool(self._value())
    def __int__(self): return int(self._scalar())
    def __float__(self): return float(self._scalar())
    def __complex__(self): return complex(self._scalar())
    def __index__(self): return self._value().__index__()

    def __format__(self, spec):
        return format(self._scalar(), spec) if spec else str(self)

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("a tensor is immutable, so it hands out only copies")
        return np.array(self._value(), dtype=dtype, order="C")

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Hands out a copy, since the libraries that read DLPack may write to what they get."""
        if copy is False:
            raise BufferError("a tensor is immutable, so it hands out only copies")
        # DLPack promises an address that is a multiple of 256, and TensorFlow aborts on a lesser alignment.
        value = self._value()
        space = np.empty(value.nbytes + 256, np.uint8)
        array = np.ndarray(value.shape, value.dtype, space, -space.ctypes.data % 256)
        array[...] = value
        options = {"max_version": max_version, "dl_device": dl_device} if max_version else {}
        return array.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self):
        return 1, 0  # DLPack's CPU.

    def numpy(self):
        """A copy of the value: an array, or a NumPy scalar for rank 0."""
        value = self._value()
        return value.copy() if value.ndim else value[()]

    def _scalar(self):
        value = self._value()
        if value.size != 1:
            raise TypeError(f"only a tensor of one element is a Python number, not one of shape {value.shape}")
        return value.item()


@cython.final
cdef class Tensor(Operand):
    """An immutable array. Make one with `constant` or any op.

    One that is still being computed, or that stands for a node of a graph, has a `_storage` instead of an array.
    """

    def __init__(self):
        raise TypeError("make a Tensor with tw.constant(value)")

    cdef cnp.ndarray data(self):
        return self.array if self.array is not None else self._storage.array()

    def _value(self):
        """The array itself, which must not reach users."""
        return self.data()

    @property
    def shape(self):
        return TensorShape(self.dims() if self._storage is None else self._storage.final_dims(self.dims_))

    @property
    def device(self):
        return self._memory.device if self._memory is not None else ""

    @property
    def op(self):
        """The node that gives this tensor, if it belongs to a graph."""
        if not isinstance(self._storage, SymbolicStorage):
            raise AttributeError("only a tensor of a graph has an op")
        return self._storage.node

    @property
    def assign(self):
        """For a slice of a variable, as in `v[0].assign(x)`. This tensor keeps its value."""
        return hooks.slice_assigner(self)

    def __format__(self, spec):
        """As in TensorFlow, `f"{loss}"` is the value alone."""
        if spec:
            return format(self._scalar(), spec)
        return str(self) if isinstance(self._storage, (SymbolicStorage, DeviceStorage)) else format(self.data())

    def set_shape(self, shape):
        """Like `ensure_shape`, but it is this tensor whose shape tracing then knows."""
        cdef Tensor checked = hooks.ensure_shape(self, shape)
        # A tensor of an enclosing graph cannot take the place of one in a branch or a loop's body.
        if isinstance(self._storage, SymbolicStorage) and checked.op.inputs[0].node is self.op:
            self._storage, self.dims_ = checked._storage, checked.dims_

    def __repr__(self):
        return hooks.represent(self)

    def __copy__(self):
        """A tensor never changes. As its own copy it keeps its device, and gradients still reach it."""
        return self

    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        return hooks.constant, (self.__array__(),)


cpdef Tensor wrap(cnp.ndarray array, Memory memory):
    """A tensor on an array that `Memory.adopt` has returned."""
    cdef Tensor tensor = Tensor.__new__(Tensor)
    cdef int number = slot_of(cnp.PyArray_TYPE(array))
    tensor.array = array
    tensor.dtype = DTYPES[number]
    tensor.bit = BITS[number]
    tensor._memory = memory
    return tensor


def deferred(storage, spec, Memory memory):
    """A tensor whose value and final shape come from a `Storage`."""
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor._storage = storage
    tensor.dims_ = spec.dims
    tensor.dtype = spec.dtype
    tensor.bit = bits_of([spec.dtype])
    tensor._memory = memory
    return tensor


def alias(Tensor tensor not None):
    """The same value as another tensor, so that a tape tells their uses apart."""
    if tensor._storage is None:
        return wrap(tensor.array, tensor._memory)
    return deferred(tensor._storage, tensor._spec, tensor._memory)


def spec_of(cnp.ndarray array not None):
    return TensorSpec.of((<object>array).shape, DTYPES[slot_of(cnp.PyArray_TYPE(array))])
