"""The attributes that describe this process: OTLP's resource, and Prometheus's `target_info`."""

import functools
import os
import uuid
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from ..monitoring import naming
from .arguments import pairs_in
from .errors import ExporterError
from .health import log

Attributes: TypeAlias = Mapping[str, str | bool | int | float]

INSTANCE_ID = "service.instance.id"


def resolve(given: Attributes | None) -> Attributes:
    """The defaults, overridden by OpenTelemetry's variables, overridden by `given`."""
    if not isinstance(given, Mapping | None):
        raise ExporterError(f"resource must be a mapping of attributes, not {type(given).__name__}")
    attributes: dict[str, str | bool | int | float] = {
        "service.name": "tapewatch",
        INSTANCE_ID: _instance_id(os.getpid()),
    }
    # The SDK would parse these too, but serving Prometheus should not cost the SDK's import.
    try:
        attributes.update(pairs_in("OTEL_RESOURCE_ATTRIBUTES"))
    except ExporterError as error:  # The specification says to report it and go on.
        log.warning("%s. It is ignored.", error)
    if name := os.environ.get("OTEL_SERVICE_NAME"):
        attributes["service.name"] = name
    attributes.update(given or {})
    for key, value in attributes.items():
        _check(key, value)
    return attributes


def as_labels(attributes: Attributes) -> dict[str, str]:
    """Keys that come out alike share a label, with their values joined, as the compatibility rules say."""
    values = defaultdict(list)
    for key, value in sorted(attributes.items()):
        label = naming.sanitize(key)
        text = str(value).lower() if isinstance(value, bool) else str(value)
        values[label if label[:1].isalpha() else f"key_{label}"].append(text)
    return {label: ";".join(texts) for label, texts in values.items()}


@functools.cache
def _instance_id(pid: int) -> str:
    """One for all of a process's exporters. A forked child has another pid, and so gets its own."""
    return str(uuid.uuid4())


def _check(key: object, value: object) -> None:
    if not isinstance(key, str) or not key:
        raise ExporterError(f"a resource attribute needs a name, got {key!r}")
    if not isinstance(value, str | int | float) or (isinstance(value, int) and abs(value) >= 2**63):
        raise ExporterError(
            f"resource attribute {key!r} must be a str, a bool, a float or an int of 64 bits, got {value!r}"
        )
    try:
        f"{key}{value}".encode()
    except UnicodeEncodeError:
        raise ExporterError(f"resource attribute {key!a} is not valid UTF-8: {value!a}") from None
