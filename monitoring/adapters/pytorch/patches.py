"""Wraps functions of PyTorch and its trainers, in a way that `torch.compile` does not trip over."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


def _skip_frames(function: Function, of_callees: bool) -> None:
    action = eval_frame._FrameAction
    strategy = eval_frame._FrameExecStrategy(action.SKIP, action.SKIP if of_callees else action.DEFAULT)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)


def uncompiled(function: F) -> F:
    """Keeps the compiler out of a function and all that it calls, as `torch.compiler.disable` does.

    Traced, a hook would be guarded on its counters, and compiled anew at each step. This marks the code itself,
    so a call costs nothing more, and the compiler, which takes seconds to import, is not imported.
    """
    _skip_frames(function, of_callees=True)
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function


def transparent(function: F) -> F:
    """Keeps the compiler from starting at a function's frame. It may still compile callees, or inline it."""
    _skip_frames(function, of_callees=False)
    return function


is_compiling: Callable[[], bool] = torch.compiler.is_compiling
"""A wrapper that may be inlined asks this first, and then only calls the original."""


def is_autograd_compiled() -> bool:
    """Compiled autograd would trace a hook on a node of the graph, so none may be added then."""
    return getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)


class Patches:
    """A set of wrappers that are taken off together."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, str], tuple[Function, Function]] = {}

    def wrap(self, owner: object, name: str, make: Callable[[Function], Function], *aliases: object) -> None:
        """Puts `make(original)` in place of an attribute, unless that has been done. `aliases` re-export it."""
        if (owner, name) not in self._made:
            original = getattr(owner, name)
            wrapper = functools.wraps(original)(transparent(make(original)))
            places = [
                (alias, key) for alias in aliases for key, value in vars(alias).items() if value is original
            ]
            for holder, key in [(owner, name), *places]:
                self._made[holder, key] = (vars(holder).get(key, original), wrapper)
                setattr(holder, key, wrapper)

    def undo(self) -> None:
        """A wrapper that another library has since wrapped must stay, and serves again the next time."""
        for (owner, name), (original, wrapper) in list(self._made.items()):
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)
                del self._made[owner, name]
