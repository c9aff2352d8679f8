"""Every built-in metric, in one file for each area. Their names, labels and bucket limits are public API.

Durations are samplers in seconds, moments are double gauges named `…_timestamp`, and no label is a Python
keyword. A run's name and rank describe the process, so they are never labels here.
"""

# ruff: noqa: F403, I001 - the areas are gathered whole, in the order in which the manual lists them.
from ..builtin import LABEL_VALUES as LABEL_VALUES, Builtin
from ..descriptor import MetricDescriptor
from ..registry import CollectionRegistry
from .training import *
from .jobs import *
from .gpu import *
from .runtime import *
from .layers import *
from .kernels import *
from .xla import *
from .data import *
from .adapters import *
from .exporting import *

__all__ = ["descriptors"]

BUILTINS = [value for value in list(globals().values()) if isinstance(value, Builtin)]
REASONS = {each.name: each.label_values["reason"] for each in BUILTINS if "reason" in each.label_values}
_BY_NAME = {each.name: each for each in BUILTINS}


def descriptors() -> dict[str, MetricDescriptor]:
    """The definition of every built-in metric, by name."""
    scratch = CollectionRegistry()
    return {builtin.name: builtin.on(scratch).descriptor for builtin in BUILTINS}


def possible_values(name: str, label: str) -> set[str] | None:
    """The values that a label of this built-in metric can take, where they are known."""
    return _BY_NAME[name].label_values.get(label, LABEL_VALUES.get(label))
