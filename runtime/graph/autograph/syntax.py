"""Questions about a function's syntax tree, and the one rewrite that needs no analysis."""

import ast
from collections.abc import Iterator
from typing import Any

from .source import OPERATORS

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_UNSUPPORTED = {
    ast.Yield: "yield", ast.YieldFrom: "yield", ast.AsyncFunctionDef: "async def", ast.ClassDef: "class",
    ast.Match: "match", ast.TryStar: "except*",
}  # fmt: skip


def _is_lazy(node: ast.AST) -> bool:
    """Whether it is an expression that evaluates some of its parts only on a condition."""
    return isinstance(node, ast.IfExp | ast.BoolOp) or (isinstance(node, ast.Compare) and len(node.ops) > 1)


def has_control_flow(definition: ast.FunctionDef) -> bool:
    return any(
        isinstance(node, ast.If | ast.While | ast.For | ast.Not) or _is_lazy(node)
        for node in ast.walk(definition)
    )


def holds(nodes: list[Any], kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(inner, kinds) for node in nodes for inner in ast.walk(node))


def unsupported(definition: ast.FunctionDef) -> str:
    """What would change its meaning if blocks became functions, or nothing."""
    for node in ast.walk(definition):
        what = _UNSUPPORTED.get(type(node))
        match node:
            case ast.Call(ast.Name("locals" | "eval" | "exec" as name)) | ast.Call(
                ast.Name("vars" as name), []
            ):
                what = f"{name}()"
            case ast.Try(body, _, orelse, final) if holds(final, _JUMPS) or (orelse and holds(body, _JUMPS)):
                what = "a jump out of `try` with `else`, or out of `finally`"
            case ast.While(test) if holds([test], ast.NamedExpr):
                what = "`:=` in the test of a loop"
        if (_is_lazy(node) or isinstance(node, COMPREHENSIONS)) and holds([node], ast.NamedExpr):
            what = "`:=` inside a condition or a comprehension"
        if what:
            return f"it has {what} at line {getattr(node, 'lineno', '?')}"
    return ""


def assigned_names(node: ast.AST) -> Iterator[str]:
    """The variables that the statements in a node bind, in the function that holds it."""
    for child in ast.iter_child_nodes(node):
        match child:
            case (
                ast.Name(name, ast.Store() | ast.Del())
                | ast.FunctionDef(name)
                | ast.ExceptHandler(_, str(name))
            ):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]
        if not isinstance(child, (ast.FunctionDef, ast.Lambda, *COMPREHENSIONS)):
            yield from assigned_names(child)


def operator(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(OPERATORS, ast.Load()), name, ast.Load()), list(arguments), [])


def with_converted_calls(definition: ast.FunctionDef, skip: tuple[type, ...] = ()) -> ast.FunctionDef:
    """Turns `f(x)` into `converted(f)(x)`. The call stays in its frame, which `super()` and warnings look at."""
    pending: list[ast.AST] = list(definition.body)
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.ClassDef, *skip)):
            continue
        pending += ast.iter_child_nodes(node)
        match node:
            case ast.Call(ast.Attribute(ast.Name(owner))) if owner == OPERATORS:
                pass
            case ast.Call(callee):
                if isinstance(callee, ast.Attribute) and callee.end_lineno not in (None, node.lineno):
                    # Python gives each call of a chain the line of its method's name.
                    node.lineno, node.col_offset = callee.end_lineno or node.lineno, 0
                node.func = operator("converted", callee)
                for added in (node.func, node.func.func, node.func.func.value):  # type: ignore[attr-defined]
                    place(added, node.lineno, node.col_offset)
    return definition


def place(node: Any, line: int, column: int) -> None:
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = column
