from ....core.opdef import Array

def sparse_cross_entropy(
    logits: Array, labels: Array, g: Array | None = None, out: Array | None = None
) -> Array: ...
