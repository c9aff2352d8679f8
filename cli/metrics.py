"""`tapewatch metrics`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from ..monitoring import MetricDescriptor, catalogue, naming


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def metrics(
    word: Annotated[
        str, typer.Argument(help="List only the metrics whose name or description holds this.")
    ] = "",
    format: Annotated[Format, typer.Option(help="How to print the list.")] = Format.TEXT,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """List the built-in metrics."""
    chosen = [
        metric
        for metric in catalogue.descriptors().values()
        if word.lower() in f"{metric.name} {naming.prometheus_name(metric)} {metric.description}".lower()
    ]
    if not chosen:
        raise typer.BadParameter(f"no built-in metric matches {word!r}")
    if as_json or format is Format.JSON:
        print(json.dumps([_fields(metric) for metric in chosen], indent=2))
    elif format is Format.MARKDOWN:
        print("| Name | In Prometheus | Kind | Labels | Meaning |\n|---|---|---|---|---|")
        for metric in chosen:
            labels = ", ".join(f"`{label}`" for label in metric.label_names)
            cells = f"`{metric.name}`", f"`{naming.prometheus_name(metric)}`", metric.kind_name, labels
            print(f"| {' | '.join(cells)} | {metric.description} |")
    else:
        for metric in chosen:
            labels = f"{{{', '.join(metric.label_names)}}}" if metric.label_names else ""
            print(f"{metric.name}  ({metric.kind_name})\n    {naming.prometheus_name(metric)}{labels}")
            print(f"    {metric.description}")


def _fields(metric: MetricDescriptor) -> dict[str, object]:
    return {
        "name": metric.name,
        "kind": metric.kind_name,
        "unit": metric.unit,
        "labels": metric.label_names,
        "description": metric.description,
        "bucket_limits": metric.bucket_limits,
        "prometheus_name": naming.prometheus_name(metric),
        "otlp_name": naming.otlp_name(metric),
    }
