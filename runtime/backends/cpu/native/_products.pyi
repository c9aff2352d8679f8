from collections.abc import Sequence

from ....core.opdef import Array

class Plan:
    def __init__(
        self,
        products: Sequence[Sequence[int]],
        a_shape: Sequence[int],
        b_shape: Sequence[int],
        out_shape: Sequence[int],
    ) -> None: ...
    def run(self, a: Array, b: Array) -> Array: ...

def product(a: Array, b: Array) -> Array: ...
def matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array: ...
