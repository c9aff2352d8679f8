"""How an object refuses to be copied. One whose copy is the object itself uses `monitoring.copying`."""

from typing import ClassVar, NoReturn


class Uncopyable:
    """Refuses `copy.copy`, `copy.deepcopy` and `pickle`, all of which come to `__reduce__`."""

    __slots__ = ()

    _instead_of_copying: ClassVar[str]

    def __reduce__(self) -> NoReturn:
        kind = type(self).__name__.lstrip("_")
        raise TypeError(f"this {kind} cannot be copied or pickled; {self._instead_of_copying}")
