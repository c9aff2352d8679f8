"""Which functions are converted, and into what."""

import ast
import functools
import linecache
import os
import sysconfig
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from ...core._dispatch import current_scope
from ...core.locks import FirstUseLock
from ...errors import OperatorNotAllowedInGraphError
from . import operators, syntax
from .builtins import OVERLOADS
from .source import OPERATORS, compiled, definition_of

# These never branch on our tensors, and reading them would only take time.
_LIBRARIES = frozenset(
    {"tapewatch", "_pytest", "jax", "keras", "malt", "matplotlib", "numpy", "pandas", "pytest", "rich", "scipy",
     "tensorflow", "torch", "tqdm", "wrapt"}
)  # fmt: skip

_PARSING = FirstUseLock()
"""On Python 3.11, `ast.parse` can fail with a SystemError if two threads run it at once."""


def converted(function: Any) -> Any:
    """What to call in place of a function. Outside a trace, that is the function itself."""
    tracer = current_scope().tracer
    if tracer is None or not tracer.autograph:
        return function
    kind = type(function)
    if kind is FunctionType:
        return _converted_function(function)
    if kind is MethodType:
        inner = converted(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if kind is functools.partial:
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    if id(function) in OVERLOADS:
        return OVERLOADS[id(function)]
    call = next((vars(each)["__call__"] for each in kind.__mro__ if "__call__" in vars(each)), None)
    if type(call) is FunctionType and (inner := _converted_function(call)) is not call:
        return MethodType(inner, function)
    return function


def _converted_function(function: FunctionType) -> Callable[..., Any]:
    original = function.__code__
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _LIBRARIES or OPERATORS in original.co_freevars or _is_standard(original.co_filename):
        return function
    linecache.lazycache(original.co_filename, function.__globals__)  # For a module in a zip file.
    code, obstacle = _PARSING.run(lambda: _converted_code(original.co_filename, original))
    cells = {
        OPERATORS: _OPERATORS,
        **dict(zip(original.co_freevars, function.__closure__ or (), strict=True)),
    }
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return functools.partial(_explaining, result, obstacle) if obstacle else result


def _explaining(function: FunctionType, obstacle: str, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except OperatorNotAllowedInGraphError as error:
        error.add_note(f"The branches and loops of {function.__qualname__} were not converted: {obstacle}.")
        raise


@functools.cache
def _is_standard(filename: str) -> bool:
    inside = filename.startswith(("<frozen ", sysconfig.get_path("stdlib") + os.sep))
    return inside and "-packages" not in filename


@functools.lru_cache(maxsize=4096)
def _converted_code(filename: str, original: CodeType) -> tuple[CodeType, str]:
    """The new code, and why its branches are still Python's, if so. Code from two files can be equal."""
    definition = definition_of(original)
    if definition is None:
        return original, "its source is not in a file or a notebook's cell, or has changed since it was run"
    if not syntax.has_control_flow(definition):
        return compiled(syntax.with_converted_calls(definition), original), ""
    obstacle = syntax.unsupported(definition)
    if not obstacle:
        from .statements import with_functional_control_flow  # Imports malt.

        try:
            rewritten = with_functional_control_flow(definition, "__class__" in original.co_freevars)
            return compiled(syntax.with_converted_calls(rewritten), original), ""
        except Exception as error:  # The function may well trace as it is.
            obstacle = f"AutoGraph failed with {error!r}"
            definition = definition_of(original) or definition
    # The functions inside it are converted when they are called.
    return compiled(
        syntax.with_converted_calls(definition, skip=(ast.FunctionDef, ast.Lambda)), original
    ), obstacle


_OPERATORS = CellType(
    SimpleNamespace(converted=converted, **{name: getattr(operators, name) for name in operators.__all__})
)
