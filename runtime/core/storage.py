"""Where the value of a tensor or variable is, when it is not a ready array. `_storage` is None for those that are."""

from typing import Any

from numpy.typing import NDArray

from ..shapes import Dims


class Storage:
    def array(self) -> NDArray[Any]:
        """The value in host memory. It may have to be waited for, or copied."""
        raise NotImplementedError

    def arrays(self) -> list[NDArray[Any]]:
        """The value of each component, to look at. No copy between devices is counted."""
        return [self.array()]

    def final_dims(self, dims: Dims) -> Dims:
        """The shape, given what shape inference found."""
        return dims


class SymbolicStorage(Storage):
    """Stands for an output of a graph's node, which has no value."""

    @property
    def node(self) -> Any:
        raise NotImplementedError

    @property
    def name(self) -> str:
        raise NotImplementedError


class DeviceStorage(Storage):
    """Data that only the backend of its device understands."""

    stays_a_tensor = False
    """Whether the backend wants it as a tensor even where it is given for an attribute, such as a shape."""

    def __init__(self, device: Any, data: Any) -> None:
        self.device, self.data = device, data

    def copy_out(self) -> Any:
        """The value as a tensor of another device. The copy is counted."""
        raise NotImplementedError

    def array(self) -> NDArray[Any]:
        return self.copy_out()._value()

    def summary(self) -> str:
        """The value, for a repr."""
        return str(self.array())


class VariableStorage(DeviceStorage):
    """That of a variable whose value can be taken and replaced without an op."""

    def read(self) -> Any:
        """The value as a tensor of the same device, which no later update changes."""
        raise NotImplementedError

    def write(self, value: Any) -> None:
        """Takes a tensor or an array."""
        raise NotImplementedError
