"""`tw.function`."""

import copy
import functools
import inspect
import re
import reprlib
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Self, overload

from ...monitoring import catalogue
from .. import nest
from ..core import scopes
from ..core._dispatch import current_scope
from ..core._tensor import Tensor
from ..errors import ConversionError, FailedPreconditionError, InvalidArgumentError, PreconditionValueError
from ..nn.module import Layer, Module
from ..shapes import TensorSpec
from .autograph import convert_when_tracing
from .callee import Callee, Pack, Program
from .concrete import ConcreteFunction
from .passes.registry import disabled_names
from .signatures import PLAIN_TYPES, Call, Key, conform, outline_of
from .trace_cache import TraceCache
from .tracer import trace

DEFAULT_MAX_TRACES = 128


@dataclass
class _Tracing(scopes.Block):
    """Notes in the scope which trace this thread is making."""

    cache: TraceCache[ConcreteFunction]
    key: Key

    def _changes(self) -> dict[str, Any]:
        return {}


class Function(Callee):
    """A Python function that is traced once for each kind of arguments, and from then on runs as a graph."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None,
        max_traces: int,
        disable_passes: bool | Iterable[str],
        autograph: bool = True,
    ) -> None:
        if not callable(python_function):
            raise InvalidArgumentError(f"tw.function takes a function, got {python_function!r}")
        if not isinstance(max_traces, int) or max_traces < 1:
            raise InvalidArgumentError(f"max_traces must be 1 or more, got {max_traces!r}")
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(x, TensorSpec) for x in nest.flatten(input_signature))
        ):
            raise ConversionError(
                f"input_signature must be a list of TensorSpecs, got {reprlib.repr(input_signature)}"
            )
        functools.update_wrapper(self, python_function, updated=())
        self.name = _qualified_name(python_function)
        self.input_signature = input_signature
        self._autograph = bool(autograph)
        self._max_traces, self._disabled = max_traces, disabled_names(disable_passes)
        self._bind_to(python_function, TraceCache(self.name, max_traces))
        self._methods: dict[int, Function] = {}
        self._owners: tuple[type, ...] = ()

    def _bind_to(self, python_function: Callable[..., Any], cache: TraceCache[ConcreteFunction]) -> None:
        self.python_function, self._cache = python_function, cache
        self._signature = _signature_of(python_function)
        self._is_layer = type(python_function).__call__ is Layer.__call__
        if self._is_layer:  # So that one trace, also a saved one, serves `f(x)` and `f(x, training=False)`.
            self._signature = self._signature.replace(
                parameters=[
                    each.replace(default=False) if each.name == "training" else each
                    for each in self._signature.parameters.values()
                ]
            )
        # A default that can change, such as a list, has to be looked at in every call.
        self._has_fixed_defaults = all(
            each.default is each.empty or type(each.default) in (float, *PLAIN_TYPES)
            for each in self._signature.parameters.values()
        )

    def __set_name__(self, owner: type, name: str) -> None:
        if _binds(self.python_function):
            self._owners += (owner,)

    def __get__(self, instance: object, owner: type | None = None) -> "Function":
        """As a method, it has traces for each instance, which go when the instance does."""
        if instance is None or not _binds(self.python_function):
            return self
        method = self.python_function.__get__(instance)
        if id(instance) not in self._methods:
            template = copy.copy(self)
            template._bind_to(method, TraceCache(self.name, self._max_traces))
            template.python_function, template._owners = self.python_function, ()
            try:
                weakref.finalize(instance, self._methods.pop, id(instance), None)
            except TypeError:
                raise InvalidArgumentError(
                    f"{self.name} keeps traces for each instance, so add '__weakref__' to the __slots__ of "
                    f"{type(instance).__name__}"
                ) from None
            self._methods.setdefault(id(instance), template)
        bound = self._methods[id(instance)].__copy__()
        bound.python_function = method
        return bound

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        """Traces hold the original's variables, so a copy starts with none."""
        function = copy.deepcopy(self.python_function, memo)
        return Function(function, self.input_signature, self._max_traces, self._disabled, self._autograph)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Traces are left out. A decorated function or method has taken the plain one's name, so it goes by that."""
        import pkgutil

        function, name = self.python_function, getattr(self, "__qualname__", "")
        instance = function.__self__ if inspect.ismethod(function) else None
        if instance is not None and isinstance(getattr(type(instance), function.__name__, None), Function):
            return getattr, (instance, function.__name__)
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return Function, (function, self.input_signature, self._max_traces, self._disabled, self._autograph)

    def experimental_get_tracing_count(self) -> int:
        return self._cache.traces_made

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, in which a TensorSpec may stand for a tensor."""
        if args and isinstance(args[0], self._owners):
            return self.__get__(args[0]).get_concrete_function(*args[1:], **kwargs)
        if self.input_signature is not None and not args and not kwargs.keys() & self._declared().keys():
            args = tuple(self.input_signature)
        return self._concrete(*self._call(args, kwargs))

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Sequence[Tensor], Pack]:
        if self._owners and args and isinstance(args[0], self._owners):  # As in `Base.method(self, x)`.
            return self.__get__(args[0])._resolve(args[1:], kwargs)
        self._cache.count_call()
        outline, tensors = outline_of(args, kwargs) if self._has_fixed_defaults else (None, [])
        if (concrete := self._cache.get_by_outline(outline)) is not None:
            return concrete._with(tensors)
        call, inputs = self._call(args, kwargs)
        if not all(isinstance(x, Tensor) for x in inputs):
            raise ConversionError(
                f"{self.name} was called with a TensorSpec; give that to get_concrete_function"
            )
        concrete = self._concrete(call, inputs)
        if outline is not None and list(map(id, inputs)) == list(map(id, tensors)):
            self._cache.note_outline(outline, call.key)
        return concrete._with(inputs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, list[Tensor]]:
        """The call as it is traced, and its tensors."""
        if self._is_layer and current_scope().training:
            kwargs = {"training": True, **kwargs}
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ConversionError(f"{self.name}: {error}") from None
        if self.input_signature is None:
            call = Call(bound)
            return call, call.tensors
        declared = self._declared()
        bound.apply_defaults()
        inputs: list[Tensor] = []
        for name, specs in declared.items():
            conform(specs, bound.arguments[name], name, inputs)
        bound.arguments.update(declared)
        call = Call(bound)
        return call, inputs + call.tensors[len(inputs) :]

    def _declared(self) -> dict[str, Any]:
        """The input signature, by parameter."""
        try:
            return self._signature.bind_partial(*self.input_signature or ()).arguments
        except TypeError:
            raise ConversionError(f"input_signature is longer than the parameters of {self.name}") from None

    def _concrete(self, call: Call, inputs: Sequence[Tensor]) -> ConcreteFunction:
        return self._cache.get(call.key) or self._cache.lock.run(lambda: self._trace_once(call, inputs))

    def _trace_once(self, call: Call, inputs: Sequence[Tensor]) -> ConcreteFunction:
        cache, scope = self._cache, current_scope()
        if (concrete := cache.get(call.key)) is not None:  # Another thread was first.
            return concrete
        tracing = _Tracing(cache, call.key)
        if tracing in [block for block, _ in scope.blocks]:
            raise FailedPreconditionError(
                f"{self.name} calls itself with the same kind of arguments, so its trace would never end; "
                "use tw.while_loop"
            )
        registry = scope.context.registry
        catalogue.FUNCTION_TRACES.on(registry).get_cell(self.name, cache.reason_for(call)).increase_by(1)
        start = time.perf_counter()
        try:
            with tracing:
                concrete = self._trace(call, inputs)
        finally:
            catalogue.FUNCTION_TRACE_DURATION.on(registry).get_cell(self.name).add(
                time.perf_counter() - start
            )
        if not concrete._traced.captures:  # Those are tensors of an enclosing trace, and end with it.
            cache.put(call.key, concrete)
        return concrete

    def _trace(self, call: Call, inputs: Sequence[Tensor]) -> ConcreteFunction:
        def body(*tensors: Tensor) -> Any:
            arguments = call.with_tensors(tensors)
            owner = getattr(self.python_function, "__self__", None)
            with scopes.inside(owner) if isinstance(owner, Module) else nullcontext():
                return convert_when_tracing(self.python_function)(*arguments.args, **arguments.kwargs)

        specs = [x if isinstance(x, TensorSpec) else x._spec for x in call.tensors]
        paths = [
            p for p, x in zip(call.paths(), call.leaves, strict=True) if isinstance(x, Tensor | TensorSpec)
        ]
        names = [
            x.name or re.sub(r"\W+", "_", p)[:200].rstrip("_") for x, p in zip(specs, paths, strict=True)
        ]
        traced = trace(self.name, body, specs, names, inputs, self._autograph)
        if traced.variables_made:
            # The first trace built something. The second shows what later calls would do.
            traced = trace(self.name, body, specs, names, inputs, self._autograph)
            if traced.variables_made:
                raise PreconditionValueError(
                    f"{self.name} makes a new variable at every call, which a graph cannot do; "
                    "make it outside, or only on the first call"
                )
        return ConcreteFunction(
            self.name, traced, call.with_tensors(specs), Program(traced.graph, self._disabled)
        )

    def __repr__(self) -> str:
        return f"<Function {self.name} with {len(self._cache)} trace(s)>"


def _binds(function: object) -> bool:
    """A partial does not, though from Python 3.13 it has a `__get__`."""
    return hasattr(function, "__get__") and not isinstance(function, functools.partial)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # A compiled callable, such as an op, may declare none.
        return inspect.signature(lambda *args, **kwargs: None)


def _qualified_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return ".".join(filter(None, (getattr(named, "__module__", None), named.__qualname__)))


@overload
def function(
    func: Callable[..., Any],
    input_signature: Sequence[Any] | None = None,
    *,
    max_traces: int = ...,
    disable_passes: bool | Iterable[str] = False,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Function: ...
@overload
def function(
    func: None = None,
    input_signature: Sequence[Any] | None = None,
    *,
    max_traces: int = ...,
    disable_passes: bool | Iterable[str] = False,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    *,
    max_traces: int = DEFAULT_MAX_TRACES,
    disable_passes: bool | Iterable[str] = False,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Any:
    """Makes a function run as an optimized graph. Use it as a decorator, with or without arguments.

    `input_signature` has a TensorSpec, or a structure of them, for each leading parameter; one trace then serves
    every tensor that fits. `disable_passes` names passes to leave out, or is True for all.
    `autograph=False` leaves Python's `if`, `while` and `for` as they are.
    `jit_compile` and `reduce_retracing` are TensorFlow's, and have no effect.

    An argument that is no tensor is part of the trace: by value, or by identity for variables and for objects
    that define no equality. A trace keeps such an argument alive, and does not see later changes to its
    attributes. The function gets a copy of each container, so what it appends does not reach the caller. Axes,
    permutations, a layer's `training=` and the shapes of a Jacobian must be known when tracing. Sizes, multiples,
    paddings, indices and slice bounds may be tensors.

    A first call that makes variables is run twice, to prove that the second makes none. A first value is computed
    while tracing, from that call's arguments and from what other variables held before it. Its random numbers are
    drawn before those of the call's own ops, so build a model first if eager and traced runs must start alike.

    - A method has traces for each instance, which go with it unless a custom gradient in them refers to `self`.
    - A call from inside another trace is inlined, and so is not counted as a call.
    - An error at run time carries a note with the node and the line that made it.

    A trace is counted by its `reason`. `first_call` means that there was none, or none for the `training` mode of
    the layer that calls it. `shape` and `dtype` mean that a tensor differs, `python_value` another argument, and
    `structure` a container's length, keys, order of keys or type. `evicted` means that the trace had been
    dropped.
    """
    make = functools.partial(
        Function,
        autograph=autograph,
        input_signature=input_signature,
        max_traces=max_traces,
        disable_passes=disable_passes,
    )
    return make if func is None else make(func)
