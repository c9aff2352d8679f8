from collections.abc import Sequence

import numpy as np

from ....core.opdef import Array

class Chain:
    def __init__(self, input_count: int, steps: list[tuple[np.ufunc | str, Sequence[int]]]) -> None: ...
    def __call__(self, *arrays: Array, out: Array | None = None) -> Array | None: ...
