"""Reading data files, which may be gzipped, and whose headers may claim anything."""

import gzip
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import IO

import numpy as np

from ... import io
from ...core.opdef import Array
from ...errors import DataLossError, ResourceExhaustedError
from .columns import MAX_BYTES
from .dataset import Layout

_CHUNK = 2**20
_USUAL_COMPRESSION = 16

Stream = BufferedIOBase | IO[bytes]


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


def check_claim(stream: Stream, name: str, claim: Layout, file_size: int) -> None:
    """A size far above the file's own is tested by unpacking the rest of the stream, and keeping none of it."""
    if math.prod(abs(size) or 1 for size in claim.shape) * (claim.dtype.itemsize or 1) > MAX_BYTES:
        raise ResourceExhaustedError(
            f"{name} claims the shape {claim.shape}, above the limit of {MAX_BYTES >> 30} GiB"
        )
    if math.prod(claim.shape) * claim.dtype.itemsize > _USUAL_COMPRESSION * file_size:
        for _ in _claimed_chunks(stream, name, claim):
            pass


def read_claimed(stream: Stream, name: str, claim: Layout) -> Array:
    """The rest of the stream as a flat array in this machine's byte order. Memory is taken as bytes arrive."""
    data = bytearray()
    for chunk in _claimed_chunks(stream, name, claim):
        data += chunk
    return np.frombuffer(data, claim.dtype).astype(claim.dtype.newbyteorder("="), copy=False)


def _claimed_chunks(stream: Stream, name: str, claim: Layout) -> Iterator[bytes]:
    size, done = math.prod(claim.shape) * claim.dtype.itemsize, 0
    while done < size:
        if not (chunk := stream.read(min(_CHUNK, size - done))):
            raise EOFError(f"only {done:,} of {size:,} bytes are there")
        done += len(chunk)
        yield chunk
    if stream.read(1):  # Reading to the end also checks the checksum of gzip or zip.
        raise DataLossError(f"{name} is damaged: it holds more than the shape {claim.shape} that it claims")


def read_exactly(stream: Stream, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError(f"only {len(data):,} of {size:,} bytes are there")
    return data
