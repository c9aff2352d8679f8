"""One lowering for each op, by family. Importing this fills the table."""

from . import elementwise, indexing, products, reductions, shaping, windows  # noqa: F401
