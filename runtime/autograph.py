"""Control over the conversion of Python's branches and loops, as under `tf.autograph`.

The built-ins `range`, `len`, `enumerate`, `zip`, `reversed`, `min`, `max`, `int`, `float` and `bool` take traced
tensors, and errors show your own lines. A `for` over a tensor of known length is unrolled until a tensor decides
a `break`. `tw.function(autograph=False)` and `experimental.do_not_convert` turn conversion off. The same nodes
come from `tw.cond`, `tw.case`, `tw.switch_case` and `tw.while_loop`. `tw.map_fn`, `tw.vectorized_map`, `tw.scan`,
`tw.foldl` and `tw.foldr` loop over the rows of tensors, one at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

from . import missing
from .core._dispatch import current_scope
from .errors import UnimplementedError

__all__ = ["experimental", "set_verbosity"]


def _do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Decorates a function whose `if`, `while` and `for` stay Python's, as do those of what it calls."""
    if func is None:
        return _do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        if (tracer := current_scope().tracer) is None:
            return func(*args, **kwargs)
        before, tracer.autograph = tracer.autograph, False
        try:
            return func(*args, **kwargs)
        finally:
            tracer.autograph = before

    return unconverted


def _set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> None:
    """A loop's variables may change their shapes without being declared."""
    if maximum_iterations is not None:
        raise UnimplementedError(
            "set_loop_options cannot limit a loop; count its rounds, or use tw.while_loop"
        )


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """Has no effect, as conversion logs nothing."""


experimental = missing.Namespace(
    _path="autograph.experimental", do_not_convert=_do_not_convert, set_loop_options=_set_loop_options
)


missing.explain_in(__name__)
