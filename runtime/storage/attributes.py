"""The types of the built-in ops' attributes. Shape rules check values, but trust an attribute to be of its kind."""

from collections.abc import Callable
from typing import Any

from ...monitoring import CollectionRegistry
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.registry import registered_ops
from ..dtypes import DType
from ..execution.random_state import RandomState
from ..graph import Graph
from ..graph.node import Fed
from ..shapes import TensorSpec
from ..variables import Variable
from .integrity import Malformed
from .values import SCHEDULES

MAX_OUTPUTS = 1 << 16

# This module is imported with the runtime, before any user has added an op.
_BUILT_IN = frozenset(registered_ops())

Check = Callable[[Any], bool]


def _one(*kinds: type) -> Check:
    return lambda value: isinstance(value, kinds)


def _tuples_of(*kinds: type) -> Check:
    """One of the kinds, or tuples of them."""

    def check(value: Any) -> bool:
        return all(map(check, value)) if isinstance(value, tuple) else isinstance(value, kinds)

    return check


def _groups(value: Any) -> bool:
    return isinstance(value, tuple) and all(
        isinstance(group, tuple) and all(isinstance(x, Variable) and x._spec == group[0]._spec for x in group)
        for group in value
    )


_NONE = type(None)
_KINDS: dict[str, Check] = {
    "variable iterations": _one(Variable),
    "groups": _groups,
    "learning_rate": _one(Variable, *SCHEDULES.values()),
    "state": _one(RandomState),
    "registry": _one(CollectionRegistry),
    "value": _one(Tensor),
    "spec": _one(TensorSpec),
    "then_branch else_branch cond body": _one(Graph),
    "backward": callable,
    "dtype out_type output_type": _one(DType),
    "num num_split count": lambda value: isinstance(value, int) and 0 <= value <= MAX_OUTPUTS,
    "transpose_a transpose_b keepdims exclusive reverse nesterov": _one(int, _NONE),
    "alpha weight_decay momentum beta_1 beta_2 epsilon": _one(int, float),
    "start limit delta": _one(int, float, Fed),
    "data_format equation message mode activation": _one(str, _NONE),
    "pattern": _tuples_of(str),
    "padding": _tuples_of(str, int),
    "seed": _one(int, _NONE),
    "axis batch_dims index perm ksize strides dilations": _tuples_of(int, _NONE),
    "shape dims sizes bounds multiples before after depth num_samples input_sizes filter_sizes minval maxval "
    "num_lower num_upper": _tuples_of(int, _NONE, Fed),
}
_CHECKS = {name: check for names, check in _KINDS.items() for name in names.split()}
_PLAIN = _tuples_of(int, float, str, _NONE, DType, Fed)


def check_attribute(op: Op, name: str, value: Any) -> None:
    """Of a user's op only the op itself knows."""
    if (op.structural or op.name in _BUILT_IN) and not _CHECKS.get(name, _PLAIN)(value):
        raise Malformed(f"the attribute {name} of {op.name} cannot be {value!r:.80}")
