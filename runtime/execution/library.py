"""The functions that a context can call by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..core.registry import did_you_mean
from ..errors import AlreadyExistsError, NotFoundError


class FunctionLibrary(Mapping[str, Any]):
    """Graph functions by name: `context.functions["f"](x)`."""

    def __init__(self) -> None:
        self._functions: dict[str, Any] = {}

    def add(self, function: Any) -> None:
        """Adding the same function again is harmless."""
        if not self._functions.setdefault(function.name, function)._same_as(function):
            raise AlreadyExistsError(
                f"a different function named {function.name!r} is already in the library"
            )

    def remove(self, name: str) -> None:
        self[name]
        del self._functions[name]

    def __getitem__(self, name: str) -> Any:
        if name not in self._functions:
            raise _MissingFunction(f"there is no function {name!r}.{did_you_mean(name, self._functions)}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)


class _MissingFunction(NotFoundError, KeyError):
    __str__ = Exception.__str__
