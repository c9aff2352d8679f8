"""Books a compiled function's ops, by type and by layer, from how often the device says that each region ran."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core._layers import LayerPath
from ...core.opdef import Array
from ...execution.device import Device
from .lowering import Ledger, Work

Place = tuple[str, str, str]
"""A root, a layer and a phase."""


class Tally:
    """For one executable, as one layer calls it."""

    def __init__(self, ledger: Ledger, device: Device, caller: LayerPath, variables: Sequence[Any]) -> None:
        self.caller, table = caller, device._samples.table
        self.places = [self._shares(work, device, variables) for work in ledger.work]
        by_op: dict[Any, Array] = defaultdict(lambda: np.zeros((ledger.regions, 3)))
        by_layer: dict[Place, Array] = defaultdict(lambda: np.zeros((ledger.regions, 3)))
        for work, shares in zip(ledger.work, self.places, strict=True):
            amounts = np.zeros(3) if work.is_repeat else np.array([work.flops, work.bytes, 1])
            by_op[work.op][work.region] += amounts
            for place, share in shares:
                by_layer[place][work.region] += share * amounts
        self._ops = [device._cells(op) for op in by_op]
        self._layers = [table.meters(*place) for place in by_layer]
        self._amounts = np.array([*by_op.values(), *by_layer.values()]).reshape(-1, ledger.regions, 3)

    def _shares(self, work: Work, device: Device, variables: Sequence[Any]) -> list[tuple[Place, float]]:
        """As on the CPU, an optimizer's one op is shared among the layers by the sizes of their variables."""
        if not work.weights:
            layer = self.caller.follow(work.layer)
            return [((layer.root, layer.label, "backward" if layer.is_backward else "forward"), 1.0)]
        owners = [device._samples.table.owner(variables[at]) for at in work.weights]
        total = sum(owner.size for owner in owners)
        return [((*owner.labels, "update"), owner.size / total) for owner in owners]

    def book(self, runs: Array) -> None:
        totals = iter((self._amounts * runs[:, None]).sum(1).tolist())
        for (executions, _, flops, moved), amounts in zip(self._ops, totals, strict=False):
            flops.increase_by(amounts[0])
            moved.increase_by(amounts[1])
            executions.increase_by(int(amounts[2]))
        for meters, amounts in zip(self._layers, totals, strict=True):
            meters.record(0, *amounts)
