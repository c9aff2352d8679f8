"""One exception class for each canonical status code, under TensorFlow's names.

A failed op leaves the context usable. The errors have `message` and `error_code`, and these causes:

- A bad shape, dtype, axis, index or attribute: `InvalidArgumentError`.
- An allocation that cannot be met: `ResourceExhaustedError`.
- An unknown op, kernel, gradient or device: `NotFoundError`, also a `LookupError`.
- `UnavailableError` from a kernel: `InternalError`, unless the op is declared with `communicates=True`.
- Another `OpError` from a kernel: That error.
- Any other exception from a kernel: `InternalError`.

A negative `gather` index, an integer division by zero, a negative power of an integer and a `matmul` of a vector
are invalid arguments too. When memory runs out, the error lists the five largest holders. An attempt that is
rejected before its kernel records a duration of 0.
"""

from enum import IntEnum
from typing import Any, ClassVar


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


(
    OK, CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND, ALREADY_EXISTS, PERMISSION_DENIED,
    RESOURCE_EXHAUSTED, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE, UNIMPLEMENTED, INTERNAL, UNAVAILABLE,
    DATA_LOSS, UNAUTHENTICATED,
) = Code  # fmt: skip


class OpError(Exception):
    """A failure with a status code. `error_code.name` is the `code` label under which it is counted."""

    error_code: ClassVar[Code] = Code.UNKNOWN
    _located = False  # Whether the message already says where in the user's model it happened.

    def __init__(self, *args: object) -> None:
        """Takes a message or, as in TensorFlow, `(node_def, op, message)`."""
        super().__init__(*(args[2:] if len(args) == 3 else args))

    @property
    def message(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies skip __init__, to which a user's subclass may have given other parameters.
        return _blank, (type(self),), {**vars(self), "args": self.args}


def _blank(kind: type[OpError]) -> OpError:
    return kind.__new__(kind)


class CancelledError(OpError):
    error_code = Code.CANCELLED


class UnknownError(OpError):
    error_code = Code.UNKNOWN


class InvalidArgumentError(OpError):
    error_code = Code.INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    error_code = Code.DEADLINE_EXCEEDED


class NotFoundError(OpError, LookupError):
    error_code = Code.NOT_FOUND


class AlreadyExistsError(OpError):
    error_code = Code.ALREADY_EXISTS


class PermissionDeniedError(OpError):
    error_code = Code.PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    error_code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    error_code = Code.FAILED_PRECONDITION


class AbortedError(OpError):
    error_code = Code.ABORTED


class OutOfRangeError(OpError):
    error_code = Code.OUT_OF_RANGE


class UnimplementedError(OpError):
    error_code = Code.UNIMPLEMENTED


class InternalError(OpError):
    error_code = Code.INTERNAL


class UnavailableError(OpError):
    error_code = Code.UNAVAILABLE


class DataLossError(OpError):
    error_code = Code.DATA_LOSS


class UnauthenticatedError(OpError):
    error_code = Code.UNAUTHENTICATED


_BY_CODE = {error.error_code: error for error in OpError.__subclasses__()}


class ConversionError(InvalidArgumentError, TypeError, ValueError):
    """A value cannot become a tensor. TensorFlow raises TypeError or ValueError here, so this is both."""


class ArgumentValueError(InvalidArgumentError, ValueError):
    """An invalid argument for which TensorFlow raises ValueError."""


class PreconditionValueError(FailedPreconditionError, ValueError):
    """A failed precondition for which TensorFlow raises ValueError."""


class OperatorNotAllowedInGraphError(FailedPreconditionError, TypeError):
    """Python asked for the value of a tensor that is being traced."""


def exception_type_from_error_code(code: int) -> type[OpError]:
    return _BY_CODE[Code(code)]


def code_of(error: BaseException) -> Code:
    """The code under which any exception is counted."""
    if isinstance(error, OpError):
        return error.error_code
    return Code.RESOURCE_EXHAUSTED if isinstance(error, MemoryError) else Code.UNKNOWN
