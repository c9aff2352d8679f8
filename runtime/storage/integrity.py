"""What every reader shares: checksums, reading into arrays, and saying that a file is damaged."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from .. import io
from ..core.opdef import Array
from ..errors import DataLossError, OpError
from ..shapes import MAX_RANK

T = TypeVar("T")

_CHUNK = 1 << 20
"""Each chunk is both checksummed and read or written. At this size it stays in the CPU's cache between the two."""


def crc32c(data: bytes | Array, crc: int = 0) -> int:
    import google_crc32c

    return google_crc32c.extend(crc, data)


def chunks(array: Array) -> Iterator[Array]:
    """The bytes in row-major order. They are views, unless the array is strided."""
    if array.flags.c_contiguous:
        flat = array.reshape(-1).view(np.uint8)
        for start in range(0, len(flat), _CHUNK):
            yield flat[start : start + _CHUNK]
    else:
        rows = max(1, _CHUNK * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            yield from chunks(np.ascontiguousarray(array[start : start + rows]))


def read_array(file: io.Reader, offset: int, shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[Array, int]:
    """The array and its checksum. The caller has made sure that the file is long enough to hold it."""
    array, crc = np.empty(shape, dtype), 0
    for chunk in chunks(array):
        file.read_into(offset, chunk.data)
        offset, crc = offset + len(chunk), crc32c(chunk, crc)
    return array, crc


class Malformed(Exception):
    """What a parser raises inside `parsing`, which knows the file's name."""


@contextmanager
def parsing(path: str) -> Iterator[None]:
    """Turns a parser's failure on what it was given into DATA_LOSS."""
    try:
        yield
    except Malformed as error:
        raise DataLossError(f"{path} is damaged: {error}") from None
    except OpError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise DataLossError(f"{path} is damaged: {type(error).__name__}: {error!s:.200}") from error


def expect(value: object, kind: type[T]) -> T:
    """Checks the exact type of a value from JSON, so that a bool does not pass for an int."""
    if type(value) is not kind:
        raise Malformed(f"expected {kind.__name__}, found {value!r:.60}")
    return value


def checked_shape(sizes: Sequence[object]) -> tuple[int, ...]:
    shape = tuple(expect(size, int) for size in sizes[: MAX_RANK + 2])
    # One axis more than a tensor has, for the two halves of a complex number.
    if len(shape) > MAX_RANK + 1 or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
        raise Malformed(f"no tensor has the shape {shape}")
    return shape
