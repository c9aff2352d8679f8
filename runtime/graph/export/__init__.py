"""Graphs as TensorFlow's GraphDef and FunctionDef. Importing a file of rules registers them."""

from . import arrays, control_flow, indexing, networks, numbers, recurrence  # noqa: F401
from .writer import function_def as function_def
from .writer import graph_def as graph_def
