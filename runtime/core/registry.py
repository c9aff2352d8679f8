"""The op, kernel and gradient registries."""

import difflib
import re
from collections.abc import Callable, Mapping, Set
from types import MappingProxyType
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from ...monitoring import catalogue
from ..dtypes import DType
from ..errors import AlreadyExistsError, InternalError, InvalidArgumentError, NotFoundError
from ._dispatch import Op
from ._tensor import spec_of
from .costs import Cost
from .hooks import HOOKS
from .opdef import Array, Kernel, OpDef, Rule

RuleT = TypeVar("RuleT", bound=Rule)
KernelT = TypeVar("KernelT", bound=Kernel)

_ops: dict[str, Op] = {}
_built_in: set[str] = set()
_kernels: dict[tuple[str, str], Kernel] = {}


class GradientRegistry:
    """Reverse-mode rules by op type. Pass one to `GradientTape(registry=…)` to use it in place of the default.

    With a `fallback`, such as `GradientRegistry.default()`, ops that have no rule here use the rule there.

    A rule takes the forward op and a gradient for each output, and returns a gradient or `None` for each input.
    The op has `type`, `inputs`, `outputs`, `get_attr(name)`, `shape(i)`, `dtype(i)` and `needs[i]`, which says
    whether input `i`'s gradient will be used.

    A second rule for an op raises `AlreadyExistsError`. A missing one raises `NotFoundError` when a gradient or
    tangent that depends on it is asked for.
    """

    def __init__(self, fallback: "GradientRegistry | None" = None) -> None:
        self._rules: dict[str, Rule] = {}
        self._fallback = fallback

    @staticmethod
    def default() -> "GradientRegistry":
        return _gradients

    def register(self, op_type: str, rule: Rule, *, replace: bool = False) -> None:
        """`rule(op, *output_gradients)` gives a gradient, or None, for each of `op.inputs`."""
        find_op(op_type)
        if not callable(rule):
            raise InvalidArgumentError(
                f"the gradient of {op_type} must be a function, got {rule!r}. "
                "For an op without one, use register_not_differentiable."
            )
        # A tape saves only what the built-in rule reads, so another rule needs a registry of its own.
        if op_type in self._rules and (not replace or (self is _gradients and op_type in _built_in)):
            remedy = "" if op_type in _built_in else " Pass replace=True to replace it."
            raise AlreadyExistsError(f"Gradient already exists for op: {op_type}.{remedy}")
        self._rules[op_type] = rule

    def register_not_differentiable(self, op_type: str) -> None:
        self.register(op_type, lambda op, *gradients: [None] * len(op.needs))

    def lookup(self, op_type: str) -> Rule:
        if op_type in self._rules:
            return self._rules[op_type]
        if self._fallback is None:
            raise NotFoundError(f"No gradient defined for op: {op_type}.")
        return self._fallback.lookup(op_type)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The default is its own copy, so that a registry which falls back on it still sees later rules."""
        return (GradientRegistry.default, ()) if self is _gradients else super().__reduce_ex__(protocol)


_gradients = GradientRegistry()


def RegisterGradient(op_type: str, *, replace: bool = False) -> Callable[[RuleT], RuleT]:
    """A decorator that gives an op its rule in the default registry."""

    def register(rule: RuleT) -> RuleT:
        _gradients.register(op_type, rule, replace=replace)
        return rule

    return register


def register_op(definition: OpDef, *, replace: bool = False) -> Op:
    """Adds an op, which is from then on measured, differentiated and traced like a built-in one.

    The kernel's results are copied, and checked against `infer`. `replace` drops an earlier op of yours of the same
    name, with its kernels and its rule, so that a notebook's cell can run again.

    Write the derivative rule in tapewatch ops, and both modes and higher orders follow:

        power = tw.register_op(
            tw.OpDef(
                name="WholePower",
                inputs={"x": "T"},
                dtypes={tw.float32, tw.float64},
                attrs={"n": tw.REQUIRED},
                infer=lambda x, n: x,
                kernel=lambda x, n: x**n,
                vjp=lambda op, g: g * op.attrs["n"] * power(op.inputs[0], n=op.attrs["n"] - 1),
                saves=("x",),
            )
        )

    The definition has these fields:

    - `inputs`: Each input's set of dtypes, or `"T"` for the one of `dtypes` that they share. A last name like
      `*values` takes the rest.
    - `attrs`: Keywords with their defaults, or `tw.REQUIRED`. Values are kept, not copied, so pass immutable
      ones.
    - `infer`: From `TensorSpec`s and attributes to the output's spec. Raise `InvalidArgumentError` to refuse.
      Sizes may be `None`.
    - `kernel`: From read-only arrays and attributes to an array, which is copied and checked against `infer`.
    - `vjp`, `jvp`: The reverse rule, as `GradientRegistry` describes it, and optionally the forward one.
    - `saves`: What the rules read, of the inputs and the output `y`. By default a tape keeps everything.
    - `multiple`: The op gives a tuple of outputs.
    - `broadcasts`: The inputs broadcast, so their gradients are summed to shape for you.
    - `differentiable`: `False` makes the outputs constants.
    - `stateful`: The op has an effect, or depends on more than its inputs.
    - `cost`: From `TensorSpec`s and attributes to the FLOPs of one execution.

    A kernel or rule may also come later, from `tw.register_kernel(name, kernel)` or `@tw.RegisterGradient(name)`.
    A second op, kernel or rule of one name raises `AlreadyExistsError`.
    """
    _check_declaration(definition)
    if replace and definition.name in _ops:
        _remove(definition.name)
    op = _add(definition)
    if definition.kernel is not None:
        register_kernel(definition.name, definition.kernel)
    return op


def register_kernel(op_type: str, kernel: Kernel, device_type: str = "CPU", *, replace: bool = False) -> None:
    """Gives an op the kernel that runs on devices of that type. `replace` drops an earlier one of yours."""
    definition = find_op(op_type).definition
    if not callable(kernel):
        raise InvalidArgumentError(f"the kernel of {op_type} must be a function, got {kernel!r}")
    if (op_type, device_type) in _kernels:
        if _is_fixed(op_type, device_type):
            raise AlreadyExistsError(f"{op_type} already has a {device_type} kernel, which is built in")
        if not replace:
            raise AlreadyExistsError(
                f"{op_type} already has a {device_type} kernel; pass replace=True to replace it"
            )
    _kernels[op_type, device_type] = _verified(definition, kernel)


def define(name: str, **fields: Any) -> Op:
    """Declares a built-in op from OpDef's fields, with typed `attrs`. Only the op suite checks its results."""
    op = _add(OpDef._typed(name, **fields))
    _built_in.add(name)
    if op.definition.kernel is not None:
        set_kernel(op, op.definition.kernel)
    return op


