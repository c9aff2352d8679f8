"""The file under checkpoints and saved functions: safetensors, with a format, a version and checksums.

The safetensors library opens these files, but is not used here. It takes only a local path, which would bypass
`tw.io` with its URIs, metrics and faults, or else a whole file's bytes, which doubles the memory of a restore.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .. import io
from ..core.opdef import Array
from ..dtypes import bfloat16
from ..errors import DataLossError, InvalidArgumentError, UnimplementedError
from .integrity import Malformed, checked_shape, chunks, crc32c, expect, parsing, read_array

SUFFIX = ".safetensors"
CHECKPOINT, SAVED_MODEL = "tapewatch.checkpoint", "tapewatch.saved_model"
VERSIONS = {CHECKPOINT: 1, SAVED_MODEL: 1}
MAX_HEADER = 100_000_000
"""The safetensors library's limit."""

METADATA, _CHECKSUMS = "__metadata__", "__checksums__"
PLAIN_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"<{kind.lower()}{size}") for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DTYPES = {**PLAIN_DTYPES, "BF16": bfloat16.dtype}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def write(path: str, kind: str, tensors: Mapping[str, Array], content: Any) -> int:
    """Writes the tensors, and `content` as JSON, wholly or not at all. Returns the file's size."""
    for name in tensors.keys() & {METADATA, _CHECKSUMS}:
        raise InvalidArgumentError(f"no tensor can be saved as {name!r}, which the file's format uses")
    # Widest first, so that each is aligned for a reader that maps the file.
    ordered = dict(sorted(tensors.items(), key=lambda item: -item[1].itemsize))
    header = _header(kind, ordered, content)
    checksums = []
    with io.atomic_writer(path) as file:
        file.append(header)
        for array in ordered.values():
            crc = 0
            for chunk in chunks(array.astype(array.dtype.newbyteorder("<"), copy=False)):
                crc = crc32c(chunk, crc)
                file.append(chunk.data)
            checksums.append(crc)
        trailer = np.array([*checksums, crc32c(header)], "<u4").tobytes()
        file.append(trailer)
    return len(header) + sum(array.nbytes for array in ordered.values()) + len(trailer)


