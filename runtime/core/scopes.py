"""Entering and leaving scopes and links."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._dispatch import SCOPE, Interceptor, Link, Scope, current_scope


class using:
    """Runs a block in exactly this scope."""

    __slots__ = ("_scope", "_token")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = SCOPE.set(self._scope)

    def __exit__(self, *exc_info: object) -> None:
        SCOPE.reset(self._token)


def enter(**changes: Any) -> None:
    """Changes the scope until `leave`. The way back is in the scope, so one object can be entered by many threads."""
    scope = current_scope()
    SCOPE.set(scope.replace(outer=scope, **changes))


def leave() -> None:
    scope = current_scope()
    if scope.outer is None:
        raise RuntimeError("left a block in a thread or task that did not enter it")
    SCOPE.set(scope.outer.with_link(scope.link))


@contextmanager
def changed(**changes: Any) -> Iterator[None]:
    enter(**changes)
    try:
        yield
    finally:
        leave()


def push(interceptor: Interceptor) -> Link:
    scope = current_scope()
    link = Link(interceptor, _first_active(scope.link))
    SCOPE.set(scope.with_link(link))
    return link


def pop(link: Link) -> None:
    """Ends a link. Links may end in any order: an inert one is skipped until it is on top."""
    link.active = False
    scope = current_scope()
    SCOPE.set(scope.with_link(_first_active(scope.link)))


def _first_active(link: Link | None) -> Link | None:
    while link is not None and not link.active:
        link = link.below
    return link


def interceptors(scope: Scope) -> Iterator[Interceptor]:
    """The active ones, innermost first."""
    link = scope.link
    while link is not None:
        if link.active:
            yield link.interceptor
        link = link.below
