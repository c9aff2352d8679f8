"""The labels of `/tapewatch/layer/*`, which the runtime and the adapters share."""

from collections import Counter
from collections.abc import Collection

NONE = "(none)"
"""The root and the layer of what runs outside any layer."""
ROOT = "(root)"
"""The layer of what the outermost layer does itself."""
OTHER = "(other)"
"""The root and the layer of models that came after the limit was reached."""

MAX_MODEL_LAYERS = 500
MAX_LAYERS = 2000
"""Pairs of root and layer in one registry."""

SAMPLE_EVERY = 100
"""Steps between looks at gradients, weights, dead units and saved activations."""

EVERY_VARIABLE = "TAPEWATCH_LAYERS_EVERY"
"""How `tapewatch run --layers-every` reaches the PyTorch adapter in the job."""

_MAX_LABEL = 200


def plain(name: str) -> str:
    """A user's name as a label value, which has to be short and valid as UTF-8."""
    return name[:_MAX_LABEL].encode(errors="replace").decode()


def folded(paths: Collection[str]) -> dict[str, str]:
    """The label of each of a model's module paths. If they are too many, the deepest get their parents' labels."""
    counts = Counter(path.count("/") for path in paths if path)
    depth, total = -1, 0
    for level in sorted(counts):
        total += counts[level]
        if total > MAX_MODEL_LAYERS:
            break
        depth = level
    known, labels = set(paths), {}
    for path in paths:
        label = "/".join(path.split("/")[: depth + 1])
        while label and label not in known:
            label = label.rpartition("/")[0]
        labels[path] = plain(label) or ROOT
    return labels
