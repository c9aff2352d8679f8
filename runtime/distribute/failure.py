"""One rank's exception, in a form that the others can raise."""

import pickle
from contextlib import suppress
from typing import NamedTuple, Self

from ..errors import AbortedError, Code, OpError, exception_type_from_error_code


class Failure(NamedTuple):
    rank: int
    text: str
    code: Code | None
    """None for an exception that is no OpError."""
    pickled: bytes

    @classmethod
    def of(cls, error: Exception, rank: int) -> Self:
        if not isinstance(error, OpError):
            return cls(rank, f"{type(error).__name__}: {error}", None, b"")
        pickled = b""
        with suppress(Exception):  # A subclass may hold anything, and the code and the text will do.
            pickled = pickle.dumps(error)
        return cls(rank, str(error), error.error_code, pickled)

    def as_error(self) -> OpError:
        with suppress(Exception):
            return pickle.loads(self.pickled)
        return (AbortedError if self.code is None else exception_type_from_error_code(self.code))(self.text)
