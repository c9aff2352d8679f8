"""Tells listeners what PyTorch does in this process. Explicit and automatic watches both listen here.

The hooks are on PyTorch's functions and classes, never on a model, optimizer or loader. One on a model would be
traced by `torch.compile`, copied by `deepcopy` and pickled by `torch.save`, and would turn off the fast path of the
transformer layers. They are in place only while something listens.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim import optimizer as optimizers
from torch.utils.data import dataloader, get_worker_info

from .events import EXHAUSTED, HANDLERS, NOTHING, Listener, count_fault, gather_handlers, notify, saving
from .patches import Function, Patches, is_compiling, transparent, uncompiled


class _State(threading.local):
    in_train = False


listeners: tuple[Listener, ...] = ()
_patches = Patches()
_optimizer_hooks: list[Any] = []
_thread = _State()
_in_backward = False
"""Shared by all threads, because a checkpointed block on a GPU calls backward again, from the engine's thread."""
_scaled: tuple[int, Any] | None = None
"""The id of the tensor that GradScaler last made, and the loss that it made it from."""
_updates = 0
"""Optimizer steps so far, which show whether GradScaler left one out."""


def listen(listener: Listener) -> None:
    global listeners
    listeners = (*listeners, listener)
    gather_handlers(listeners)
    install()


def stop_listening(listener: Listener) -> None:
    global listeners, _scaled
    listeners = tuple(other for other in listeners if other is not listener)
    gather_handlers(listeners)
    if not listeners:
        _scaled = None
        _patches.undo()
        while _optimizer_hooks:
            _optimizer_hooks.pop().remove()


def install() -> None:
    """May be called again when a further library has been imported."""
    if not _optimizer_hooks:
        _optimizer_hooks.append(optimizers.register_optimizer_step_pre_hook(_before_update))
        _optimizer_hooks.append(optimizers.register_optimizer_step_post_hook(_after_update))
    wrap = _patches.wrap
    wrap(torch.autograd, "backward", _backward)
    wrap(torch.optim.Optimizer, "__init__", _make_optimizer)
    wrap(dataloader.DataLoader, "__iter__", _open_pass)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _fetch)
    wrap(torch.nn.Module, "train", _set_mode)
    # Scripts import clip_grad_norm_ by name, but it looks this up at each call.
    wrap(torch.nn.utils.clip_grad, "_get_total_norm", _take_norm, torch.nn.utils)
    wrap(torch.amp.GradScaler, "unscale_", _unscale)
    wrap(torch.amp.GradScaler, "scale", _scale)
    wrap(torch.amp.GradScaler, "step", _scaler_step)
    wrap(torch.serialization, "save", saving(_second_argument("f")), torch)
    if (module := sys.modules.get("safetensors.torch")) and hasattr(module, "save_file"):
        wrap(module, "save_file", saving(_second_argument("filename")))
    if (module := sys.modules.get("torch.distributed.checkpoint")) and hasattr(module, "save"):
        folder = saving(lambda *args, **kwargs: kwargs.get("checkpoint_id"))
        wrap(module.state_dict_saver, "save", folder, module)


def _backward(original: Function) -> Function:
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        global _in_backward, _scaled
        if _in_backward:
            return original(tensors, *args, **kwargs)
        roots: Sequence[Any]
        if _scaled is not None and _scaled[0] == id(tensors):
            roots = (_scaled[1],)
        else:
            roots = tensors if isinstance(tensors, (tuple, list)) else (tensors,)
        try:
            _in_backward, _scaled = True, None
            for handler in HANDLERS["_backward_began"]:
                try:
                    handler(roots)
                except Exception as error:
                    count_fault(handler, error)
            return original(tensors, *args, **kwargs)
        finally:
            _in_backward = False
            for handler in HANDLERS["_backward_ended"]:
                try:
                    handler()
                except Exception as error:
                    count_fault(handler, error)

    backward._torchdynamo_disable = True  # type: ignore[attr-defined]  # As the original, it breaks the graph.
    return backward


