"""All that a report says, as the data of `summary.json`."""

import json
import math
from collections.abc import Iterator
from typing import Any

from ...monitoring.thresholds import Thresholds
from . import tables
from .training import Training
from .units import duration, ratio, share
from .verdicts import Finding, findings

VERSION = 1
_LAYERS_IN_A_TERMINAL = 3

Summary = dict[str, Any]


def summarize(training: Training, limits: Thresholds) -> Summary:
    record, ending, totals = training.record, training.record.ending, training.last.ranks.values()
    first, *others = findings(training, limits) or [Finding("", ["No training step was seen."], [])]
    step_to_step = training.step_to_step()
    counts = {key: sum(rank.totals.get(key, 0) for rank in totals) for key in ("examples", "tokens")}
    return {
        **first._asdict(),
        "verdict": first.verdict or None,
        "other_findings": [finding._asdict() for finding in others],
        "version": VERSION,
        "program": record.header.program,
        "name": record.header.name,
        "started": record.header.started,
        "seconds": ending.time if ending else training.last.time,
        "state": ending.state if ending else "running" if record.is_open else "vanished",
        "exit_code": ending and ending.exit_code,
        "cause": (ending and ending.cause) or None,
        "first_failed_rank": ending and ending.rank,
        "restarts": training.restarts,
        "model": training.final.model,
        "steps": training.steps,
        "loss": training.final.gauges.get("loss"),
        "step_to_step_seconds": step_to_step,
        **{
            f"{key}_per_second": ratio(ratio(count or None, training.steps), step_to_step)
            for key, count in counts.items()
        },
        "flop_utilization": training.detail.gauges.get("flop_utilization"),
        "phases": tables.phases(training),
        "layers": tables.layers(training),
        "ops": tables.ops(training),
        "memory": tables.memory(training),
        "ranks": tables.ranks(training),
        "errors": [
            {"metric": metric, "labels": labels, "count": int(count)}
            for metric, labels, count in training.detail.errors
        ],
        "traceback": ending.traceback if ending else [],
        "stalls": [stall._asdict() for stall in record.stalls],
        "damaged_lines": record.damaged_lines,
    }


def as_json(value: object) -> str:
    """JSON has no NaN or infinity, so those become null."""
    return json.dumps(_finite(value), indent=1, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def in_brief(summary: Summary) -> Iterator[str]:
    """For a terminal."""
    yield f"verdict: {summary['verdict'] or 'none'}"
    yield from (f"  {line}" for line in summary["evidence"])
    yield from (f"  Try: {line}" for line in summary["advice"][:1])
    for finding in summary["other_findings"]:
        yield f"  Also {finding['verdict']}: {finding['evidence'][0]}"
    if costliest := [row for row in summary["layers"][:_LAYERS_IN_A_TERMINAL] if row["share"]]:
        yield "costliest layers:"
        for row in costliest:
            yield f"  {share(row['share']):>5} {duration(row['seconds']):>9}  {tables.layer_name(row)}"
