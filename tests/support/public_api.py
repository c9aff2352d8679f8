"""The names, signatures, flags and metrics that users may rely on. Run it to record new ones.

A new name is promised only if its module lists it in `__all__`, and it has a docstring or the manual mentions it.
A member of such a class must be mentioned, as code, in a page or in the docstring of a public name. That it has no
underscore is not enough.
"""

import argparse
import ast
import enum
import functools
import importlib
import inspect
import re
import sys
import types
from pathlib import Path

import typer

from support.docstrings import docstring
from tapewatch.cli import app, run
from tapewatch.monitoring import catalogue, naming
from tapewatch.monitoring.adapters import handle
from tapewatch.runtime.missing import Absent

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "tests" / "public_api.txt"
MODULES = ["monitoring", "monitoring.testing", "monitoring.tfe", "monitoring.gpu", "exporters", "runtime"]
# These import their framework, so they are read as text.
ADAPTERS = ["torch", "jax", "keras", "transformers", "lightning"]
_HOOKS = {"intercept", "only_looks"}  # How interceptors talk to the dispatcher.


def _parameters(function):
    """Such as `a, b=, *, c=`. A default's value may change, so it is left out."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "..."
    words = []
    for p in parameters:
        if p.kind is p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(f"{stars}{p.name}{'=' * (p.default is not p.empty)}")
    return ", ".join(word for word in words if word != "self" and not word.startswith("_"))


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("tapewatch")


def _names(path, module):
    """A module without `__all__` can gain no public name."""
    recorded_here = [name for name in dir(module) if f"{path}.{name}" in _RECORDED]
    return sorted({*getattr(module, "__all__", ()), *recorded_here})


@functools.cache
def objects():
    """The public modules and what they offer, by path."""
    found = {name: importlib.import_module(f"tapewatch.{name}") for name in MODULES}
    paths = list(found)
    for path in paths:  # It grows by the modules that are found.
        for name in _names(path, found[path]):
            found[f"{path}.{name}"] = value = getattr(found[path], name)
            if isinstance(value, types.ModuleType):
                paths.append(f"{path}.{name}")
    return found


@functools.cache
def classes():
    return {value for value in objects().values() if isinstance(value, type)}


def adapter_source(name):
    return ast.parse(Path(handle.__file__).with_name(f"{name}.py").read_text())


def _walk(path, value, classes):
    if isinstance(value, types.ModuleType):
        for name in _names(path, value):
            yield from _walk(f"{path}.{name}", getattr(value, name), classes)
    elif isinstance(value, type) and _is_ours(value):
        plain = issubclass(value, enum.Enum | BaseException)
        yield path, "" if plain else _parameters(value)
        if not issubclass(value, BaseException):
            classes.setdefault(value, []).append(path)
    elif hasattr(value, "definition"):
        yield path, ", ".join(value.definition.inputs)
    else:
        yield path, _parameters(value) if callable(value) and _is_ours(value) else ""


def _walk_members(kind, paths):
    """Under one of the class's names: that which the record has, or else the shortest."""
    path = min(paths, key=lambda path: (path not in _OWNERS, len(path), path))
    for name in sorted(_members(kind)):
        member = inspect.getattr_static(kind, name, None)
        is_method = isinstance(member, types.FunctionType | classmethod | staticmethod)
        yield f"{path}.{name}", _parameters(getattr(kind, name)) if is_method else ""


def _members(kind):
    names = {name for base in filter(_is_ours, kind.__mro__) for name in _own_members(base)}
    return {name for name in names - _HOOKS if not name.startswith("_")}


