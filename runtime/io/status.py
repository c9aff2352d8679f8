"""The status code of whatever a filesystem raises."""

import errno
import os

from ..errors import Code, OpError, exception_type_from_error_code

_ERRNOS = {
    Code.NOT_FOUND: "ENOENT ENXIO ENODEV",
    Code.ALREADY_EXISTS: "EEXIST",
    Code.PERMISSION_DENIED: "EACCES EPERM EROFS",
    Code.FAILED_PRECONDITION: "ENOTDIR EISDIR ENOTEMPTY ELOOP EBADF EBUSY ETXTBSY EPIPE ESPIPE",
    Code.RESOURCE_EXHAUSTED: "ENOSPC EDQUOT EFBIG EMFILE ENFILE EMLINK ENOMEM",
    Code.INVALID_ARGUMENT: "EINVAL ENAMETOOLONG EILSEQ",
    Code.OUT_OF_RANGE: "EOVERFLOW",
    Code.DEADLINE_EXCEEDED: "ETIMEDOUT",
    Code.UNIMPLEMENTED: "ENOSYS ENOTSUP EXDEV",
    Code.UNAVAILABLE: "EAGAIN ESTALE ENETDOWN ENETUNREACH EHOSTUNREACH",
}
_BY_ERRNO = {getattr(errno, name): code for code, names in _ERRNOS.items() for name in names.split()}
# Libraries raise these without an errno.
_BY_TYPE: dict[type[BaseException], Code] = {
    FileNotFoundError: Code.NOT_FOUND,
    FileExistsError: Code.ALREADY_EXISTS,
    PermissionError: Code.PERMISSION_DENIED,
    IsADirectoryError: Code.FAILED_PRECONDITION,
    NotADirectoryError: Code.FAILED_PRECONDITION,
    TimeoutError: Code.DEADLINE_EXCEEDED,
    ConnectionError: Code.UNAVAILABLE,
    MemoryError: Code.RESOURCE_EXHAUSTED,
    NotImplementedError: Code.UNIMPLEMENTED,
}


def os_error(number: int) -> OSError:
    """What the operating system would raise, so that every filesystem words a failure alike."""
    return OSError(number, os.strerror(number))


def code_of(error: BaseException) -> Code:
    if isinstance(error, OpError):
        return error.error_code
    if isinstance(error, OSError) and error.errno in _BY_ERRNO:
        return _BY_ERRNO[error.errno]
    return next((code for kind, code in _BY_TYPE.items() if isinstance(error, kind)), Code.UNKNOWN)


def explained(error: Exception, context: str) -> OpError:
    """The error as an OpError whose message begins with what was being done."""
    if isinstance(error, OpError):
        error.args = (f"{context}: {error}",)
        return error
    cause = error.strerror if isinstance(error, OSError) and error.strerror else repr(error)
    return exception_type_from_error_code(code_of(error))(f"{context}: {cause}")
