"""`--model FILE.py:NAME` and `--model MODULE:NAME`."""

import importlib.machinery
import importlib.util
import operator
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...runtime import Module
    from ...runtime.training import Dataset


class ModelError(Exception):
    pass


def build_model(given: str, data: "Dataset") -> "Module":
    """Imports the user's function, and calls it with the data set."""
    from ... import runtime as tw

    if given in ("mlp", "cnn"):
        return getattr(tw.training, given)(data)  # type: ignore[no-any-return]
    place, _, name = given.rpartition(":")
    is_file = place.endswith(".py")
    if is_file and not os.path.isfile(place := os.path.expanduser(place)):
        raise ModelError(f"--model: there is no file {place}")
    # As under `python FILE.py` or `python -m MODULE`, what lies beside it can be imported.
    sys.path.insert(0, os.path.dirname(os.path.abspath(place)) if is_file else os.getcwd())
    try:
        module = _import_file(place) if is_file else importlib.import_module(place)
        try:
            make = operator.attrgetter(name)(module)
        except AttributeError:
            raise ModelError(f"--model: {place} has no function {name!r}") from None
        if isinstance(make, tw.Module) or not callable(make):
            raise ModelError(f"--model: {name} must be a function that takes the data set and gives a layer")
        model = make(data)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"--model {given}: {explain(error)}") from error
    if not (isinstance(model, tw.Module) and callable(model)):
        raise ModelError(f"--model: {name} must give a layer, but gave {model!r:.60}")
    return model


def _import_file(path: str) -> ModuleType:
    """Under a name of its own, so that a `model.py` or `random.py` hides no other module."""
    loader = importlib.machinery.SourceFileLoader("_tapewatch_model", os.path.abspath(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader))
    module.__file__, sys.modules[loader.name] = loader.path, module
    loader.exec_module(module)
    return module


def explain(error: Exception) -> str:
    """The error, with the innermost line that is neither ours nor Python's."""
    ours = Path(__file__).parents[2]
    skipped = (
        *(os.path.join(ours, part, "") for part in ("cli", "jobs", "runtime")),
        os.path.dirname(os.__file__),
        "<",
    )
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(skipped) and not frame.filename.endswith(".pyx")
    ]
    where = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
