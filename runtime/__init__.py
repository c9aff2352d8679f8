"""An eager tensor runtime in which every op is always measured. Names follow TensorFlow 2.

import tapewatch.runtime as tw
"""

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
    io,
    linalg,
    math,
    nest,
    nn,
    optimizers,
    profiler,
    random,
    training,
)
from .autodiff import GradientRegistry, GradientTape, UnconnectedGradients, custom_gradient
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
from .graph import Graph, cond, function, while_loop
from .nn import Module
from .ops.api import *
from .shapes import TensorShape, TensorSpec
from .storage import saved_model, train
from .variables import Variable

newaxis = None

_moved.keep_former_names()
