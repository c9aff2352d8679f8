"""The kernels' heap, as NumPy's allocator for one context (NEP 49) and as scratch for compiled kernels."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport strcpy

cnp.import_array()

cdef extern from "heap.h" nogil:
    size_t bytes_in_use, bytes_cached, bytes_fresh, cache_limit
    void* heap_take(size_t, bint)
    void* heap_resize(void*, size_t)
    void heap_release(void*)
    void heap_set_limit(size_t)
    size_t heap_collect_fresh()
    bint inject_refusal(bint)
    void prepare_for_fork()

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator
    object PyDataMem_SetHandler(object)

cdef object count_failures = int, count_fresh_bytes = int


cdef void* take_scratch(size_t size) noexcept nogil:
    return heap_take(size, False)


cdef void release_scratch(void* address) noexcept nogil:
    heap_release(address)


cdef int out_of_memory() except -1:
    count_failures(1)
    raise MemoryError("Unable to allocate a kernel's scratch memory")


cdef void* counted(void* address) noexcept nogil:
    if address == NULL or bytes_fresh:
        with gil:
            count_failures(int(address == NULL))
            count_fresh_bytes(heap_collect_fresh())
    return address


cdef void* allocate(void* context, size_t size) noexcept nogil:
    return counted(heap_take(size, False))


cdef void* allocate_zeros(void* context, size_t count, size_t each) noexcept nogil:
    return counted(heap_take(count * each, True))  # NumPy has checked the product.


cdef void* resize(void* context, void* address, size_t size) noexcept nogil:
    return counted(heap_resize(address, size))


cdef void release(void* context, void* address, size_t size) noexcept nogil:
    heap_release(address)


cdef PyDataMem_Handler handler
strcpy(handler.name, "tapewatch")
handler.version = 1
handler.allocator = PyDataMemAllocator(NULL, allocate, allocate_zeros, resize, release)
prepare_for_fork()


def install():
    """Makes NumPy take arrays from this heap, in the current `contextvars.Context` alone."""
    PyDataMem_SetHandler(PyCapsule_New(&handler, "mem_handler", NULL))


def in_use():
    return bytes_in_use


def cached():
    return bytes_cached


def limit():
    return cache_limit


def set_limit(size_t size):
    """Bounds the bytes that are kept though free."""
    heap_set_limit(size)


def count_with(failures, fresh_bytes):
    """Each is called with a number to add. They must be compiled, since no Python code may run within NumPy here."""
    global count_failures, count_fresh_bytes
    count_failures, count_fresh_bytes = failures, fresh_bytes


def refuse_next(bint refuse):
    """Makes this thread's next request for 1 KiB or more fail. Says whether an earlier refusal was still due."""
    return inject_refusal(refuse)
