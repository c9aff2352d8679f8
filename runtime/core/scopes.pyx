"""`with` blocks that change the scope.

They are compiled because no signal handler runs in compiled code. So a KeyboardInterrupt cannot come between a change
of the scope and the `with` statement's promise to undo it.
"""

from ._dispatch cimport Link, Scope, current_scope

import contextlib

from ._dispatch import SCOPE

cdef object set_scope = SCOPE.set


cdef class using:
    """Runs a block in exactly this scope. The block must not yield."""

    cdef Scope scope
    cdef object token

    def __init__(self, Scope scope not None):
        self.scope = scope

    def __enter__(self):
        self.token = SCOPE.set(self.scope)

    def __exit__(self, *exc_info):
        SCOPE.reset(self.token)


cdef class inside:
    """Runs a block as a call of this module, and with this `training` unless that is None. It must not yield."""

    cdef object module, training
    cdef Scope outer, inner

    def __cinit__(self, module, training=None):
        self.module, self.training = module, training

    def __enter__(self):
        self.outer = current_scope()
        self.inner = self.outer.copy()
        self.inner.layer, self.inner.cursor = self.outer.position().inside(self.module), None
        if self.training is not None:
            self.inner.training = self.training
        set_scope(self.inner)

    def __exit__(self, error_type, error, traceback):
        cdef Scope scope = current_scope()
        if scope is self.inner:
            scope = self.outer
        else:  # The call has left a block open, or ended one.
            scope = scope.copy()
            scope.layer, scope.cursor, scope.training = self.outer.layer, self.outer.cursor, self.outer.training
        set_scope(scope)


cdef class Block:
    """Sets the scope's fields to `_changes()` until the block is left.

    The values to go back to are kept in the scope, so many threads can enter one object. Blocks may be left in any
    order, as happens when a suspended generator has one open.
    """

    def _changes(self):
        raise NotImplementedError

    def _left(self, error_type):
        """Called once the scope is restored."""

    def __enter__(self):
        changes = self._changes()
        cdef Scope scope = current_scope()
        previous = {field: getattr(scope, field) for field in changes}
        SCOPE.set(scope.replace(blocks=(*scope.blocks, (self, previous)), **changes))
        return self

    def __exit__(self, error_type=None, *details):
        SCOPE.set(without(current_scope(), self))
        self._left(error_type)


cdef Scope without(Scope scope, Block block):
    cdef list blocks = list(scope.blocks)
    cdef Py_ssize_t at = len(blocks) - 1
    while at >= 0 and blocks[at][0] is not block:
        at -= 1
    if at < 0:
        raise RuntimeError("left a block in a thread or task that did not enter it")
    restored = dict(blocks.pop(at)[1])
    # A device or executor that was chosen inside a context ends with that context.
    ends_context = "context" in restored and not any(["context" in previous for _, previous in blocks[at:]])
    for at in range(at, len(blocks)):
        later, previous = blocks[at][0], dict(blocks[at][1])
        for field in previous.keys() & restored.keys():
            if ends_context:
                del previous[field]
            else:  # The later block's value stays in force, and that block will restore the older one.
                previous[field] = restored.pop(field)
        blocks[at] = later, previous
    if managers := restored.get("cancellation", scope.cancellation):
        still_open = [owner for owner, _ in blocks]
        restored["cancellation"] = tuple([manager for manager in managers if manager in still_open])
    return scope.replace(blocks=tuple(blocks), **restored)


class changed(Block, contextlib.ContextDecorator):
    """A block, or a decorator, that gives these values to the scope's fields."""

    def __init__(self, **changes):
        self._values = changes

    def _changes(self):
        return self._values


def interceptors(Scope scope not None):
    """The active ones, innermost first."""
    cdef Link link = scope.link
    found = []
    while link is not None:
        if link.interceptor is not None:
            found.append(link.interceptor)
        link = link.below
    return found
