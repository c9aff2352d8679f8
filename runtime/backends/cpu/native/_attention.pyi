from ....core.opdef import Array

def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    seed: Array,
    g: Array | None = None,
    *,
    scale: float,
    causal: bool,
    rate: float,
) -> Array | tuple[Array, Array, Array] | None: ...
