"""The built-in metrics of the adapters for PyTorch, JAX and Keras."""

from ..builtin import Builtin, declare_label_values
from ..metrics import Counter, Sampler
from .limits import MICROSECOND_TO_10_S, seconds

declare_label_values(
    adapter={"torch", "jax", "keras"},
    part={"step", "loss", "examples", "gradients", "learning_rate", "accuracy", "ops", "compilations"},
)

# fmt: off

# Sampled figures have names of their own, since /tapewatch/op/* promises to count every op.
TRAIN_GRADIENT_CHECKS = Builtin(
    Counter, "/tapewatch/train/gradient_checks", "Steps whose gradients an adapter inspected.", "model")
TRAIN_NONFINITE_GRADIENTS = Builtin(
    Counter, "/tapewatch/train/nonfinite_gradients",
    "Inspected steps in which a parameter group's gradients held NaN or infinity.", "model", "group")
TORCH_SAMPLED_STEPS = Builtin(
    Counter, "/tapewatch/torch/sampled_steps", "PyTorch steps whose ops were counted and timed.", "model")
TORCH_SAMPLED_OP_DURATION = Builtin(
    Sampler, "/tapewatch/torch/sampled_op_duration", MICROSECOND_TO_10_S,
    "Host time in a PyTorch op, without the ops that it called, in sampled steps only.", "model", "torch_op",
    unit="s")
JAX_COMPILATIONS = Builtin(
    Counter, "/tapewatch/jax/compilations", "Programs that JAX compiled or took from its cache on disk.", "function")
JAX_COMPILE_DURATION = Builtin(
    Sampler, "/tapewatch/jax/compile_duration", seconds(-3, 3),
    "Time of a compilation by XLA, without tracing and lowering.", "function", unit="s")
ADAPTER_ERRORS = Builtin(
    Counter, "/tapewatch/adapter/errors", "Faults of an adapter, which it kept from the training loop.",
    "adapter", "part")
