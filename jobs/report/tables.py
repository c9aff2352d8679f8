"""The rows of a report. Figures that were not measured are None."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...monitoring.layers import NONE, ROOT
from ...monitoring.phase_names import PHASES
from .training import Training
from .units import ratio

Row = dict[str, Any]

LAYER_PHASES = ("forward", "backward", "update")
_LAYER_GAUGES = ("saved_activations", "gradient_norm", "weight_norm", "update_ratio", "dead_units")
_MEMORY_KINDS = ("weights", "optimizer_state", "gradients", "activations")


def layer_time(totals: Mapping[str, float]) -> float:
    return sum(totals.get(phase, 0) for phase in LAYER_PHASES)


def layer_name(row: Mapping[str, Any]) -> str:
    root, layer = row["root"], row["layer"]
    if root == NONE:
        return "(outside any layer)" if layer == NONE else str(layer)
    return str(root) if layer in (ROOT, root) else f"{root}/{layer}"


def by_path(rows: Iterable[Row]) -> list[Row]:
    """With blocks/2 before blocks/10, so that a trend with depth shows."""
    return sorted(rows, key=lambda row: re.sub(r"\d+", lambda digits: digits[0].zfill(9), layer_name(row)))


def phases(training: Training) -> list[Row]:
    times = training.final.phases
    return [
        {"phase": phase, "seconds": times[phase], "share": times[phase] / sum(times.values())}
        for phase in PHASES
        if times.get(phase)
    ]


def layers(training: Training) -> list[Row]:
    """The costliest first."""
    total = sum(layer_time(totals) for _, _, totals, _ in training.detail.layers)
    rows: list[Row] = [
        {
            "root": root,
            "layer": path,
            "seconds": layer_time(totals),
            "share": ratio(layer_time(totals), total),
            **{name: totals.get(name) for name in (*LAYER_PHASES, "flops")},
            **{name: gauges.get(name) for name in _LAYER_GAUGES},
        }
        for root, path, totals, gauges in training.detail.layers
    ]
    return sorted(rows, key=lambda row: -row["seconds"])


def ops(training: Training) -> list[Row]:
    """The costliest first. `utilization` is of whichever peak, FLOPs or bytes, the op came nearer to."""
    detail, rows = training.detail, []
    total = sum(totals.get("time", 0) for totals in detail.ops.values())
    for op, totals in detail.ops.items():
        seconds = totals.get("time", 0)
        reached = {
            bound: ratio(totals.get(key), seconds * detail.gauges.get(peak, 0)) or 0
            for bound, key, peak in (
                ("compute", "flops", "peak_flops"),
                ("memory", "bytes", "peak_bandwidth"),
            )
        }
        bound = max(reached, key=reached.__getitem__)
        row: Row = {"op": op, "seconds": seconds, "share": ratio(seconds, total)}
        row |= {name: totals.get(name) for name in ("runs", "flops", "bytes")}
        rows.append(row | {"bound": bound if reached[bound] else None, "utilization": reached[bound] or None})
    return sorted(rows, key=lambda row: -row["seconds"])


def memory(training: Training) -> Row:
    """In bytes, of the rank that had most."""
    peaks = {kind: _peak(training, kind, *training.memory(kind)) for kind in ("resident", "tensor_peak")}
    held = {kind: training.detail.gauges[kind] for kind in _MEMORY_KINDS if training.detail.gauges.get(kind)}
    return {"peak_resident": peaks["resident"], "peak_tensors": peaks["tensor_peak"], "by_kind": held}


def ranks(training: Training) -> list[Row]:
    rows = []
    for rank in filter(str.isdecimal, training.ranks):
        span = training.warm(rank)
        rows.append(
            {
                "rank": int(rank[:18]),
                "steps": int(training.whole(rank).totals["steps"]),
                "step_seconds": ratio(span.totals["step_time"], span.totals["steps"]),
                "data_wait_share": ratio(span.totals["data_wait"], span.seconds),
                "peer_wait_share": ratio(span.totals["peer_wait"], span.seconds),
                "loss": training.last.ranks[rank].gauges.get("loss"),
                "peak_resident": _peak(training, "resident", rank),
            }
        )
    return rows


def _peak(training: Training, kind: str, *ranks: str) -> float | None:
    series = training.memory(kind)
    return max((size for rank in ranks for _, size in series.get(rank, ())), default=None)
