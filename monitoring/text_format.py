"""Parses a scraped page, for `tapewatch top` and the test tools."""

import sys

from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families

ACCEPT = {"accept": "text/plain; version=0.0.4"}


def parse(text: str) -> list[Metric]:
    """Raises ValueError for any page that cannot be used."""
    try:
        families = list(text_string_to_metric_families(text))
    except Exception as error:  # The parser raises whatever its input leads it into.
        raise ValueError("the reply is not in the Prometheus text format") from error
    for family in families:
        for sample in family.samples:
            if isinstance(sample.value, int) and abs(sample.value) > sys.float_info.max:
                raise ValueError(f"the value of {sample.name[:200]!r} is too large for a 64-bit float")
    return families
