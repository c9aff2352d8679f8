"""Counts the compilations of a JAX program that `tapewatch run` started. JAX does not say what a step is."""

import functools

from ..jax_compilations import CompilationWatch


@functools.cache
def install() -> None:
    """The watch stays open for the life of the process. The program's own watches add nothing to its counts."""
    CompilationWatch()
