"""The declaration of an op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from ...monitoring.copying import Shared
from .. import dtypes as dt
from ..errors import InvalidArgumentError, OpError
from ..shapes import TensorSpec
from .attributes import REQUIRED, Attr
from .costs import COPY, Cost

Array: TypeAlias = NDArray[Any]
Kernel: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[..., Any]
Constraint: TypeAlias = Literal["T"] | frozenset[dt.DType]


@dataclass(frozen=True, kw_only=True, eq=False)
class OpDef(Shared):
    """All there is to know of an op. `register_op` turns it into something to call."""

    name: str
    inputs: Mapping[str, Constraint]
    """Each input's dtypes, or "T" for the one dtype that they share. A last name like `*values` takes the rest."""
    infer: Callable[..., TensorSpec | Sequence[TensorSpec]]
    """`infer(*specs, **attrs)` gives the output's spec, or raises InvalidArgumentError. Sizes may be unknown."""
    kernel: Kernel | None = None
    """`kernel(*arrays, **attrs)` on the CPU. Its inputs are read-only, and may be strided or empty."""
    dtypes: frozenset[dt.DType] = dt.ALL
    """What "T" may be."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """Each attribute's default, or REQUIRED."""
    fed_attrs: tuple[str, ...] = ()
    """Attributes, such as a shape, that while tracing may be or hold integer tensors whose values come only when
    the graph runs. The kernel still gets plain ints. `infer` gets None for each unknown int, and for a whole
    vector of unknown length."""
    output: str = "y"
    """The name by which `saves` refers to the output."""
    multiple: bool = False
    """Whether the op gives a tuple of outputs, of any length, rather than one."""
    vjp: Rule | None = None
    """`vjp(op, *output_gradients)` gives a gradient, or None, for each input. `op` is the forward Record."""
    jvp: Rule | None = None
    """`jvp(op, *tangents)` gives the outputs' tangents; an input's may be None. Derived from `vjp` if absent."""
    saves: tuple[str, ...] | None = None
    """The inputs and output that the rules read, which a tape must keep. All of them by default."""
    differentiable: bool = True
    """False makes the outputs constants to any tape."""
    broadcasts: bool = False
    """Whether inputs broadcast. The engine then sums gradients, and broadcasts tangents, to the right shape."""
    stateful: bool = False
    """Whether running it has an effect, or depends on more than its inputs. Passes leave such ops alone."""
    communicates: bool = False
    """Whether UNAVAILABLE from its kernel means that a peer is gone. From any other op it becomes INTERNAL."""
    parts: Callable[[Mapping[str, Any]], Sequence[str]] | None = None
    """For a fused op, `parts(attrs)` names the ops that it stands for, by which faults match it."""
    structural: bool = False
    """Whether it only gives a graph its form. Such an op is in no registry and is not measured; its kernel, if it
    has one, takes tensors and runs other ops."""
    kernel_checks_shapes: bool = False
    """Whether the kernel raises on everything that `infer` refuses, so that eager calls can skip `infer`."""
    cost: Cost | Callable[..., float] | None = None
    """`cost(*specs, **attrs)` gives the FLOPs of one execution. Its bytes are those of its inputs and outputs."""
    _composed: Callable[..., Any] | None = field(default=None, repr=False)
    """For a fused op, `_composed(*tensors, **attrs)` gives the same results by other ops, which may be fused too."""
    _overwrites: bool = field(default=False, repr=False)
    """Whether the CPU kernel takes `out=`: an input that nothing else needs, which it may make its first output."""
    _attr_types: Mapping[str, Attr] = field(default_factory=dict, repr=False)
    """For a built-in op, each attribute's type, and what the op does to the state that it holds."""

    @classmethod
    def _typed(cls, name: str, attrs: Mapping[str, Attr] | None = None, **fields: Any) -> "OpDef":
        """A built-in op's declaration, in which each attribute is given by its type."""
        attrs = attrs or {}
        defaults = {key: each.default for key, each in attrs.items()}
        fed = tuple(key for key, each in attrs.items() if each.fed)
        return cls(name=name, attrs=defaults, fed_attrs=fed, _attr_types=attrs, **fields)

    @property
    def variadic(self) -> bool:
        return any(name.startswith("*") for name in self.inputs)

    @property
    def saved_positions(self) -> tuple[int, ...] | None:
        """`saves` as input positions, with -1 for the output. None saves everything."""
        if self.saves is None or self.vjp is None:
            return None
        positions = {name: index for index, name in enumerate(self.inputs) if not name.startswith("*")}
        if not self.multiple:
            positions.setdefault(self.output, -1)
        for name in set(self.saves) - positions.keys():
            raise InvalidArgumentError(f"{self.name} saves {name!r}, but can only save {list(positions)}")
        return tuple(positions[name] for name in self.saves)

    @property
    def _cost(self) -> Cost:
        rule = self.cost
        if rule is None or isinstance(rule, Cost):
            return rule or COPY
        return Cost(lambda call: rule(*call.inputs, **call.attrs), key=repr)

    def check_attrs(self, attrs: Mapping[str, Any]) -> None:
        for name, value in attrs.items():
            if name not in self.attrs:
                raise InvalidArgumentError(f"there is no attribute {name!r}, only {list(self.attrs)}")
            if value is REQUIRED:
                raise InvalidArgumentError(f"the attribute {name!r} is required")

    def _output_specs(self, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]) -> Sequence[TensorSpec]:
        """Runs `infer`. Its errors do not yet name the op."""
        try:
            outputs = self.infer(*specs, **attrs)
        except OpError:
            raise
        except Exception as error:  # Such as the IndexError of a rule that expects a higher rank.
            raise InvalidArgumentError(
                f"cannot take {', '.join(map(str, specs))} with {attrs}: {error}"
            ) from error
        return (outputs,) if isinstance(outputs, TensorSpec) else outputs

    def _named(self, error: OpError) -> OpError:
        """The error, with the op's name before its message."""
        if not str(error).startswith(f"{self.name}: "):
            error.args = (f"{self.name}: {error}",)
        return error
