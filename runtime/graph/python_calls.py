"""Python code that runs at every call of a traced function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import dtypes as dt
from .. import nest
from ..core import attributes as attr
from ..core._tensor import Tensor
from ..core.conversion import TensorLike, convert_to_tensor
from ..errors import InvalidArgumentError
from ..shapes import TensorSpec
from .execution import EXPANSIONS
from .recorded import python_node


def _call(*values: Tensor, func: Callable[..., Any], results: tuple[TensorSpec, ...]) -> list[Tensor]:
    returned = func(*values)
    if not results:
        return []
    several = isinstance(returned, tuple | list) and (len(results) > 1 or _is_list_of_one_array(returned))
    outputs = list(returned) if several else [returned]
    if len(outputs) != len(results):
        raise InvalidArgumentError(f"the function gave {len(outputs)} value(s), but Tout has {len(results)}")
    tensors = [convert_to_tensor(x, spec.dtype) for x, spec in zip(outputs, results, strict=True)]
    for tensor, spec in zip(tensors, results, strict=True):
        if not spec.is_compatible_with(tensor):
            raise InvalidArgumentError(f"the function gave {tensor._spec}, but Tout says {spec}")
    return tensors


def _is_list_of_one_array(returned: Sequence[Any]) -> bool:
    return len(returned) == 1 and hasattr(returned[0], "shape")


_PY_FUNC = python_node(
    "EagerPyFunc",
    _call,
    lambda *values, func, results: results,
    {"func": attr.function(), "results": attr.anything()},
    stateful=True,
)


def py_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[TensorLike] | None = None,
    Tout: Any = None,
    name: str | None = None,
) -> Any:
    """Calls `func` eagerly on the tensors `inp`, also from a graph. Gradients pass through it to them.

    `Tout` is the dtype or spec of the result, or a list of them. With `Tout` alone this is a decorator.
    """
    if Tout is None:
        raise TypeError("Tout is needed: the dtype of the result, or a list of them")
    if func is None:
        return functools.partial(py_function, Tout=Tout)
    if inp is None:
        return functools.wraps(func)(lambda *args: py_function(func, args, Tout))
    results = tuple(
        x if isinstance(x, TensorSpec) else TensorSpec(None, dt.as_dtype(x)) for x in nest.flatten(Tout)
    )
    outputs = EXPANSIONS[_PY_FUNC](*map(convert_to_tensor, inp), func=func, results=results)
    return list(outputs) if nest.is_nested(Tout) else outputs[0]


def numpy_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[TensorLike] | None = None,
    Tout: Any = None,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """`py_function` for a function of NumPy arrays. No gradient passes it."""
    if func is None:
        return functools.partial(numpy_function, Tout=Tout)
    return py_function(functools.wraps(func)(lambda *tensors: func(*map(np.array, tensors))), inp, Tout)