@functools.cache
def _own_members(kind):
    """With the attributes that its methods set, which no class lists."""
    names = {name for name, member in vars(kind).items() if not isinstance(member, Absent)}
    names |= {*inspect.get_annotations(kind)}
    for node in _class_trees(kind.__module__).get(kind.__name__, ()):
        stores = [n for n in ast.walk(node) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
        names |= {n.attr for n in stores if getattr(n.value, "id", "") == "self"}
    return names


@functools.cache
def _class_trees(module):
    """By name. A compiled module has no source."""
    path, found = Path(sys.modules[module].__file__), {}
    for node in ast.walk(ast.parse(path.read_text() if path.suffix == ".py" else "")):
        if isinstance(node, ast.ClassDef):
            found.setdefault(node.name, []).append(node)
    return found


def _adapter(name):
    for node in adapter_source(name).body:
        members = [node, *node.body] if isinstance(node, ast.ClassDef) else [node]
        for member in members if not getattr(node, "name", "_").startswith("_") else ():
            if isinstance(member, ast.FunctionDef) and (member.name == "__init__" or member.name[0] != "_"):
                arguments, namespace = member.args, {}
                for argument in ast.walk(arguments):
                    if isinstance(argument, ast.arg):
                        argument.annotation = None
                arguments.defaults = [ast.Constant(0) for _ in arguments.defaults]
                arguments.kw_defaults = [d and ast.Constant(0) for d in arguments.kw_defaults]
                exec(f"def function({ast.unparse(arguments)}): ...", namespace)
                inner = "" if member is node or member.name == "__init__" else f".{member.name}"
                yield f"monitoring.adapters.{name}.{node.name}{inner}", _parameters(namespace["function"])


def current():
    """Each public thing, with the parameters of a callable or the definition of a metric."""
    found, classes = {}, {}
    for name in MODULES:
        found.update(_walk(name, importlib.import_module(f"tapewatch.{name}"), classes))
    found.update(_walk("monitoring.adapters.handle.Handle", handle.Handle, classes))
    for kind, paths in classes.items():
        found.update(_walk_members(kind, paths))
    for name in ADAPTERS:
        found.update(_adapter(name))
    for name, command in typer.main.get_command(app).commands.items():
        found.update({f"$ {name} {flag}": "" for parameter in command.params for flag in parameter.opts})
    shown = [action for action in run._parser()._actions if action.help != argparse.SUPPRESS]
    found.update({f"$ run {flag}": "" for action in shown for flag in action.option_strings})
    for name, metric in catalogue.descriptors().items():
        limits = metric.bucket_limits
        buckets = f" up to {' '.join(f'{limit:g}' for limit in limits[:-1])}" if limits else ""
        found[name] = (
            f"{metric.kind_name} {naming.prometheus_name(metric)}{{{','.join(metric.label_names)}}}{buckets}"
        )
    return found


def recorded():
    return dict(line.partition(": ")[::2] for line in RECORD.read_text().splitlines())


_OWNERS = {name.rpartition(".")[0] for name in recorded()}
# With the modules that lead to them, and the two names that `import *` must not bring, as they would hide Python's.
_RECORDED = {*recorded(), *_OWNERS, "runtime.print", "runtime.slice"}


def accepts(new, old):
    """Whether every call that fitted the old parameters fits the new ones, and means the same."""
    (old_first, old_rest), (new_first, new_rest) = (_split(text) for text in (old, new))
    same_order = [word.rstrip("=") for word in new_first[: len(old_first)]] == [
        w.rstrip("=") for w in old_first
    ]
    before, after = set(old_first + old_rest), set(new_first + new_rest)
    kept = all(word in after or f"{word}=" in after for word in before)
    return same_order and kept and all(word[-1] == "=" or word[0] == "*" for word in after - before)


def _split(text):
    words = text.split(", ") if text else []
    star = next((at for at, word in enumerate(words) if word.startswith("*")), len(words))
    return words[:star], [word for word in words[star:] if word != "*"]


def _keeps(name, new, old):
    if not name.startswith("/"):
        return accepts(new, old)
    # A sampler may gain bucket limits, but lose none.
    (definition, _, limits), (old_definition, _, old_limits) = (
        text.partition(" up to ") for text in (new, old)
    )
    return definition == old_definition and set(old_limits.split()) <= set(limits.split())


def broken(before, after):
    return [name for name, old in before.items() if name not in after or not _keeps(name, after[name], old)]


@functools.cache
def _mentioned():
    """The words that stand as code in the written pages, and in the docstrings of what modules offer."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")]
    texts = [*(page.read_text() for page in pages), *map(docstring, objects().values())]
    for name in ADAPTERS:
        texts += [ast.get_docstring(n) or "" for n in adapter_source(name).body if hasattr(n, "name")]
    code = (span for text in texts for span in re.findall(r"```.*?```|`[^`]+`", text, flags=re.DOTALL))
    return {word for span in code for word in re.findall(r"\w+", span)}


def unmentioned(names):
    """Those Python names that neither the manual nor the record has. Flags and metrics document themselves."""
    words, record = _mentioned(), recorded()
    return [
        name
        for name in names
        if name[0] not in "$/"
        and name not in record
        and name.split(".")[-1] not in words
        and not docstring(objects().get(name))
    ]


def promised(found):
    left_out = set(unmentioned(found))
    return {name: text for name, text in found.items() if not {name, name.rpartition(".")[0]} & left_out}


def in_modules(found):
    """The names that stand in a module, as against the members of classes."""
    owners = {name: name.rpartition(".")[0] for name in found}
    return [name for name, owner in owners.items() if owner not in found]


if __name__ == "__main__":
    now = promised(current())
    if lost := broken(recorded(), now):
        sys.exit(f"These would break users' programs: {lost}")
    RECORD.write_text("".join(f"{name}{text and ': '}{text}\n" for name, text in sorted(now.items())))
