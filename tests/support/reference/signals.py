"""The pages of metrics, alerts and drills, from their declarations."""

import ast
import inspect
import itertools
from pathlib import Path

from tapewatch.cli.drill.scenarios import DRILLS
from tapewatch.grafana import alerts as rules
from tapewatch.grafana.recorder import Recorder
from tapewatch.monitoring import catalogue, naming
from tapewatch.monitoring.thresholds import Thresholds

from . import table


def metrics():
    yield "# Built-in metrics"
    yield (
        "`tapewatch metrics [WORD]` prints this list, and `--json` adds the OTLP names and the bucket limits. Names,\n"
        "labels and bucket limits are public API.\n\n"
        "A sampler is a histogram. Durations are in seconds, and a `…_timestamp` gauge is a Unix time. A gauge has no\n"
        "series until its first value. A run's name is a [resource attribute](../exporting.md#telling-runs-apart).\n"
        "`tapewatch run` adds the label `rank`. `code` is a status code such as `INTERNAL`, and `device` is a short\n"
        "name such as `CPU:0`."
    )
    groups = {}
    for name, metric in catalogue.descriptors().items():
        names = f"`{name}`<br>`{naming.prometheus_name(metric)}`"
        labels = ", ".join(_label(name, label) for label in metric.label_names)
        groups.setdefault(name.split("/")[2], []).append(
            (names, metric.kind_name, labels, metric.description)
        )
    for group, rows in sorted(groups.items()):
        yield f"## {group}"
        yield table(["Name, and name in Prometheus", "Kind", "Labels", "Meaning"], rows)


def _label(metric, label):
    """With its values, if they are few and known."""
    users_add_values = label in ("device", "op", "pass_name")
    values = None if users_add_values else catalogue.possible_values(metric, label)
    return f"`{label}` ({', '.join(sorted(values))})" if values and len(values) <= 12 else f"`{label}`"


def alerts():
    limits = Thresholds()
    yield "# Alerts and thresholds"
    yield "## Thresholds"
    yield "Times are in seconds. `tapewatch dashboards` and `tapewatch report` take others as `--set NAME=VALUE`."
    body = ast.parse(inspect.getsource(Thresholds)).body[0].body
    rows = [
        (f"`{field.target.id}`", getattr(limits, field.target.id), docstring.value.value)
        for field, docstring in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign)
    ]
    yield table(["Name", "Default", "Meaning"], rows)
    yield "## Alerts"
    yield "These are the rules with the default thresholds. The runbook says what each means and what to do."
    for alert in rules.alerts(limits, Recorder(limits)):
        when = f"once this has held for {alert.lasting} seconds" if alert.lasting else "as soon as this holds"
        yield f"### {rules.PREFIX}{alert.name}"
        yield f"Its severity is `{alert.severity}` ([runbook](../runbook.md#{alert.name.lower()})). It fires {when}:"
        yield f"```promql\n{alert.expr}\n```"


def drills():
    yield "# Drills"
    yield "`tapewatch drill NAME` runs one of these [drills](../faults.md#drills). It is skipped without what it needs."
    rows = [
        (
            f"`{name}`",
            drill.fault,
            "None may fire" if drill.silent else drill.alert or "",
            ", ".join(f"`{Path(need).name}`" for need in [*drill.needs, *drill.launcher[:1]]),
        )
        for name, drill in DRILLS.items()
    ]
    yield table(["Drill", "Fault", "Alert", "Needs"], rows)
