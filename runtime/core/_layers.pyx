"""Which layer an op belongs to.

The scope holds a node of a tree, which grows as modules call each other. Each context has a tree, whose `table`
gives the nodes their labels and metrics. A trace has a tree with no table, since its function may later be called from
any layer: `follow` walks such a relative path from the caller's node.
"""

cimport cython

from ...monitoring._cells cimport address_of

import functools
import weakref

# A name scope that has the step's number in it must not grow the tree without end.
cdef Py_ssize_t MAX_CHILDREN = 10_000
cdef Py_ssize_t SAMPLE_PERIOD = 101


@cython.final
cdef class LayerMeters:
    """The counters of one layer in one phase."""

    def __cinit__(self, seconds, flops, bytes, executions):
        self.cells = seconds, flops, bytes, executions
        self.seconds, self.flops = address_of(seconds), address_of(flops)
        self.bytes, self.executions = address_of(bytes), address_of(executions)

    cdef void add(self, double seconds, double flops, double bytes, double executions) noexcept:
        self.seconds[0] += seconds
        self.flops[0] += flops
        self.bytes[0] += bytes
        self.executions[0] += executions

    def record(self, double seconds, double flops, double bytes, double executions):
        self.add(seconds, flops, bytes, executions)


@cython.final
cdef class LayerPath:
    def __init__(self, table=None, LayerPath parent=None, module=None, str name=None, bint is_backward=False):
        self.table, self.parent, self.module, self.name, self.is_backward = table, parent, module, name, is_backward
        self.children = {}
        if table is not None:
            table.label(self)

    cpdef LayerPath inside(self, module):
        """The path within a call of this module."""
        found = self.children.get(id(module))
        if found is not None:
            return <LayerPath>found
        if self.module is not None and self.module() is module:  # One of its methods calls another.
            return self
        # The callback is all compiled code, in which no KeyboardInterrupt can be lost.
        reference = weakref.ref(module, functools.partial(self.children.pop, id(module)))
        name = getattr(module, "name", None)
        path = self.child(reference, name if isinstance(name, str) and name else type(module).__name__.lower())
        return self.children.setdefault(id(module), path)

    cpdef LayerPath named(self, str name):
        """The path within a name scope."""
        found = self.children.get(name)
        if found is not None:
            return <LayerPath>found
        return self.children.setdefault(name, self.child(None, name)) if len(self.children) < MAX_CHILDREN else self

    cpdef LayerPath backward(self):
        """The same layer, in the backward pass."""
        if self.twin is None and not self.is_backward:
            self.twin = LayerPath(self.table, self, self.module, None, True)
        return self if self.is_backward else self.twin

    cpdef LayerPath follow(self, LayerPath relative):
        """Where a traced op is, when its function is called from here."""
        if relative is None:
            return self
        if relative.table is not None:  # It is absolute already.
            return relative
        if relative.parent is None:
            return self
        cdef LayerPath parent = self.follow(relative.parent)
        if relative.name is None:
            return parent.backward()
        module = None if relative.module is None else relative.module()
        return parent.named(relative.name) if module is None else parent.inside(module)

    cpdef bint is_due(self):
        """Whether to sample this call. The period is prime, so that ops which take turns in a layer all get sampled."""
        self.until_sample = (self.until_sample or SAMPLE_PERIOD) - 1
        return self.until_sample == SAMPLE_PERIOD - 1

    def forget_children(self):
        self.children.clear()
        self.twin = None

    cdef LayerPath child(self, module, str name):
        return LayerPath(self.table, self, module, name, self.is_backward)

    cdef LayerMeters meters(self):
        if self.meters_ is None:
            self.meters_ = self.table.meters(self.root, self.label, "backward" if self.is_backward else "forward")
        return self.meters_

    def _meters(self):
        return self.meters()
