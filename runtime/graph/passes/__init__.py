"""The passes that optimize a traced function, and the registry that orders them.

The passes run once for each trace, at its first call. `disable_passes` takes their names, or True for all. With
all off, the op counts are the eager ones, but for the `Shape` and `SumToShape` ops that a size unknown when
tracing needs. With them on, a `tw.identity` outside a `tw.device` scope is dropped, and so copies nothing.

- `constant_folding` (PRE_PLACEMENT, 100): Computes ops of constants, up to 1 MiB each, without counting them or
  meeting a fault. An op at which NaN or infinity begins stays.
- `simplification` (PRE_PLACEMENT, 200): Drops `x * 1`, `-(-x)`, identities, needless reshapes and transposes. It
  changes no bit, so `x * 0` and a float's `x + 0` stay.
- `common_subexpressions` (PRE_PLACEMENT, 300): Computes equal ops once.
- `pruning` (PRE_PLACEMENT, 400): Drops what nothing needs, and so any error that it would have raised.
- `placement` (PRE_PLACEMENT, last): Gives colocated nodes one device.
- `fusion` (POST_PLACEMENT, 100): Makes MatMul, BiasAdd and an activation one `_FusedMatMul`, counted under that
  name.
- `elementwise_fusion` (POST_PLACEMENT, 200): Makes up to 16 elementwise ops on 8,192 floats or more one
  `_FusedElementwise`, counted under that name with the FLOPs of its parts. Results keep every bit.
- `memory_order` (POST_PARTITIONING, next to last): Runs ops that free memory early and ops that take it late, if
  that lowers the peak by 256 KiB. No op moves past a side effect.
- `buffer_reuse` (POST_PARTITIONING, last): Lets most elementwise and fused ops write over an input that nothing
  else holds.

Neither fusion joins ops of different layers, and a fault finds a fused op by the name of any of its parts. Under
a numerics watch or an executor, and in a context with several devices, the parts of a `_FusedElementwise` run one
by one.

A pass of your own is an object with `name`, `group`, `phase` and `run(graph)`. Register it in code, or publish
its class under its name as an entry point in the group `tapewatch.passes`. What is missing is named in a
FAILED_PRECONDITION.

    class SquareByProduct:
        name, group, phase = "square_by_product", passes.PassGroup.PRE_PLACEMENT, 0

        def run(self, graph):
            def visit(node):
                return graph.add_node("Mul", node.inputs * 2).outputs if node.type == "Square" else None

            graph.rewrite(visit)

    passes.register(SquareByProduct())

After each pass the graph is checked. One that drops or reorders a stateful op, or leaves a graph that cannot run,
fails with INTERNAL. A failed pass is counted and leaves nothing behind, so the next call starts again from the
trace.
"""

from . import builtin as _builtin  # noqa: F401
from .injection import FunctionErrorInjectionPass, GraphErrorInjectionPass
from .registry import OptimizationPass, PassGroup, Registration, register, registered, unregister

__all__ = [
    "FunctionErrorInjectionPass", "GraphErrorInjectionPass", "OptimizationPass", "PassGroup", "Registration",
    "register", "registered", "unregister",
]  # fmt: skip
