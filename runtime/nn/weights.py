"""Setting a module's variables from values that have names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.conversion import convert_to_tensor
from ..errors import InvalidArgumentError
from ..variables import Variable

_LISTED = 8


class WeightsReport(NamedTuple):
    """What did not fit. Its text lists the first few of each kind."""

    missing: list[str]
    """The paths of variables for which there was no value."""
    unused: list[str]
    """The names of values for which there was no variable."""
    misshapen: dict[str, str]
    """For each value of another shape, or of a type that does not convert, how it differs."""

    def __str__(self) -> str:
        kinds = {
            "missing": self.missing,
            "unused": self.unused,
            "misshapen": [f"{name} ({how})" for name, how in self.misshapen.items()],
        }
        lines = [
            f"{len(names)} {kind}: {', '.join(names[:_LISTED])}{', ...' if len(names) > _LISTED else ''}"
            for kind, names in kinds.items()
            if names
        ]
        return "\n".join(lines) or "every variable has its value"


def load_weights(
    variables: Mapping[str, Variable], weights: Mapping[str, Any], strict: bool, is_built: bool
) -> WeightsReport:
    if not isinstance(weights, Mapping):
        raise TypeError(
            f"load_weights takes a mapping of names to values, got {type(weights).__name__}. "
            "To read a file, use tw.train.load_checkpoint"
        )
    names: dict[str, str] = {}
    report = WeightsReport([], [], {})
    for name in weights:
        path = name if name in variables else str(name).replace(".", "/")
        if path not in variables:
            report.unused.append(str(name))
        elif names.setdefault(path, name) != name:
            raise InvalidArgumentError(
                f"load_weights: both {names[path]!r} and {name!r} name the variable {path}"
            )
    report.missing.extend(path for path in variables if path not in names)

    values = []
    for path, name in names.items():
        variable, array = variables[path], np.asarray(weights[name])
        wanted = variable.dtype.as_numpy_dtype
        if not variable.shape.is_compatible_with(array.shape):
            report.misshapen[name] = f"{array.shape} for a variable of shape {variable.shape}"
        elif not np.can_cast(array.dtype, np.float64 if variable.dtype.is_floating else wanted, "same_kind"):
            report.misshapen[name] = f"{array.dtype} for a variable of {variable.dtype.name}"
        else:
            values.append((variable, array))

    if (strict and any(report)) or (not is_built and not values):
        advice = "" if is_built else "\nSome layers have no variables yet. Call the model once first."
        raise InvalidArgumentError(
            f"load_weights: the weights do not fit, so none was loaded.\n{report}{advice}"
        )
    for variable, array in values:
        variable.assign(convert_to_tensor(np.asarray(array, variable.dtype.as_numpy_dtype, order="C")))
    return report