def set_kernel(op: Op, kernel: Kernel) -> None:
    """Gives a built-in op its CPU kernel."""
    definition = op.definition
    object.__setattr__(definition, "kernel", kernel)  # Users may read it there.
    _kernels[op.name, "CPU"] = kernel if definition.kernel_checks_shapes else _validated(definition, kernel)


def kernel_of(*ops: Op) -> Callable[[KernelT], KernelT]:
    """`set_kernel` as a decorator. A kernel may refuse bad shapes with a bare ValueError, which `infer` explains."""

    def register(kernel: KernelT) -> KernelT:
        for op in ops:
            set_kernel(op, kernel)
        return kernel

    return register


def has_kernel(op_type: str, device_type: str) -> bool:
    return (op_type, device_type) in _kernels


def registered_ops() -> Mapping[str, Op]:
    return MappingProxyType(_ops)


def find_op(op_type: str) -> Op:
    if op_type not in _ops:
        raise NotFoundError(f"there is no op {op_type!r}.{did_you_mean(op_type, _ops)}")
    return _ops[op_type]


def find_kernel(op_type: str, device_type: str) -> Kernel:
    """A built-in kernel, or else a stand-in that looks when it runs, since users may add or replace theirs later."""

    def late(*arrays: Array, **attrs: Any) -> Any:
        if (op_type, device_type) not in _kernels:
            raise NotFoundError(f"no {device_type} kernel is registered")
        return _kernels[op_type, device_type](*arrays, **attrs)

    return _kernels.get((op_type, device_type), late) if _is_fixed(op_type, device_type) else late


