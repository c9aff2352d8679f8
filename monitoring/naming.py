"""The names under which a metric is exported.

They live here, below the exporters, so that a clash is refused when the metric is declared rather than found
in a scrape. The Prometheus name is what the OpenTelemetry compatibility rules make of the OTLP name and unit.
"""

import re

from .descriptor import MetricDescriptor, ValueType

STRING_VALUE_LABEL = "value"
QUANTILE_LABEL = "quantile"

_UNITS = {
    "d": "days", "h": "hours", "min": "minutes", "s": "seconds",
    "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds",
    "By": "bytes", "KiBy": "kibibytes", "MiBy": "mebibytes", "GiBy": "gibibytes", "TiBy": "tibibytes",
    "kBy": "kilobytes", "KBy": "kilobytes", "MBy": "megabytes", "GBy": "gigabytes", "TBy": "terabytes",
    "m": "meters", "V": "volts", "A": "amperes", "J": "joules", "W": "watts", "g": "grams",
    "Cel": "celsius", "Hz": "hertz", "%": "percent",
}  # fmt: skip
_PER_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year"}
_ADDED_LABELS = {
    ValueType.HISTOGRAM: ("le", "a sampler's buckets"),
    ValueType.PERCENTILES: (QUANTILE_LABEL, "a percentile sampler's points"),
    ValueType.STRING: (STRING_VALUE_LABEL, "a string gauge's text"),
}


def sanitize(name: str) -> str:
    """A metric or label name in the characters that every Prometheus accepts."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def prometheus_unit(unit: str) -> str:
    """`s` is `seconds` and `By/s` is `bytes_per_second`. Annotations such as `{request}` vanish."""
    main, per = _unit_parts(unit)
    return sanitize(_UNITS.get(main, main) + (f"_per_{_PER_UNITS.get(per, per)}" if per else ""))


def prometheus_family(descriptor: MetricDescriptor) -> str:
    """The name with its unit, but without a counter's `_total` or a string gauge's `_info`."""
    name = sanitize(descriptor.name).removesuffix(_kind_suffix(descriptor))
    unit = prometheus_unit(descriptor.unit)
    return name if not unit or name.endswith(f"_{unit}") else f"{name}_{unit}"


def prometheus_name(descriptor: MetricDescriptor) -> str:
    """The name to query. A sampler's series add `_bucket`, `_sum` and `_count` to it."""
    return prometheus_family(descriptor) + _kind_suffix(descriptor)


def otlp_name(descriptor: MetricDescriptor) -> str:
    name = descriptor.name.removeprefix("/").replace("/", ".")
    if descriptor.value_type is ValueType.STRING and not sanitize(name).endswith("_info"):
        return f"{name}_info"
    return name


def exported_names(descriptor: MetricDescriptor) -> list[str]:
    """Every name that the metric occupies on either route, each as a phrase for an error message."""
    family = prometheus_family(descriptor)
    suffixes = ["", _kind_suffix(descriptor)]
    if descriptor.is_counter:
        suffixes += ["_created"]
    elif descriptor.value_type is ValueType.HISTOGRAM:
        suffixes += ["_bucket", "_sum", "_count", "_created"]
    names = [f"{family}{suffix} in Prometheus" for suffix in dict.fromkeys(suffixes)]
    return [*names, f"{otlp_name(descriptor).lower()} in OTLP"]


def check_exportable(descriptor: MetricDescriptor) -> None:
    """Refuses a metric whose labels would clash, with each other or with those that exporting adds."""
    name = descriptor.name
    if prometheus_family(descriptor) in ("target", "target_info"):
        raise ValueError(f"{name} clashes with target_info, under which exporters describe the process")
    if descriptor.value_type is ValueType.STRING and descriptor.unit:
        raise ValueError(f"{name}: a string gauge has no unit, got {descriptor.unit!r}")
    taken = dict.fromkeys(("job", "instance"), "the label with which Prometheus identifies a target")
    if descriptor.value_type in _ADDED_LABELS:
        label, use = _ADDED_LABELS[descriptor.value_type]
        taken[label] = f"the label {label!r} that carries {use}"
    for label in descriptor.label_names:
        exported = sanitize(label)
        if exported.startswith("otel_scope_"):
            raise ValueError(f"{name}: label {label!r} clashes with OpenTelemetry's otel_scope_* labels")
        if exported in taken:
            raise ValueError(f"{name}: label {label!r} clashes with {taken[exported]}; rename it")
        taken[exported] = f"label {label!r}, as both are exported as {exported}"


def difference_between_routes(descriptor: MetricDescriptor) -> str | None:
    """A warning, if Prometheus would store the metric under other names by OTLP than by a scrape."""
    names = [(prometheus_name(descriptor), _translated_name(descriptor))]
    for label in descriptor.label_names:
        names.append((f"label {sanitize(label)}", f"label {re.sub('[^A-Za-z0-9_]', '_', label)}"))
    for scraped, translated in names:
        if scraped != translated:
            return (
                f"{descriptor.name} reaches Prometheus with {scraped} when scraped, but with {translated} through "
                "OTLP. For one spelling by both routes, leave the unit and the word 'total' out of the name, and "
                "join the words of a label with single underscores."
            )
    return None


def _translated_name(descriptor: MetricDescriptor) -> str:
    """What Prometheus's OTLP translator gives. Unlike the specification, it looks for a suffix anywhere in a name."""
    words = sanitize(otlp_name(descriptor)).split("_")
    main, per = _unit_parts(descriptor.unit)
    unit = sanitize(main if main == "kBy" else _UNITS.get(main, main))  # It knows only KBy.
    if unit and unit not in words:
        words.append(unit)
    if per:
        words += ["per", _PER_UNITS.get(per, per)]
    if descriptor.is_counter:
        words = [*(word for word in words if word != "total"), "total"]
    return "_".join(words)


def _unit_parts(unit: str) -> tuple[str, str]:
    main, _, per = re.sub(r"\{\w+\}|^1", "", unit).partition("/")
    return main, per


def _kind_suffix(descriptor: MetricDescriptor) -> str:
    if descriptor.is_counter:
        return "_total"
    return "_info" if descriptor.value_type is ValueType.STRING else ""
