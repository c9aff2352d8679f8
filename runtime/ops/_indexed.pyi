from ..eager.opdef import Array

AVAILABLE: bool
WIDTH: int

def product(a: Array, rows: Array, columns: Array, b: Array, out: Array, add: bool) -> None: ...
