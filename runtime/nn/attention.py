"""Attention."""

from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import shapes
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..ops.elementwise.arithmetic import cast
from ..ops.nn.attention import ATTENTION
from ..ops.nn.dropout import draw_seed
from ..ops.shaping import broadcast_to, expand_dims, reshape
from ..ops.sizes import size_of
from ..shapes import TensorSpec
from .layers import Dense, Dropout, channels, positive
from .module import Layer

_NO_SEED = np.zeros(2, np.int32)


class MultiHeadAttention(Layer):
    """Scaled dot-product attention over sequences of shape (batch, length, channels).

    The output has the query's shape, or `output_shape` channels.

    Call it as `layer(query, value, key, attention_mask=…, use_causal_mask=…)`. `value` is by default the query,
    and `key` the value. The mask is true where a query may look, and broadcasts to (batch, queries, keys). A query
    that may look nowhere gets only the output's bias. The variables are those of four `Dense` layers: `query`,
    `key`, `value` and `output`.

    The op `Attention` holds the scores of 64 queries at a time on each thread, so its memory is linear in the
    length. Its gradient uses one thread for each head of each example. Its FLOPs are those of two products
    forward and four backward, whatever the mask, as PyTorch's `FlopCounterMode` counts attention that is written
    in products.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.num_heads = positive(self, "num_heads", num_heads)
        self.key_dim = positive(self, "key_dim", key_dim)
        self.value_dim = self.key_dim if value_dim is None else positive(self, "value_dim", value_dim)
        self.output_shape = None if output_shape is None else positive(self, "output_shape", output_shape)
        self.use_bias = use_bias
        self.query, self.key, self.value = (
            Dense(self.num_heads * size, use_bias=use_bias)
            for size in (self.key_dim, self.key_dim, self.value_dim)
        )
        self.dropout = Dropout(dropout)
        self.dropout.built = True  # It is never called: the attention op takes its rate and seed.

    def __call__(self, query: TensorLike, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        """As any layer's, but the first input has the name by which Keras's users pass it."""
        return super().__call__(query, *args, **kwargs)

    def build(self, spec: TensorSpec) -> None:
        self.output = Dense(self.output_shape or channels(self, spec), use_bias=self.use_bias)

    def call(
        self,
        query: Tensor,
        value: TensorLike = None,
        key: TensorLike = None,
        attention_mask: TensorLike = None,
        use_causal_mask: bool = False,
        training: bool = False,
    ) -> Tensor:
        """`value` is by default the query, and `key` the value.

        `attention_mask` broadcasts to (batch, queries, keys), or with rank 4 to (batch, heads, queries, keys), and
        is true where a query may look. With `use_causal_mask` it may not look at later positions either.
        """
        value = query if value is None else convert_to_tensor(value)
        key = value if key is None else convert_to_tensor(key)
        for name, x in (("query", query), ("value", value), ("key", key)):
            shapes.with_rank(x._dims, 3, f"MultiHeadAttention: {name}")
        # Without a mask or dropout, constants stand in for them.
        mask = convert_to_tensor(True) if attention_mask is None else cast(attention_mask, dt.bool)
        rate = self.dropout.rate if training else 0.0
        heads = [
            self._heads(self.query(query), self.key_dim),
            self._heads(self.key(key), self.key_dim),
            self._heads(self.value(value), self.value_dim),
        ]
        mixed = ATTENTION(
            *(heads if query is key is value else _with_one_batch(heads)),
            expand_dims(mask, 1) if mask.shape.rank == 3 else mask,
            draw_seed(self.dropout.seed) if rate else _NO_SEED,
            scale=self.key_dim**-0.5,
            causal=bool(use_causal_mask),
            rate=rate,
        )
        joined = size_of(mixed, 0), size_of(mixed, 1), self.num_heads * self.value_dim
        return self.output(reshape(mixed, joined))

    def _heads(self, x: Tensor, size: int) -> Tensor:
        return reshape(x, (size_of(x, 0), size_of(x, 1), self.num_heads, size))


def _with_one_batch(heads: list[Tensor]) -> list[Tensor]:
    """A batch of one, such as of learned queries, serves every example of the others."""
    if len({x.shape[0] for x in heads}) == 1 and heads[0].shape[0] is not None:
        return heads
    query, key, value = (x[:, :0, 0, 0] for x in heads)
    batch = size_of(query + key + value, 0)
    return [broadcast_to(x, (batch, size_of(x, 1), *x.shape[2:])) for x in heads]
