"""Reads docstrings and signatures, in a form that is the same on every version of Python."""

import ast
import enum
import functools
import inspect
import sys
import types
from pathlib import Path


def is_ours(value):
    owner = getattr(value, "__objclass__", value)
    return (getattr(owner, "__module__", None) or "").startswith("tapewatch")


def docstring(value):
    """The value's own, and not one that it inherits or that Python makes up for a dataclass or a named tuple."""
    if hasattr(value, "definition"):
        op = value.definition
        dtypes = ", ".join(sorted(dtype.name for dtype in op.dtypes or ()))
        return f"It runs the op {op.name}" + (f", which takes {dtypes}." if dtypes else ".")
    if isinstance(value, type):
        text = vars(value).get("__doc__") if is_ours(value) else None
        text = None if isinstance(text, str) and text.startswith(f"{value.__name__}(") else text
    elif isinstance(
        value, types.ModuleType | property | functools.cached_property | types.GetSetDescriptorType
    ):
        text = value.__doc__
    else:
        text = value.__doc__ if callable(value) and inspect.isroutine(value) and is_ours(value) else None
    return inspect.cleandoc(text).strip() if isinstance(text, str) else ""


def signature(value):
    """Such as `(a, b=1)`, without annotations. It is empty for what is not called."""
    if hasattr(value, "definition"):
        return f"({', '.join(value.definition.inputs)})"
    if isinstance(value, type):
        if issubclass(value, enum.Enum | BaseException) or not is_ours(value):
            return ""
        if hasattr(value, "_fields"):
            return f"({', '.join(value._fields)})"
        owner = next(base for base in value.__mro__ if "__init__" in vars(base))
        if not isinstance(owner.__init__, types.FunctionType):
            return _from_stub(owner.__module__, owner.__name__, "__init__") if is_ours(owner.__init__) else ""
        value = owner.__init__
    if not (callable(value) and inspect.isroutine(value) and is_ours(value)):
        return ""
    if isinstance(value, types.MethodDescriptorType):
        return _from_stub(value.__objclass__.__module__, value.__objclass__.__name__, value.__name__)
    if isinstance(value, types.BuiltinFunctionType):
        return _from_stub(value.__module__, value.__name__)
    parameters = [
        p.replace(
            annotation=p.empty, default=p.default if p.default is p.empty else _Text(_default(p.default))
        )
        for p in inspect.signature(value).parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def signature_in_source(function):
    """The same for a function's syntax tree."""
    arguments = ast.parse(f"def f({ast.unparse(function.args)}): ...").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(arguments).removeprefix('self').removeprefix(', ')})"


def _from_stub(module, *names):
    """Compiled code keeps no signatures, but each compiled module has a stub."""
    stub = Path(sys.modules[module].__file__).with_name(f"{module.rpartition('.')[2]}.pyi")
    node = ast.parse(stub.read_text())
    for name in names:
        node = next((child for child in node.body if getattr(child, "name", None) == name), None)
        if node is None:
            return ""
    return signature_in_source(node)


def _default(value):
    if isinstance(value, enum.Enum):
        return repr(value.value) if isinstance(value, str) else f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, int | float | str | tuple) or type(value).__name__ == "DType":
        return repr(value)
    return getattr(value, "__name__", "...")


class _Text(str):
    __repr__ = str.__str__
