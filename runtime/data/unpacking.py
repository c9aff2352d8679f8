"""Reading data files, which may be gzipped, and whose headers may claim anything."""

import gzip
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import IO, Any

import numpy as np

from .. import io
from ..core.opdef import Array
from ..errors import DataLossError, ResourceExhaustedError
from .dataset import MAX_BYTES

_CHUNK = 2**20


@contextmanager
def unpacked(path: str) -> Iterator[BufferedIOBase]:
    """An EOFError in the block means that the file is truncated."""
    with io.open_stream(path) as file:
        try:
            # Browsers unpack a download and leave its name, so the suffix says nothing.
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except EOFError:
            raise DataLossError(f"{io.basename(path)} is truncated; download it again") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise DataLossError(f"{io.basename(path)} is damaged: {error}") from None


def read_claimed(
    stream: BufferedIOBase | IO[bytes], name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Array:
    """The rest of the stream as a flat array in this machine's byte order, if it is as large as claimed."""
    if math.prod(abs(size) or 1 for size in shape) * (dtype.itemsize or 1) > MAX_BYTES:
        raise ResourceExhaustedError(
            f"{name} claims the shape {shape}, above the limit of {MAX_BYTES >> 30} GiB"
        )
    values = read_exactly(stream, math.prod(shape) * dtype.itemsize)
    if stream.read(1):  # Reading to the end also checks the checksum of gzip or zip.
        raise DataLossError(f"{name} is damaged: it holds more than the shape {shape} that it claims")
    return values.view(dtype).astype(dtype.newbyteorder("="), copy=False)


def read_exactly(stream: BufferedIOBase | IO[bytes], size: int) -> Array:
    """Memory is taken as the bytes arrive, whatever size was claimed."""
    data = bytearray()
    while len(data) < size:
        if not (chunk := stream.read(min(_CHUNK, size - len(data)))):
            raise EOFError(f"only {len(data):,} of {size:,} bytes are there")
        data += chunk
    return np.frombuffer(data, np.uint8)
