"""Rewrites branches and loops as calls of `operators`, with the analyses and converters of diastatic-malt."""

import ast
import importlib.util  # noqa: F401  malt uses it without importing it.
import itertools
from types import SimpleNamespace
from typing import Any

from malt.converters import (
    break_statements,
    conditional_expressions,
    continue_statements,
    control_flow,
    logical_expressions,
    return_statements,
)
from malt.pyct import anno, cfg, qual_names, templates, transformer
from malt.pyct.static_analysis import activity, liveness, reaching_definitions, reaching_fndefs

from . import syntax
from .source import OPERATORS
from .state import DID_RETURN, RESULT

_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def with_functional_control_flow(definition: ast.FunctionDef, is_method: bool) -> ast.FunctionDef:
    for node in ast.walk(definition):
        if isinstance(node, ast.If | ast.While | ast.For):
            # It becomes a call, and an error in a call that spans lines is blamed on the last of them.
            syntax.place(node, node.lineno, node.col_offset)
        if hasattr(node, "lineno"):  # malt's copies of a node keep this annotation, but not its position.
            anno.setanno(node, anno.Basic.ORIGIN, tuple(getattr(node, field) for field in _POSITION))
    info = transformer.EntityInfo(definition.name, "", "", (), {})
    context = transformer.Context(
        info, _Namer(), SimpleNamespace(options=SimpleNamespace(uses=lambda _: False))
    )

    tree = _Preparation(is_method).visit(definition)
    if syntax.holds([tree], (ast.Break, ast.Continue)) or any(map(_has_else, ast.walk(tree))):
        tree = continue_statements.transform(break_statements.transform(tree, context), context)
    tree = return_statements.transform(tree, context, default_to_null_return=False)
    graphs = cfg.build(tree)
    tree = activity.resolve(qual_names.resolve(tree), context, None)
    for analysis in (reaching_definitions, reaching_fndefs, liveness):
        tree = analysis.resolve(tree, context, graphs)
    tree = _Blocks(context).visit(tree)
    tree = conditional_expressions.transform(tree, context)
    tree = _Logic(context).visit(tree)
    _restore_positions(tree, definition.lineno, definition.col_offset)
    return tree


def _has_else(node: ast.AST) -> bool:
    return isinstance(node, ast.For | ast.While) and bool(node.orelse)


class _Namer:
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def new_symbol(self, root: str, reserved: object) -> str:
        fixed = {"do_return": DID_RETURN, "retval_": RESULT}
        return fixed.get(root) or f"{OPERATORS}{root}{next(self._numbers)}"


class _Preparation(ast.NodeTransformer):
    """Spells out what would not work from inside a nested function."""

    def __init__(self, is_method: bool) -> None:
        self._is_method = is_method
        self._first_parameter: list[ast.arg] = []
        self._declarations: list[ast.stmt] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        outer = self._first_parameter, self._declarations
        self._first_parameter, self._declarations = [*node.args.posonlyargs, *node.args.args][:1], []
        self.generic_visit(node)
        start = ast.parse(f"{DID_RETURN} = False; {RESULT} = {OPERATORS}.Undefined('{RESULT}')").body
        after_docstring = int(ast.get_docstring(node) is not None)
        node.body[after_docstring:after_docstring] = [*self._declarations, *start]
        match node.body[-1]:
            case ast.While(ast.Constant(True), body) if not syntax.holds(body, ast.Break):
                pass
            case ast.Return():
                pass
            case _:  # So that a branch which falls off the end is seen to return None.
                node.body.append(ast.Return(ast.Constant(None)))
        self._first_parameter, self._declarations = outer
        return node

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        self._declarations.append(node)
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """An annotated name cannot be nonlocal."""
        self.generic_visit(node)
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        anno.copyanno(node, plain, anno.Basic.ORIGIN)
        return plain

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """malt fails on an `else` that begins with an `if`."""
        node.orelse = node.orelse and [ast.Pass(), *node.orelse]
        return self.generic_visit(node)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """malt fails on `as name`."""
        if node.name is not None:
            node.body[:0], node.name = ast.parse(f"{node.name} = {OPERATORS}.exception()").body, None
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("super"), []) if self._is_method and self._first_parameter:
                node.args = [
                    ast.Name(name, ast.Load()) for name in ("__class__", self._first_parameter[0].arg)
                ]
        return self.generic_visit(node)


class _Blocks(control_flow.ControlFlowTransformer):  # type: ignore[misc]
    """Lets a block share every variable that it assigns, where malt would share those that it finds to be live.

    So a block that runs as Python does what it did before, whatever the analysis has missed.
    """

    def _get_block_vars(self, node: ast.AST, modified: set[Any]) -> tuple[Any, Any, int]:
        scope = self.state[control_flow._Function].scope
        declared = scope.globals | scope.nonlocals
        names = {name for name in syntax.assigned_names(node) if not name.startswith(OPERATORS)}
        self._shared = set(map(qual_names.QN, names))
        # malt also counts the parameters of a lambda in the block.
        modified = {
            name
            for name in modified
            if name.is_composite() or name in self._shared | declared or str(name).startswith(OPERATORS)
        }
        state, _, outputs = super()._get_block_vars(node, modified)
        local = {name for name in self._shared | set(state) if not name.is_composite()} - declared
        return state, sorted(local), outputs

    def _create_nonlocal_declarations(self, names: Any) -> Any:
        return super()._create_nonlocal_declarations({*names, *self._shared})

    def _create_undefined_assigns(self, names: Any) -> Any:
        """Makes each name a variable of the enclosing function, and leaves it unbound."""
        return [node for name in names for node in templates.replace("if False: name = None", name=name)]

    def _create_state_functions(self, *arguments: Any) -> Any:
        getter, setter = super()._create_state_functions(*arguments)
        values = getter.body[0].value.elts
        for at, value in enumerate(values):
            if isinstance(value, ast.Name):
                values[at] = syntax.operator("ldu", _thunk(value), ast.Constant(value.id))
        return [getter, setter]

    def visit_If(self, node: ast.If) -> Any:
        match node.test:
            case ast.UnaryOp(ast.Not(), ast.Name(flag)) if flag.startswith(OPERATORS):
                nodes = super().visit_If(node)
                nodes[-1].value.keywords = [ast.keyword("skips_after_jump", ast.Constant(True))]
                return nodes
        return super().visit_If(node)


class _Logic(logical_expressions.LogicalExpressionTransformer):  # type: ignore[misc]
    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """malt would evaluate the middle of `a < b < c` twice."""
        self.generic_visit(node)
        if len(node.ops) == 1:
            return node
        links = []
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            compare = templates.replace_as_expression("lambda a, b: a < b")
            compare.body.ops = [comparison]
            links.append(ast.Tuple([compare, _thunk(operand)], ast.Load()))
        return syntax.operator("compare", node.left, *links)


def _thunk(value: ast.expr) -> ast.expr:
    return templates.replace_as_expression("lambda: value", value=value)


def _restore_positions(node: ast.AST, line: int, column: int) -> None:
    """The user's nodes get their own back, and added ones the start of the node around them."""
    syntax.place(node, line, column)
    for field, value in zip(_POSITION, anno.getanno(node, anno.Basic.ORIGIN, default=()), strict=False):
        setattr(node, field, value)
    line, column = node.lineno, node.col_offset  # type: ignore[attr-defined]
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr_context | ast.operator | ast.cmpop | ast.unaryop | ast.boolop):
            _restore_positions(child, line, column)
