"""The built-in passes, in order."""

from collections.abc import Callable

from ..graph import Graph
from .buffers import reuse_buffers
from .chains import fuse_chains
from .common_subexpressions import merge_common_subexpressions
from .folding import fold_constants
from .fusion import fuse
from .ordering import order_for_memory
from .placement import place
from .pruning import prune
from .registry import LAST_PHASE, OptimizationPass, PassGroup, register
from .simplification import simplify


class _OnEveryGraph(OptimizationPass):
    def __init__(self, name: str, group: PassGroup, phase: int, change: Callable[[Graph], None]) -> None:
        self.name, self.group, self.phase, self._change = name, group, phase, change

    def run(self, graph: Graph) -> None:
        for each in graph.walk():
            self._change(each)


for _arguments in [
    ("constant_folding", PassGroup.PRE_PLACEMENT, 100, fold_constants),
    ("simplification", PassGroup.PRE_PLACEMENT, 200, simplify),
    ("common_subexpressions", PassGroup.PRE_PLACEMENT, 300, merge_common_subexpressions),
    ("pruning", PassGroup.PRE_PLACEMENT, 400, prune),  # After the others, to take what they leave unused.
    ("placement", PassGroup.PRE_PLACEMENT, LAST_PHASE, place),
    ("fusion", PassGroup.POST_PLACEMENT, 100, fuse),
    ("elementwise_fusion", PassGroup.POST_PLACEMENT, 200, fuse_chains),
    ("memory_order", PassGroup.POST_PARTITIONING, LAST_PHASE - 1, order_for_memory),
    ("buffer_reuse", PassGroup.POST_PARTITIONING, LAST_PHASE, reuse_buffers),
]:
    register(_OnEveryGraph(*_arguments))
