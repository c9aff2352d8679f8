"""Passes that fail on purpose, as the two of these names do in TensorFlow's tests."""

from ...core.device_spec import short_name
from ...errors import InternalError
from ..graph import Graph
from .registry import OptimizationPass


class GraphErrorInjectionPass(OptimizationPass):
    """While `enabled`, fails from its second run on. A function whose passes ran twice would trip it."""

    name = "graph_error_injection"

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.runs = 0

    def run(self, graph: Graph) -> None:
        if self.enabled:
            self.runs += 1
            if self.runs > 1:
                raise InternalError(f"injected error: this is run {self.runs} of the pass")


class FunctionErrorInjectionPass(OptimizationPass):
    """Fails on a node whose name holds `error_node` and that asks for `error_device`; "" is no request."""

    name = "function_error_injection"

    def __init__(self, error_node: str, error_device: str = "") -> None:
        self.error_node = error_node
        self.error_device = error_device and short_name(error_device)

    def run(self, graph: Graph) -> None:
        for each in graph.walk(recorded=True):
            for node in each.nodes:
                if self.error_node in node.name and node.device == self.error_device:
                    raise InternalError(
                        f"injected error at node {node.name!r} on {node.device or 'any device'}"
                    )
