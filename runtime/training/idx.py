"""Folders of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from ..eager.opdef import Array
from ..errors import DataLossError, InvalidArgumentError, NotFoundError, ResourceExhaustedError

MAX_BYTES = 2**34
"""Of one array, uncompressed."""

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    r"(?!\.)(.*[-_])?(?P<part>train|t10k|test)[-_](?P<kind>images|labels)[-_.]idx\d?([-_.]\w+)?( ?\(\d+\))?(\.gz)?",
    re.IGNORECASE,
)
_CHUNK = 2**20


def read_idx_folder(folder: Path) -> list[Array]:
    """Training images and labels, then the test set's if the folder has one."""
    found: dict[tuple[str, str], list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            part = "train" if match["part"].lower() == "train" else "t10k"
            found.setdefault((part, match["kind"].lower()), []).append(path)
    parts = ["train", "t10k"] if any(part == "t10k" for part, _ in found) else ["train"]
    paths = [_the_one(found, part, kind) for part in parts for kind in ("images", "labels")]
    return [read_idx(path) for path in paths]


def _the_one(found: dict[tuple[str, str], list[Path]], part: str, kind: str) -> Path:
    paths = found.get((part, kind))
    if not paths:
        raise NotFoundError(
            f"there is no {part}-{kind}-idx{3 if kind == 'images' else 1}-ubyte, gzipped or not"
        )
    # A file often lies beside its own archive.
    if len({re.sub(r"[-_.]", "", path.name.lower().removesuffix(".gz")) for path in paths}) > 1:
        raise InvalidArgumentError(
            f"several files could be the {part} {kind}: {', '.join(path.name for path in paths)}; keep one set"
        )
    return paths[0]


def read_idx(path: Path) -> Array:
    with path.open("rb") as file:
        # Browsers unpack a download and leave its name, so the suffix says nothing.
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            return _parse(stream, path.name)
        except EOFError:
            raise DataLossError(f"{path.name} is truncated; download it again") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise DataLossError(f"{path.name} is damaged: {error}") from None


def _parse(stream: BufferedIOBase, name: str) -> Array:
    zero, also_zero, code, rank = _read(stream, 4).tolist()
    if zero or also_zero or code not in _DTYPES or not 1 <= rank <= 4:
        raise DataLossError(
            f"{name} is not an IDX file: it begins with {bytes([zero, also_zero, code, rank])!r}"
        )
    dtype = np.dtype(_DTYPES[code])
    shape = tuple(_read(stream, 4 * rank).view(">u4").tolist())
    if math.prod(size or 1 for size in shape) * dtype.itemsize > MAX_BYTES:
        raise ResourceExhaustedError(
            f"{name} claims the shape {shape}, above the limit of {MAX_BYTES >> 30} GiB"
        )
    values = _read(stream, math.prod(shape) * dtype.itemsize)
    if stream.read(1):  # Reading to the end also checks gzip's checksum.
        raise DataLossError(f"{name} is damaged: it holds more than the shape {shape} that it claims")
    return values.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read(stream: BufferedIOBase, size: int) -> Array:
    """Memory is taken as the bytes arrive, whatever size was claimed."""
    data = bytearray()
    while len(data) < size:
        if not (chunk := stream.read(min(_CHUNK, size - len(data)))):
            raise EOFError
        data += chunk
    return np.frombuffer(data, np.uint8)
