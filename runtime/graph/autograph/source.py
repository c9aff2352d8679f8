"""From a function's code to its syntax tree, and back."""

import __future__

import ast
import copy
import dis
import functools
import itertools
import linecache
from collections import defaultdict
from types import CodeType
from typing import Any

OPERATORS = "ag__"
"""The free variable by which converted code reaches `operators`. Names that conversion adds begin with it."""

# A method call compiles differently when its object was imported in the same file.
_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def definition_of(code: CodeType) -> ast.FunctionDef | None:
    """A tree of its own for the function, or None if the source is missing or has changed since it was run."""
    text = "".join(linecache.getlines(code.co_filename))
    # pytest rewrites a test's assertions, after which its code no longer looks like its source.
    by_pytest = code.co_name != "<lambda>" and any(
        str(value).startswith("@py") for _, value in _outline(code)
    )
    for node in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        definition = _bare(copy.deepcopy(node))
        try:
            if by_pytest or _outline(compiled(definition, code)) == _outline(code):
                return definition
        except SyntaxError:  # It has a `nonlocal` that the code lacks.
            continue
    return None


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]:
    """By name and first line, which several lambdas may share."""
    found: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]] = defaultdict(list)
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno].append(node)
        elif isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])].append(node)
    return found


def _bare(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """As a `def`, without what was evaluated when the function was defined."""
    if isinstance(node, ast.Lambda):
        definition: Any = ast.parse("def function(): pass").body[0]
        definition.args, definition.body = node.args, [ast.copy_location(ast.Return(node.body), node.body)]
        node = ast.copy_location(definition, node)
    assert isinstance(node, ast.FunctionDef)
    node.decorator_list, node.returns = [], None
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return node


def compiled(definition: ast.FunctionDef, original: CodeType) -> CodeType:
    """Code with the original's name, file and free variables, so that tracebacks show the user's lines."""
    # The class gives private names, such as `self.__size`, the spelling that they had. Leading underscores
    # do not count for that, and keep it from hiding the real class.
    scopes = original.co_qualname.split(".")
    classes = [
        name for name, after in itertools.pairwise(scopes) if name.isidentifier() and after != "<locals>"
    ]
    free, owner = ", ".join([OPERATORS, *original.co_freevars]), "".join(classes[-1:])
    module: Any = ast.parse(f"def outer({free}):\n class ___{owner}: pass")
    module.body[0].body[0].body = [definition]
    flags = original.co_flags & __future__.annotations.compiler_flag
    code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("outer", "class", "definition"):
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _outline(code: CodeType) -> list[tuple[str, Any]]:
    """What the code does, with that of the functions in it."""
    steps: list[tuple[str, Any]] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps += _outline(step.argval)
        elif step.opname == "STORE_NAME" and step.argval == "__qualname__":
            steps.pop()  # A local class's, which tells where the function was compiled.
        elif step.opname not in _INCIDENTAL:
            steps.append(
                (step.opname.replace("METHOD", "ATTR"), None if step.opcode in _JUMPS else step.argval)
            )
    return steps