def _may_not_break_graph() -> bool:
    """The compiler calls this while it traces, and takes the answer as a constant."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    return bool(tracer.one_graph or tracer.error_on_graph_break)


_may_not_break_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


@uncompiled
def _break_graph() -> None:
    """The compiler cannot trace this, so it leaves the hook that calls it to run as it is."""


@transparent
def _before_update(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_dynamo_compiling():
        return None if _may_not_break_graph() else _break_graph()
    has_closure = callable(args[1] if len(args) > 1 else kwargs.get("closure"))  # args[0] is the optimizer.
    for handler in HANDLERS["_update_began"]:
        try:
            handler(optimizer, has_closure)
        except Exception as error:
            count_fault(handler, error)


@transparent
def _after_update(optimizer: Any, args: object, kwargs: object) -> None:
    global _updates
    if is_dynamo_compiling():
        return None if _may_not_break_graph() else _break_graph()
    _updates += 1
    for handler in HANDLERS["_update_ended"]:
        try:
            handler(optimizer)
        except Exception as error:
            count_fault(handler, error)


def _make_optimizer(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not is_compiling():
            notify("_optimizer_made", self)

    return __init__


def _open_pass(original: Function) -> Function:
    def __iter__(self: Any) -> Any:
        if is_dynamo_compiling() or get_worker_info():
            return original(self)
        iterator = None
        try:
            notify("_pass_opening", self)
            iterator = original(self)
            return iterator
        finally:
            notify("_pass_opened", self, iterator)

    return __iter__


def _fetch(original: Function) -> Function:
    def __next__(self: Any) -> Any:
        if is_dynamo_compiling() or get_worker_info():
            return original(self)
        batch = NOTHING
        try:
            notify("_fetch_began", self)
            batch = original(self)
            return batch
        except StopIteration:
            batch = EXHAUSTED
            raise
        finally:
            notify("_fetch_ended", self, batch)

    return __next__


def _set_mode(original: Function) -> Function:
    def train(self: Any, mode: bool = True) -> Any:
        if is_dynamo_compiling() or self.training is mode or _thread.in_train:
            return original(self, mode)
        try:
            _thread.in_train = True
            result = original(self, mode)
        finally:
            _thread.in_train = False
        notify("_mode_changed", self, mode)
        return result

    return train


def _take_norm(original: Function) -> Function:
    def get_total_norm(tensors: Any, norm_type: float = 2.0, *args: Any, **kwargs: Any) -> Any:
        norm = original(tensors, norm_type, *args, **kwargs)
        if not is_compiling() and isinstance(tensors, list):
            notify("_norm_taken", tensors, norm, norm_type)
        return norm

    return get_total_norm


def _scale(original: Function) -> Function:
    def scale(self: Any, outputs: Any) -> Any:
        global _scaled
        scaled = original(self, outputs)
        if not is_compiling() and scaled is not outputs and isinstance(outputs, torch.Tensor):
            _scaled = (id(scaled), outputs)
        return scaled

    return scale


def _unscale(original: Function) -> Function:
    def unscale_(self: Any, optimizer: Any) -> None:
        original(self, optimizer)
        if not is_compiling() and self.is_enabled():
            notify("_unscaled", optimizer)

    return unscale_


def _scaler_step(original: Function) -> Function:
    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(self, optimizer, *args, **kwargs)
        before = _updates
        result = original(self, optimizer, *args, **kwargs)
        if _updates == before and _found_overflow(self, optimizer):
            notify("_update_skipped", optimizer)
        return result

    return step


@uncompiled
def _found_overflow(scaler: Any, optimizer: Any) -> bool:
    """An optimizer may also be silent because it was compiled whole. The scaler has just waited for these."""
    if not scaler.is_enabled() or getattr(optimizer, "_step_supports_amp_scaling", False):
        return False
    state = getattr(scaler, "_per_optimizer_states", {}).get(id(optimizer), {})
    return any(state.get("found_inf_per_device", {}).values())


def _second_argument(name: str) -> Callable[..., object]:
    return lambda *args, **kwargs: args[1] if len(args) > 1 else kwargs.get(name)
