"""How an object that belongs to the whole process is copied."""

from typing import Any, NoReturn, Self


class Shared:
    """Its copy is the object itself, as a logger's is. So a copied model goes on reporting where it did."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Unpicklable(Shared):
    """For what holds a thread, a port or a receiver's state."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled, because it works only in the process that made it. "
            "Keep it outside the object that you pickle, and make a new one after loading."
        )
