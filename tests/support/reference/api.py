"""A page for each public module, with the signature and docstring of each name that is promised to users."""

import ast
import enum
import types

from .. import public_api
from ..docstrings import docstring, signature, signature_in_source
from . import table


def pages():
    promised = public_api.promised(public_api.current())
    objects = public_api.objects()
    # A module or a definition that has several names is described under one, and the others lead to it.
    homes = {}
    for path, value in sorted(objects.items(), key=lambda item: _distance(*item)):
        if callable(value) or isinstance(value, types.ModuleType):
            homes.setdefault(id(value), path)
    modules = sorted(path for path in homes.values() if isinstance(objects[path], types.ModuleType))
    found = {path: list(_module(path, objects, homes, promised)) for path in modules}
    found |= {
        f"monitoring.adapters.{name}": list(_adapter(name)) for name in [*public_api.ADAPTERS, "handle"]
    }
    rows = [
        (f"[`{_shown(path)}`]({path}.md)", " ".join(page[1].partition("\n\n")[0].split()))
        for path, page in sorted(found.items())
    ]
    introduction = "These pages hold the docstrings. `tw` stands for `tapewatch.runtime`."
    found["index"] = ["# The API", introduction, table(["Module", "Holds"], rows)]
    return {f"api/{path}": page for path, page in found.items()}


def _distance(path, value):
    """Least for the shortest path, but one that is TensorFlow's second name for a thing comes last."""
    is_alias = ".keras." in path or ".experimental." in path
    return is_alias, path.count("."), path.rpartition(".")[2] != getattr(value, "__name__", None), path


def _shown(path):
    return f"tw{path.removeprefix('runtime')}" if path.startswith("runtime") else f"tapewatch.{path}"


def _module(module, objects, homes, promised):
    yield f"# {_shown(module)}"
    yield docstring(objects[module])
    others = []
    for path in sorted((path for path in objects if path.rpartition(".")[0] == module), key=str.lower):
        name, value = path.rpartition(".")[2], objects[path]
        home = homes.get(id(value), path)
        if isinstance(value, types.ModuleType):
            others.append(f"[`{name}`]({home}.md)")
        elif path not in promised:
            continue
        elif home != path:
            others.append(f"`{name}` ([`{_shown(home)}`]({home.rpartition('.')[0]}.md))")
        elif not callable(value):
            others.append(f"`{name}`")
        else:
            yield from _entry(f"## {name}", name, signature(value), docstring(value))
            if isinstance(value, type):
                paths = {other for other in objects if objects[other] is value}
                yield from _members(
                    value, [p.rpartition(".")[2] for p in promised if p.rpartition(".")[0] in paths]
                )
    if others:
        yield "## Other names"
        yield ", ".join(others) + "."


def _members(kind, names):
    attributes = []
    for name in sorted(names):
        # What a class inherits is described once, with the class that defines it, if that one is public too.
        owner = next((base for base in kind.__mro__ if name in vars(base)), kind)
        if owner is not kind and owner in public_api.classes():
            continue
        member = None if issubclass(kind, enum.Enum) else getattr(kind, name, None)
        if signature(member) or docstring(member):
            yield from _entry(f"### {kind.__name__}.{name}", name, signature(member), docstring(member))
        else:
            attributes.append(f"`{name}`")
    base = next((base for base in kind.__mro__[1:] if base in public_api.classes()), None)
    if base:
        yield f"`{kind.__name__}` has all that `{base.__name__}` has."
    if attributes:
        yield f"`{kind.__name__}` also has {', '.join(attributes)}."


def _entry(heading, name, parameters, text):
    yield heading
    yield parameters and f"```text\n{name}{parameters}\n```"
    yield text


def _adapter(module):
    tree = public_api.adapter_source(module)
    yield f"# tapewatch.monitoring.adapters.{module}"
    yield ast.get_docstring(tree)
    for node in filter(_is_public, tree.body):
        if module == "handle" and node.name != "Handle":
            continue
        methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
        call = node if isinstance(node, ast.FunctionDef) else None
        call = call or next((method for method in methods if method.name == "__init__"), None)
        yield from _entry(
            f"## {node.name}", node.name, call and signature_in_source(call), ast.get_docstring(node)
        )
        for method in filter(_is_public, methods if isinstance(node, ast.ClassDef) else ()):
            if not method.name.startswith("on_"):  # The framework calls these.
                heading = f"### {node.name}.{method.name}"
                yield from _entry(
                    heading, method.name, signature_in_source(method), ast.get_docstring(method)
                )


def _is_public(node):
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_")
