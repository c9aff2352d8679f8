"""The nodes of a graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from ..core import attributes as attr
from ..core._dispatch import Op
from ..core._tensor import Tensor
from ..core.attributes import map_attr
from ..core.conversion import static
from ..core.copying import Uncopyable
from ..core.opdef import OpDef
from ..core.sites import Site
from ..core.storage import DeviceStorage
from ..errors import InvalidArgumentError, NotFoundError
from ..shapes import TensorSpec, is_known


def structural(name: str, **fields: Any) -> Op:
    """An op that only gives a graph its form. It is in no registry, and is not measured."""
    return Op(OpDef._typed(name, structural=True, **fields))


PLACEHOLDER = structural(
    "Placeholder", inputs={}, attrs={"spec": attr.instance(TensorSpec)()}, infer=lambda spec: spec
)
CONST = structural(
    "Const", inputs={}, attrs={"value": attr.instance(Tensor)()}, infer=lambda value: value._spec
)


@dataclass(frozen=True)
class Fed:
    """In an attribute, the place of a value that comes from this input of the node when it runs."""

    input: int


class Output(NamedTuple):
    node: "Node"
    value_index: int = 0

    @property
    def spec(self) -> TensorSpec:
        return self.node.specs[self.value_index]

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.value_index}"

    @property
    def _identity(self) -> tuple[object, int]:
        """The same in every copy of the graph, and in the nested graphs that capture the value."""
        return self.node._stands_for or (self.node._key, self.value_index)

    @property
    def constant(self) -> Tensor | None:
        """The value, if it is fixed and a pass can read it, as it cannot on a custom device."""
        value = self.node.attrs["value"] if self.node.op is CONST else None
        return None if value is None or isinstance(value._storage, DeviceStorage) else value


@dataclass(eq=False, repr=False, slots=True)
class Node(Uncopyable):
    """One op of a graph. Nodes refer only to earlier ones, so a dropped graph frees its constants at once."""

    _instead_of_copying: ClassVar[str] = "use its graph's copy()"

    name: str
    op: Op
    inputs: tuple[Output, ...]
    """The op's own inputs, then those that feed its attributes."""
    attrs: dict[str, Any]
    specs: Sequence[TensorSpec]
    arity: int
    """How many of `inputs` are the op's own."""
    is_stateful: bool
    site: Site
    device: str = ""
    """As requested. With none, the node runs on the caller's device."""
    colocation: tuple["Node", ...] = ()
    assigned_device: str = ""
    reuses: int | None = None
    """An input whose buffer may take the output."""
    _part_sites: tuple[Site, ...] = ()
    """For a chain of elementwise ops, the site of each."""
    _stands_for: tuple[object, int] | None = None
    """For a placeholder that captures a value of an enclosing graph, that value's `_identity`."""
    _key: object = field(default_factory=object)
    """The same in every copy of the node."""

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple([Output(self, index) for index in range(len(self.specs))])

    def get_attr(self, name: str) -> Any:
        if name == "_class":
            return self.colocation_groups()
        if name not in self.attrs:
            raise NotFoundError(f"node {self.name!r} has no attribute {name!r}, only {list(self.attrs)}")
        return self.attrs[name]

    def colocation_groups(self) -> list[str]:
        return sorted({f"loc:@{node.name}" for node in self.colocation})

    def filled_attrs(self, values: Sequence[Any]) -> dict[str, Any]:
        """The attributes, given the value of each input."""
        return fill(self.attrs, lambda at: static(values[at]))

    def describe(self) -> str:
        return f"In node {self.name!r}, from the {self.site.phase} pass of {self.site}"

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.type}>"


def fill(attrs: Mapping[str, Any], value_of: Callable[[int], Any]) -> dict[str, Any]:
    return {
        name: map_attr(value, lambda item: value_of(item.input) if type(item) is Fed else item)
        for name, value in attrs.items()
    }


def known_value(output: Output) -> Any:
    """As much as shape inference can be told of the ints that a tensor will hold: None for each unknown."""
    node, spec = output.node, output.spec
    if not spec.dtype.is_integer:
        raise InvalidArgumentError(f"a size or index must be an integer, but {output.name!r} is {spec}")
    if output.constant is not None:
        return static(output.constant)
    if node.type == "Shape":
        return node.inputs[0].spec.dims
    return _unknowns(spec.shape) if is_known(spec.dims) else None


def _unknowns(sizes: Iterable[int]) -> Any:
    result: Any = None
    for size in reversed(list(sizes)):
        result = (result,) * size
    return result
