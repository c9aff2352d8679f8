"""Where the time went, as the registry has it."""

from collections import defaultdict
from typing import NamedTuple

from ...monitoring import CollectionRegistry, Histogram, catalogue
from ..execution.context import context


class OpTime(NamedTuple):
    op: str
    executions: int
    seconds: float


def op_times(registry: CollectionRegistry | None = None) -> list[OpTime]:
    """Each op that has run, on all devices together, the costliest first."""
    name = catalogue.OP_DURATION.name
    durations = (registry or context().registry).collect_metrics(names=[name]).point_set_map.get(name)
    by_op: dict[str, list[Histogram]] = defaultdict(list)
    for point in durations.points if durations else ():
        by_op[point.labels["op"]].append(point.histogram_value)
    rows = [OpTime(op, sum(h.num for h in cells), sum(h.sum for h in cells)) for op, cells in by_op.items()]
    return sorted((row for row in rows if row.executions), key=lambda row: -row.seconds)
