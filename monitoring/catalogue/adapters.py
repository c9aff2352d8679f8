"""The built-in metrics of the adapters for PyTorch, JAX and Keras."""

from ..builtin import Builtin, declare_label_values
from ..metrics import BoolGauge, Counter, IntGauge, Sampler
from .limits import MICROSECOND_TO_10_S, seconds

declare_label_values(
    adapter={"torch", "jax", "keras", "transformers", "lightning"},
    collective={"all_gather", "other"},
    part={"step", "loss", "examples", "gradients", "learning_rate", "accuracy", "ops", "compilations"}
    | {"hooks", "flops", "memory", "collectives", "evaluation"},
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
TORCH_WATCHING_COMPILATIONS = Builtin(
    BoolGauge, "/tapewatch/torch/watching_compilations", "Whether the work of torch.compile is being counted.")
TORCH_COMPILATIONS = Builtin(
    Counter, "/tapewatch/torch/compilations", "Frames that torch.compile set out to compile, recompilations too.",
    "function")
TORCH_RECOMPILATIONS = Builtin(
    Counter, "/tapewatch/torch/recompilations", "Compilations of a frame that torch.compile had compiled before.",
    "function")
TORCH_COMPILE_DURATION = Builtin(
    Sampler, "/tapewatch/torch/compile_duration", seconds(-3, 3),
    "Time of a compilation by torch.compile, with tracing.", "function", unit="s")
TORCH_MEMORY_ALLOCATED = Builtin(
    IntGauge, "/tapewatch/torch/memory_allocated", "GPU memory that PyTorch's tensors hold between steps.",
    "torch_device", unit="By")
TORCH_MEMORY_PEAK = Builtin(
    IntGauge, "/tapewatch/torch/memory_peak", "Most GPU memory that PyTorch's tensors have held at once.",
    "torch_device", unit="By")
TORCH_MEMORY_RESERVED = Builtin(
    IntGauge, "/tapewatch/torch/memory_reserved", "GPU memory that PyTorch's allocator holds, its cache included.",
    "torch_device", unit="By")
TORCH_ALLOCATION_RETRIES = Builtin(
    Counter, "/tapewatch/torch/allocation_retries",
    "Allocations for which PyTorch had to empty its cache and try again.", "torch_device")
TORCH_OUT_OF_MEMORY = Builtin(
    Counter, "/tapewatch/torch/out_of_memory_errors", "Allocations that failed for want of GPU memory.", "torch_device")
JAX_COMPILATIONS = Builtin(Counter, "/tapewatch/jax/compilations", "Programs that JAX compiled.", "function")
JAX_CACHE_HITS = Builtin(
    Counter, "/tapewatch/jax/cache_hits", "Programs that JAX took from its cache on disk instead.", "function")
JAX_RECOMPILATIONS = Builtin(
    Counter, "/tapewatch/jax/recompilations",
    "Programs, compiled or from disk, for a function that already had one. JAX's own functions are left out.",
    "function")
JAX_WATCHES = Builtin(
    Counter, "/tapewatch/jax/watches", "Watches of JAX's compilations that were opened or closed.", "event",
    label_values={"event": {"opened", "closed"}})
JAX_COMPILE_DURATION = Builtin(
    Sampler, "/tapewatch/jax/compile_duration", seconds(-3, 3),
    "Time of a compilation by XLA, without tracing and lowering.", "function", unit="s")
ADAPTER_ERRORS = Builtin(
    Counter, "/tapewatch/adapter/errors", "Faults of an adapter, which it kept from the training loop.",
    "adapter", "part")
