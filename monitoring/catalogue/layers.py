"""The built-in metrics that say what each layer and each op type costs, and how each layer is learning."""

from ..builtin import Builtin
from ..metrics import CallbackGauge, Counter, DoubleCounter, DoubleGauge

_PHASES = {"phase": {"forward", "backward", "update"}}

# fmt: off

OP_FLOPS = Builtin(
    DoubleCounter, "/tapewatch/op/flops", "Floating-point operations of ops that completed.", "op", "device")
OP_BYTES = Builtin(
    DoubleCounter, "/tapewatch/op/bytes", "Bytes that ops which completed read and wrote.", "op", "device", unit="By")
DEVICE_PEAK_FLOPS = Builtin(
    DoubleGauge, "/tapewatch/device/peak_flops",
    "Floating-point operations a second that a large product reached, when measured on request.", "device")
DEVICE_PEAK_BANDWIDTH = Builtin(
    DoubleGauge, "/tapewatch/device/peak_bandwidth",
    "Bytes a second that a large addition read and wrote, when measured on request.", "device")
TENSOR_HELD = Builtin(
    CallbackGauge, "/tapewatch/tensor/held",
    "Memory by kind. Gradients and activations are those of the latest sampled step.", "kind",
    value_type=int, unit="By", label_values={"kind": {"weights", "optimizer_state", "gradients", "activations"}})

LAYER_TIME = Builtin(
    DoubleCounter, "/tapewatch/layer/time", "Time in the kernels of a layer's ops, without its children's.",
    "root", "layer", "phase", unit="s", label_values=_PHASES)
LAYER_FLOPS = Builtin(
    DoubleCounter, "/tapewatch/layer/flops", "Floating-point operations of a layer's ops, without its children's.",
    "root", "layer", "phase", label_values=_PHASES)
LAYER_BYTES = Builtin(
    DoubleCounter, "/tapewatch/layer/bytes", "Bytes that a layer's ops read and wrote, without its children's.",
    "root", "layer", "phase", unit="By", label_values=_PHASES)
LAYER_EXECUTIONS = Builtin(
    DoubleCounter, "/tapewatch/layer/executions",
    "Attempts to run a layer's ops, without its children's. An optimizer's one op is shared among the layers.",
    "root", "layer", "phase", label_values=_PHASES)
LAYER_SAMPLED_TIME = Builtin(
    DoubleGauge, "/tapewatch/layer/sampled_time",
    "Time in a PyTorch module, or a layer compiled by XLA, without its children's, in the latest sampled step.",
    "root", "layer", "phase", unit="s", label_values=_PHASES)
LAYER_SAMPLED_FLOPS = Builtin(
    DoubleGauge, "/tapewatch/layer/sampled_flops",
    "FLOPs of a PyTorch module's own products, convolutions and attention, in the latest sampled step.",
    "root", "layer", "phase", label_values=_PHASES)
LAYER_SAVED_ACTIVATIONS = Builtin(
    DoubleGauge, "/tapewatch/layer/saved_activations",
    "Memory that a layer kept for the backward pass, in the latest sampled step.", "root", "layer", unit="By")
LAYER_GRADIENT_NORM = Builtin(
    DoubleGauge, "/tapewatch/layer/gradient_norm",
    "L2 norm of the gradients of a layer's own weights, in the latest sampled step.", "root", "layer")
LAYER_WEIGHT_NORM = Builtin(
    DoubleGauge, "/tapewatch/layer/weight_norm",
    "L2 norm of a layer's own weights, in the latest sampled step.", "root", "layer")
LAYER_UPDATE_RATIO = Builtin(
    DoubleGauge, "/tapewatch/layer/update_ratio",
    "L2 norm of the change of a layer's weights over that of the weights, in the latest sampled step.", "root", "layer")
LAYER_DEAD_UNITS = Builtin(
    DoubleGauge, "/tapewatch/layer/dead_units",
    "Share of a layer's ReLU units that gave 0 for a whole sampled batch, from 0 to 1.", "root", "layer")
LAYER_SAMPLE_ERRORS = Builtin(
    Counter, "/tapewatch/layer/sample_errors", "Looks at a step's layers that failed, and were left out.")
