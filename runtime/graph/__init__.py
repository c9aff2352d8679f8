"""Graphs: what `tw.function` traces, and how to build, read and rewrite one."""

from . import passes
from .builder import GraphBuilder, GraphFunction, OpBuilder
from .concrete import ConcreteFunction
from .control_flow import cond, while_loop
from .function import Function, function
from .graph import Graph
from .node import Node, Output

__all__ = [
    "ConcreteFunction", "Function", "Graph", "GraphBuilder", "GraphFunction", "Node", "OpBuilder", "Output", "cond",
    "function", "passes", "while_loop",
]  # fmt: skip
