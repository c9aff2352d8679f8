from ....core.opdef import Array

AVAILABLE: bool
WIDTH: int

wide_vectors: bool

def convolve(images: Array, frame: tuple[int, ...], pixels: Array, taps: Array, filters: Array) -> Array: ...
def filter_gradient(images: Array, frame: tuple[int, ...], pixels: Array, taps: Array, g: Array) -> Array: ...
