"""Placement, copies between devices, devices of your own, and the parallel device.

`tw.device` takes `CPU:1`, `/cpu:1`, a full name or a `tw.DeviceSpec`, and picks the first device that agrees with
each part that is given.

An op runs on a custom device that holds one of its operands and whose `shall_pin` says so, and operands on two
custom devices are an error. Otherwise it runs on the first of these that exists: the device of its first
variable, the device that `tw.device` names, the custom device that holds one of its inputs, and `CPU:0`.

`context.device_policy` says what becomes of an input that is on another CPU. An eager `tw.identity` always
copies. The policy does not hold for the ops of a traced function: their inputs are copied.

- `silent` (default): Copied.
- `warn`: Copied, and logged once for each op type and pair of devices.
- `explicit`: INVALID_ARGUMENT.
- `silent_for_int32`: Copied if it is int32, else INVALID_ARGUMENT.

A copy is counted under `/tapewatch/device/`, and is not an op. Under an async executor it waits for its input. In
a context with several devices, a traced function runs its optimized graph op by op, without buffer reuse.
"""

from .backends.custom.calls import OpCall
from .backends.custom.device import CustomDevice, register, unregister
from .backends.custom.parallel import ParallelDevice
from .execution.copies import copy

__all__ = ["CustomDevice", "OpCall", "ParallelDevice", "copy", "register", "unregister"]
