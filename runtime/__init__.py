"""An eager tensor runtime in which every op is always measured. Names follow TensorFlow 2.

import tapewatch.runtime as tw

The inputs of an op share one dtype. Most elementwise ops and reductions are also under `tw.math`. Some functions
are built from other ops, and the metrics count those: `reduce_logsumexp`, `clip_by_norm`, `clip_by_global_norm`,
`eye`, `norm` with an `ord` other than 2, `tensordot`, `linspace`, `meshgrid`, the masks, the segment reductions,
`slice`, `reverse`, `roll` and `repeat`. While tracing, most of these must know their input's rank, but none needs
its sizes.

Sorting runs as the op `ArgSort` and a gather. It is always stable, and NaN counts as the largest value. Segment
ids need not be sorted, and a row with a negative id is left out. Reductions keep their dtype, so integers can
wrap. `round` rounds half to even. `random.uniform` never gives `maxval`. `argmax`, `argmin` and
`random.categorical` refuse int32 for an axis whose positions it cannot hold.

`x[index]` follows NumPy. Ints, slices, `...` and `newaxis` run as `StridedSlice`, and arrays of integers or bools
as `AdvancedIndex`. `v[index].assign(value)` and `v.scatter_nd_update(indices, updates)` read and write the whole
variable. Each use of a variable in an op is a counted `ReadVariableOp`. `assign_add` and `assign_sub` lose no
update between threads.

`TensorShape` has `is_compatible_with`, `assert_is_compatible_with`, `merge_with`, `with_rank`, `assert_has_rank`
and `concatenate`, and a dtype has `base_dtype`. `tw.nest` has `flatten`, `pack_sequence_as`, `map_structure` and
`assert_same_structure`. A `TensorArray` has `element_shape`. Its `mark_used`, and a module's `name_scope` and
`with_name_scope`, are accepted and do nothing.
"""

import copyreg as _copyreg
import importlib as _importlib
import logging as _logging
import typing as _typing

from . import (
    _moved,
    autodiff,
    debugging,
    devices,
    distribute,
    dtypes,
    errors,
    faults,
    graph,
    initializers,
    linalg,
    math,
    nest,
    nn,
    optimizers,
    profiler,
    random,
)
from . import missing as _missing
from .autodiff import GradientRegistry, GradientTape, UnconnectedGradients, custom_gradient
from .autodiff.recompute import recompute_grad
from .backends import xla as _xla
from .backends.cpu import backend as _cpu
from .core._tensor import Tensor
from .core.attributes import REQUIRED
from .core.conversion import constant, convert_to_tensor, is_tensor
from .core.device_spec import DeviceSpec
from .core.opdef import OpDef
from .core.registry import RegisterGradient, register_kernel, register_op, registered_ops
from .dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from .execution import placement as _placement
from .execution.cancellation import CancellationManager
from .execution.context import Context, context, device, executing_eagerly, init_scope, name_scope
from .execution.executor import Executor, executor_scope
from .execution.precision import precision
from .graph import Graph, cond, function, while_loop
from .graph.control_flow import control_dependencies
from .graph.functional import case, foldl, foldr, map_fn, scan, switch_case, vectorized_map
from .graph.python_calls import numpy_function, py_function
from .graph.tensor_array import TensorArray
from .initializers import Constant as constant_initializer
from .initializers import Ones as ones_initializer
from .initializers import RandomNormal as random_normal_initializer
from .initializers import RandomUniform as random_uniform_initializer
from .initializers import Zeros as zeros_initializer
from .nn import Module
from .ops.api import *
from .ops.assertions import Assert, assert_equal, assert_greater, assert_less, assert_rank
from .ops.checks import ensure_shape
from .ops.printing import print_tensors as print
from .shapes import TensorShape, TensorSpec
from .variables import Variable

if _typing.TYPE_CHECKING:
    from . import autograph, config, data, experimental, image, io, keras, losses, metrics, training
    from .storage import saved_model, train

newaxis = None
vars(dtypes)["cast"] = globals()["cast"]  # TensorFlow has it there too, and `dtypes` comes before the ops.

# Imported at first use, which keeps the import of the runtime short.
_ON_DEMAND = (
    "autograph", "config", "data", "experimental", "image", "io", "keras", "losses", "metrics", "training",
)  # fmt: skip
_LAZY = {name: name for name in _ON_DEMAND} | {name: f"storage.{name}" for name in ("saved_model", "train")}


def get_logger() -> _logging.Logger:
    """The logger of all tapewatch's warnings."""
    return _logging.getLogger("tapewatch")


def __getattr__(name: str) -> _typing.Any:
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("tapewatch")
    if name not in _LAZY:
        return _missing.getattr_of(__name__)(name)
    globals()[name] = _importlib.import_module(f"{__name__}.{_LAZY[name]}")
    return globals()[name]


def _reduce_concrete_function(concrete: graph.ConcreteFunction) -> tuple[_typing.Any, ...]:
    from .storage.copying import reduce_concrete_function

    return reduce_concrete_function(concrete)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


# A module that is imported at first use does this itself.
for _module in (
    autodiff,
    debugging,
    distribute,
    dtypes,
    errors,
    initializers,
    linalg,
    math,
    nest,
    nn,
    optimizers,
    optimizers.schedules,
    profiler,
    random,
):
    _missing.explain_in(_module.__name__)

_moved.keep_former_names()
_copyreg.pickle(graph.ConcreteFunction, _reduce_concrete_function)


_MODULES = (
    "autodiff", "debugging", "devices", "distribute", "dtypes", "errors", "faults", "graph", "initializers", "linalg",
    "math", "nest", "nn", "optimizers", "profiler", "random", *_LAZY,
)  # fmt: skip
# What is imported above, but for the folders that hold the implementation, and two names that would hide Python's.
__all__ = [
    *_MODULES,
    *(
        name
        for name, value in list(globals().items())
        if name[0] != "_" and type(value) is not type(_typing) and name not in ("print", "slice")
    ),
]
