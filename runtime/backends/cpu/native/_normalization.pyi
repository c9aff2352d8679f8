from ....core.opdef import Array

def layer_norm(
    x: Array, scale: Array, offset: Array | None = None, *, epsilon: float, out: Array | None = None
) -> Array | None: ...
def layer_norm_grad(
    g: Array, x: Array, scale: Array, *, epsilon: float, centers: bool = True, out: Array | None = None
) -> tuple[Array, ...] | None: ...
def batch_norm(
    x: Array, scale: Array, offset: Array, *, epsilon: float, out: Array | None = None
) -> tuple[Array, Array, Array] | None: ...
def batch_norm_grad(
    g: Array, x: Array, scale: Array, *, epsilon: float, out: Array | None = None
) -> tuple[Array, Array, Array] | None: ...