def _header(kind: str, tensors: Mapping[str, Array], content: Any) -> bytes:
    complex_names = [name for name, array in tensors.items() if array.dtype.kind == "c"]
    header: dict[str, Any] = {
        METADATA: {
            "format": kind,
            "version": str(VERSIONS[kind]),
            "complex": _json(complex_names),
            "content": _json(content),
        }
    }
    end = 0
    for name, array in {**tensors, _CHECKSUMS: np.empty((len(tensors) + 1, 4), np.uint8)}.items():
        header[name] = {
            "dtype": _CODES[array.real.dtype.newbyteorder("<")],
            "shape": [*array.shape, 2] if array.dtype.kind == "c" else array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    text = _json(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER:
        raise InvalidArgumentError(f"the header would take {len(text):,} bytes; the limit is {MAX_HEADER:,}")
    return len(text).to_bytes(8, "little") + text


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


class ForeignFileError(DataLossError):
    """Where one of our files is expected, another program's is as unusable as a damaged one."""


def read_header(path: str, file: io.Reader, size: int) -> tuple[bytes, dict[str, Any]]:
    """The bytes before the tensors, and the JSON in them. Call it within `parsing`."""
    if size < 10:
        raise Malformed(f"it has only {size} bytes")
    start = file.read(0, 9)
    if not start.endswith(b"{"):
        raise DataLossError(
            f"{path} is no file of tapewatch's or TensorFlow's and no safetensors file, or its start is damaged: "
            f"it begins with {start!r}"
        )
    if (length := int.from_bytes(start[:8], "little")) > min(size - 8, MAX_HEADER):
        raise Malformed(f"it claims a header of {length:,} bytes, and has {size:,} in all")
    raw = file.read(0, 8 + length)
    return raw, expect(json.loads(raw[8:].decode()), dict)


class Entry(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    crc: int


class TensorFile:
    """An open file whose header has been verified. A tensor is verified when it is read."""

    def __init__(self, path: str, kind: str | None = None) -> None:
        self.path, self._file = path, io.open_random_access(path)
        try:
            self.size = self._file.size()
            with parsing(path):
                self._parse()
            if kind not in (None, self.kind):
                remedy = "tw.train.Checkpoint" if self.kind == CHECKPOINT else "tw.saved_model.load"
                raise InvalidArgumentError(f"{path} is a {self.kind}, not a {kind}; open it with {remedy}")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def read(self, name: str) -> Array:
        dtype, shape, offset, expected = self.entries[name]
        with parsing(self.path):
            array, crc = read_array(self._file, offset, shape, dtype)
            if crc != expected:
                raise Malformed(f"the tensor {name!r} does not match its checksum")
        return array.astype(dtype.newbyteorder("="), copy=False)

    def _parse(self) -> None:
        raw, header = read_header(self.path, self._file, self.size)
        metadata = header.pop(METADATA, None)
        metadata = {} if metadata is None else expect(metadata, dict)
        if metadata.get("format") not in VERSIONS and not ("content" in metadata and _CHECKSUMS in header):
            raise ForeignFileError(
                f"{self.path} is another program's safetensors file; "
                "read it with tw.train.load_checkpoint, and give its tensors to a module's load_weights"
            )
        if metadata.get("format") not in VERSIONS:
            raise Malformed("its header names no format of tapewatch")
        self.kind: str = metadata["format"]
        self.version = int(expect(metadata["version"], str))
        stored = int.from_bytes(self._file.read(self.size - 4, 4), "little")
        self._refuse_newer(raw, stored)
        if crc32c(raw) != stored:
            raise Malformed("it was cut short, or its header does not match its checksum")
        self.content: dict[str, Any] = expect(json.loads(metadata["content"]), dict)
        self.entries = self._entries(header, len(raw), set(json.loads(metadata["complex"])))

    def _refuse_newer(self, raw: bytes, stored: int) -> None:
        """A later version may have another checksum, so a mismatch does not show that a higher number is damage.

        It is damage only if the checksum matches once a version that we know is put in its place.
        """
        known = VERSIONS[self.kind]
        claim = b'"version":"%d"' % self.version
        if self.version > known and not any(
            crc32c(raw.replace(claim, b'"version":"%d"' % version, 1)) == stored
            for version in range(1, known + 1)
        ):
            raise UnimplementedError(
                f"{self.path} has version {self.version} of the format {self.kind}, and this tapewatch reads "
                f"up to version {known}; upgrade tapewatch"
            )

    def _entries(self, header: dict[str, Any], start: int, complex_names: set[str]) -> dict[str, Entry]:
        found, end = {}, 0
        for name, fields in header.items():
            dtype, shape = _DTYPES[fields["dtype"]], checked_shape(expect(fields["shape"], list))
            offset, end = start + end, end + math.prod(shape) * dtype.itemsize
            if fields["data_offsets"] != [offset - start, end]:
                raise Malformed(f"the offsets of {name!r} do not fit its shape and its place")
            if name in complex_names:
                if shape[-1:] != (2,) or fields["dtype"] not in ("F32", "F64"):
                    raise Malformed(f"{name!r} does not hold complex numbers")
                dtype, shape = np.dtype(f"<c{2 * dtype.itemsize}"), shape[:-1]
            found[name] = dtype, shape, offset
        if start + end != self.size:
            raise Malformed(f"its header describes {start + end:,} bytes, and it has {self.size:,}")
        count = len(found)
        if found.pop(_CHECKSUMS) != (_DTYPES["U8"], (count, 4), self.size - 4 * count):
            raise Malformed("it does not end with a checksum for each tensor")
        checksums = np.frombuffer(self._file.read(self.size - 4 * count, 4 * count), "<u4").tolist()
        return {
            name: Entry(*place, crc) for (name, place), crc in zip(found.items(), checksums[:-1], strict=True)
        }