def _is_fixed(op_type: str, device_type: str) -> bool:
    return op_type in _built_in and device_type == "CPU"


def _remove(op_type: str) -> None:
    if op_type in _built_in:
        raise AlreadyExistsError(f"an op named {op_type} is already registered, and is built in")
    del _ops[op_type]
    _gradients._rules.pop(op_type, None)
    for key in [key for key in _kernels if key[0] == op_type]:
        del _kernels[key]


def did_you_mean(name: str, known: Any) -> str:
    """A sentence to append to a message, or nothing."""
    lowered = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    return f" Did you mean {lowered[near[0]]!r}?" if near else ""


def _check_declaration(definition: OpDef) -> None:
    """Refuses now what would otherwise fail obscurely at a call, when the op's name is already taken."""
    name = definition.name
    for field in ("infer", "kernel", "vjp", "jvp", "cost"):
        value = getattr(definition, field)
        if not (callable(value) or isinstance(value, Cost)) and (value is not None or field == "infer"):
            raise InvalidArgumentError(f"{name}: {field} must be a function, got {value!r}")
    for allowed in (definition.dtypes, *(c for c in definition.inputs.values() if c != "T")):
        if not isinstance(allowed, Set) or not allowed or not all(isinstance(t, DType) for t in allowed):
            raise InvalidArgumentError(
                f"{name}: dtypes come as a set, such as {{tw.float32}}, got {allowed!r}"
            )
    for attr in definition.attrs.keys() & {"name", *definition.inputs}:
        raise InvalidArgumentError(f"{name}: a call takes {attr!r} as a keyword already, so no attribute can")


def _add(definition: OpDef) -> Op:
    name = definition.name
    if not re.fullmatch(r"_?[A-Z][A-Za-z0-9_]{0,99}", name):
        raise InvalidArgumentError(f"an op's name is a word in CamelCase, got {name!r}")
    if any(input_name.startswith("*") for input_name in list(definition.inputs)[:-1]):
        raise InvalidArgumentError(f"{name}: only the last input can be variadic")
    if name in _ops:
        remedy = ", and is built in" if name in _built_in else "; pass replace=True to replace it"
        raise AlreadyExistsError(f"an op named {name} is already registered{remedy}")
    op = _ops[name] = Op(definition)
    catalogue.LABEL_VALUES["op"].add(name)
    if definition.vjp is not None:
        _gradients.register(name, definition.vjp)
    return op


def _validated(definition: OpDef, kernel: Kernel) -> Kernel:
    def validated(*arrays: Array, **attrs: Any) -> Any:
        definition._output_specs([spec_of(array) for array in arrays], attrs)
        return kernel(*arrays, **attrs)

    return validated


def _verified(definition: OpDef, kernel: Kernel) -> Kernel:
    def verified(*arrays: Array, **attrs: Any) -> Any:
        definition.check_attrs(attrs)  # The fast path only counts them.
        expected = definition._output_specs([spec_of(array) for array in arrays], attrs)
        result = kernel(*arrays, **attrs)
        # The kernel may keep what it returns, and write to it later.
        outputs = tuple(np.array(value) for value in (result if definition.multiple else [result]))
        if len(outputs) != len(expected) or not all(
            spec.dtype.dtype == output.dtype and spec.shape.is_compatible_with(output.shape)
            for spec, output in zip(expected, outputs, strict=True)
        ):
            got = ", ".join(f"{output.dtype}{list(output.shape)}" for output in outputs)
            raise InternalError(
                f"the kernel returned {got}, but infer promised {', '.join(map(str, expected))}"
            )
        return outputs if definition.multiple else outputs[0]

    return verified


HOOKS.find_op = find_op
