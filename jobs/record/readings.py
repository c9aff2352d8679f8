"""Picks what a record keeps from the metrics. Nothing else gets into one, so neither does a secret."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...monitoring import CollectedMetrics, Histogram
from ...monitoring import catalogue as c
from ...monitoring.builtin import Builtin
from ...monitoring.catalogue.failures import FAILURES
from .format import Detail, RankSample, Sample

_Names = dict[Builtin[Any], str]

_TOTALS: _Names = {
    c.TRAIN_STEPS: "steps", c.TRAIN_EXAMPLES: "examples", c.TRAIN_TOKENS: "tokens", c.TRAIN_FLOPS: "flops",
    c.TRAIN_STEP_DURATION: "step_time", c.TRAIN_DATA_WAIT: "data_wait", c.COLLECTIVE_WAIT: "peer_wait",
    c.TRAIN_NONFINITE_GRADIENTS: "nonfinite", c.NUMERICS_REPLAYS: "nonfinite",
    c.FUNCTION_TRACES: "compilations", c.TORCH_COMPILATIONS: "compilations", c.JAX_COMPILATIONS: "compilations",
    c.FUNCTION_TRACE_DURATION: "compile_time", c.PASS_DURATION: "compile_time",
    c.TORCH_COMPILE_DURATION: "compile_time", c.JAX_COMPILE_DURATION: "compile_time", c.RUN_RESTARTS: "restarts",
}  # fmt: skip
_GAUGES: _Names = {
    c.TRAIN_LOSS: "loss", c.TRAIN_GRADIENT_NORM: "gradient_norm", c.PROCESS_RESIDENT_MEMORY: "resident",
    c.TENSOR_LIVE: "tensors", c.TORCH_MEMORY_ALLOCATED: "tensors",
    c.TENSOR_PEAK: "tensor_peak", c.TORCH_MEMORY_PEAK: "tensor_peak",
}  # fmt: skip
_LAYER_GAUGES: _Names = {
    c.LAYER_SAVED_ACTIVATIONS: "saved_activations", c.LAYER_GRADIENT_NORM: "gradient_norm",
    c.LAYER_WEIGHT_NORM: "weight_norm", c.LAYER_UPDATE_RATIO: "update_ratio", c.LAYER_DEAD_UNITS: "dead_units",
}  # fmt: skip
_SAMPLED: _Names = {c.LAYER_SAMPLED_TIME: "sampled_time", c.LAYER_SAMPLED_FLOPS: "sampled_flops"}
_OP_TOTALS: _Names = {
    c.OP_DURATION: "time",
    c.OP_EXECUTIONS: "runs",
    c.OP_FLOPS: "flops",
    c.OP_BYTES: "bytes",
}
_PEAKS: _Names = {
    c.DEVICE_PEAK_FLOPS: "peak_flops", c.DEVICE_PEAK_BANDWIDTH: "peak_bandwidth",
    c.TRAIN_FLOP_UTILIZATION: "flop_utilization",
}  # fmt: skip
_OTHER_DETAILS = (
    c.LAYER_TIME,
    c.LAYER_FLOPS,
    c.TENSOR_HELD,
    c.TORCH_SAMPLED_OP_DURATION,
    c.TORCH_SAMPLED_STEPS,
)

SAMPLE_METRICS = [metric.name for metric in (*_TOTALS, *_GAUGES, c.TRAIN_PHASE_TIME)]
DETAIL_METRICS = [
    metric.name for metric in (*_LAYER_GAUGES, *_SAMPLED, *_OP_TOTALS, *_PEAKS, *_OTHER_DETAILS, *FAILURES)
]

_MAX_LAYERS, _MAX_OPS, _MAX_ERRORS, _MAX_TEXT = 2000, 500, 200, 200


def program(command: Sequence[str]) -> str:
    """Such as `python train.py`. Any argument may be a token, so only the names of scripts that exist are kept."""
    scripts = [word for word in command[1:] if re.search(r"\.(py|sh)$", word) and os.path.isfile(word)]
    return " ".join(os.path.basename(word) for word in (command[0], *scripts[:1]))[:_MAX_TEXT]


def _points(collected: CollectedMetrics, metric: Builtin[Any]) -> Iterator[tuple[Mapping[str, str], float]]:
    points = collected.point_set_map.get(metric.name)
    for point in points.points if points else ():
        yield point.labels, point.value.sum if isinstance(point.value, Histogram) else float(point.value)  # type: ignore[arg-type]


def sample(collected: CollectedMetrics, time: float) -> Sample:
    counts = Counter[str]()
    for labels, steps in _points(collected, c.TRAIN_STEPS):
        counts[labels["model"]] += int(steps)
    model = max(sorted(counts), key=counts.__getitem__, default=None)
    ranks: dict[str, RankSample] = defaultdict(lambda: RankSample(model, {}, {}, {}))

    def of_the_model(metric: Builtin[Any]) -> Iterator[tuple[RankSample, Mapping[str, str], float]]:
        """Zeros are left out to keep the record small, except that a loss of 0 is a result."""
        for labels, value in _points(collected, metric):
            if labels.get("model", model) == model and (value or metric is c.TRAIN_LOSS):
                yield ranks[labels.get("rank", "")], labels, value

    for metric, name in _TOTALS.items():
        for rank, _, value in of_the_model(metric):
            rank.totals[name] = round(rank.totals.get(name, 0) + value, 6)
    for metric, name in _GAUGES.items():
        for rank, _, value in of_the_model(metric):
            rank.gauges[name] = rank.gauges.get(name, 0) + value
    for rank, labels, value in of_the_model(c.TRAIN_PHASE_TIME):
        rank.phases[labels["phase"]] = round(rank.phases.get(labels["phase"], 0) + value, 6)
    return Sample(time, dict(ranks))


def lead(sample: Sample) -> str | None:
    """The lowest rank that has trained, which stands for the run."""
    trained = [rank for rank, each in sample.ranks.items() if each.totals.get("steps")]
    return min(trained, key=lambda rank: (not rank, len(rank), rank), default=None)


def detail(collected: CollectedMetrics, sample: Sample) -> Detail:
    steps = sum(rank.totals.get("steps", 0) for rank in sample.ranks.values())
    gauges: dict[str, float] = {}
    for metric, name in (_PEAKS | {c.TENSOR_HELD: ""}).items():
        for labels, value in _points(collected, metric):
            _keep_highest(gauges, name or labels["kind"], value)
    errors = [
        (metric.name, {key: text[:_MAX_TEXT] for key, text in labels.items()}, count)
        for metric in FAILURES
        for labels, count in _points(collected, metric)
        if count
    ]
    return Detail(
        sample.time, steps, _layers(collected), _ops(collected, steps), gauges, errors[:_MAX_ERRORS]
    )


def _layers(collected: CollectedMetrics) -> list[tuple[str, str, dict[str, float], dict[str, float]]]:
    layers: dict[tuple[str, str], tuple[dict[str, float], dict[str, float]]] = defaultdict(lambda: ({}, {}))
    for metric in c.LAYER_TIME, c.LAYER_FLOPS:
        for labels, value in _points(collected, metric):
            if value:
                totals = layers[labels["root"], labels["layer"]][0]
                key = labels["phase"] if metric is c.LAYER_TIME else "flops"
                totals[key] = round(totals.get(key, 0) + value, 7)
    for metric, name in (_LAYER_GAUGES | _SAMPLED).items():
        for labels, value in _points(collected, metric):
            key = f"{name}/{labels['phase']}" if metric in _SAMPLED else name
            _keep_highest(layers[labels["root"], labels["layer"]][1], key, value)
    return [(root, path, *figures) for (root, path), figures in layers.items()][:_MAX_LAYERS]


def _ops(collected: CollectedMetrics, steps: float) -> dict[str, dict[str, float]]:
    ops: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for metric, name in _OP_TOTALS.items():
        for labels, value in _points(collected, metric):
            if value:
                ops[labels["op"][:_MAX_TEXT]][name] += value
    # PyTorch's ops are timed in some steps only, which here stand for all.
    if sampled := sum(count for _, count in _points(collected, c.TORCH_SAMPLED_STEPS)):
        for labels, seconds in _points(collected, c.TORCH_SAMPLED_OP_DURATION):
            ops[labels["torch_op"][:_MAX_TEXT]]["time"] += seconds * steps / sampled
    return dict(sorted(ops.items(), key=lambda item: -item[1].get("time", 0))[:_MAX_OPS])


def _keep_highest(gauges: dict[str, float], name: str, value: float) -> None:
    """NaN counts as the highest, so that one rank's is not hidden by its peers' numbers."""
    if math.isnan(value) or value > gauges.get(name, -math.inf):
        gauges[name] = value
