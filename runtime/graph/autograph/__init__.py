"""Python's `if`, `while` and `for` on traced tensors.

While tracing, each of the user's functions is replaced by a copy in which calls, branches and loops go through
`operators`. These do just what Python would, until they meet a traced tensor.
"""

from typing import Any

from ...core._dispatch import current_scope
from ...core.hooks import HOOKS


def convert_when_tracing(function: Any) -> Any:
    if current_scope().tracer is None:
        return function
    from .conversion import converted  # A program that never traces need not import it.

    return converted(function)


HOOKS.autograph = convert_when_tracing
