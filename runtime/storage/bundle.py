"""TensorFlow's tensor bundles: an index, and shards of raw tensors."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import io
from ..core.opdef import Array
from ..errors import OutOfRangeError, UnimplementedError
from .bundle_messages import decode
from .integrity import Malformed, checked_shape, crc32c, parsing, read_array
from .locating import INDEX
from .sorted_table import check_footer, masked, read_table, varint

_Order = Literal["little", "big"]

_VERSION = 1
_TYPE_NAMES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string", 8: "complex64",
    9: "int64", 10: "bool", 11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16", 15: "qint16", 16: "quint16",
    17: "uint16", 18: "complex128", 19: "float16", 20: "resource", 21: "variant", 22: "uint32", 23: "uint64",
    24: "float8_e5m2", 25: "float8_e4m3fn", 26: "float8_e4m3fnuz", 27: "float8_e4m3b11fnuz", 28: "float8_e5m2fnuz",
    29: "int4", 30: "uint4", 31: "int2", 32: "uint2", 33: "float4_e2m1fn",
}  # fmt: skip
_SMALL_TYPES = {name for number, name in _TYPE_NAMES.items() if number >= 24}
"""Types of a byte or less, each stored in a byte, which NumPy lacks."""


class TensorInfo(NamedTuple):
    type_name: str
    shape: tuple[int, ...]


class Bundle:
    """The index is read and verified at once. A shard is opened only to read a tensor from it."""

    def __init__(self, index_path: str) -> None:
        self.path = index_path
        with io.open_random_access(index_path) as file, parsing(index_path):
            size = file.size()
            check_footer(file.read(max(size - 48, 0), min(size, 48)))  # So that no other file is read whole.
            table = read_table(file.read(0, size))
            if b"" not in table:
                raise Malformed("it has no header")
            header = decode("Header", table.pop(b""))
            if header.version.min_consumer > _VERSION or _VERSION in header.version.bad_consumers:
                raise UnimplementedError(f"{index_path} needs a reader of a later version than {_VERSION}")
            self._shards = header.num_shards
            self._order: _Order = "big" if header.endianness else "little"
            self._entries = {key: decode("Entry", value) for key, value in table.items()}
            self.size = size + sum(max(entry.size, 0) for entry in self._entries.values())
            self.tensors = {
                key.decode(errors="surrogateescape"): _describe(entry)
                for key, entry in self._entries.items()
                if not key.startswith(b"\0")  # Those are the pieces of sliced tensors.
            }

    def read(self, name: str) -> Array:
        key = name.encode(errors="surrogateescape")
        entry, type_name = self._entries[key], self.tensors[name].type_name
        if type_name in ("resource", "variant") or entry.dtype not in _TYPE_NAMES:
            raise UnimplementedError(f"{name!r} in {self.path} has the type {type_name}, which is no array")
        with parsing(self.path):
            stored = self._assemble(name, key, entry) if entry.slices else self._read_whole(name, entry)
        return _widened(stored, type_name)

    def _shard(self, entry: Any) -> str:
        if not 0 <= entry.shard_id < self._shards:
            raise Malformed(f"it names shard {entry.shard_id} of {self._shards}")
        return f"{self.path.removesuffix(INDEX)}.data-{entry.shard_id:05d}-of-{self._shards:05d}"

    def _read_whole(self, name: str, entry: Any) -> Array:
        (type_name, shape), path = _describe(entry), self._shard(entry)
        dtype, count = _stored_dtype(type_name), math.prod(shape)
        fits = entry.size >= count + 4 if dtype.hasobject else entry.size == count * dtype.itemsize
        if entry.offset < 0 or not fits:
            raise Malformed(f"{name!r} is {type_name}{list(shape)}, but has {entry.size:,} bytes")
        with io.open_random_access(path) as file, parsing(path):
            if entry.offset + entry.size > file.size():
                raise OutOfRangeError(
                    f"{path} was cut short: it has {file.size():,} bytes, and {name!r} ends at "
                    f"{entry.offset + entry.size:,}"
                )
            if dtype.hasobject:
                array, crc = _strings(file.read(entry.offset, entry.size), shape, self._order)
            else:
                array, crc = read_array(file, entry.offset, shape, dtype.newbyteorder(self._order))
            if masked(crc) != entry.crc32c:
                raise Malformed(f"the tensor {name!r} does not match its checksum")
        return array.astype(dtype, copy=False)

    def _assemble(self, name: str, key: bytes, entry: Any) -> Array:
        type_name, shape = _describe(entry)
        pieces = []
        for piece in entry.slices:
            extents = [(x.start, x.length if x.HasField("length") else -1) for x in piece.extent]
            region = tuple(
                slice(start, size if length < 0 else start + length)
                for (start, length), size in zip(extents, shape, strict=True)
            )
            stored = self._entries.get(_slice_key(key, extents))
            inside = all(0 <= x.start <= x.stop <= size for x, size in zip(region, shape, strict=True))
            expected = TensorInfo(type_name, tuple(x.stop - x.start for x in region))
            if stored is None or not inside or _describe(stored) != expected:
                raise Malformed(f"the slice {extents} of {name!r} is missing, or does not fit it")
            pieces.append((region, stored))
        # Each value takes a byte at least, so this bounds what the index can make us allocate.
        held = sum(map(io.file_size, {self._shard(stored) for _, stored in pieces}))
        if (count := math.prod(shape)) > held:
            raise OutOfRangeError(
                f"{name!r} in {self.path} has shape {shape}, but its shards hold {held:,} bytes"
            )
        if sum(math.prod(_describe(stored).shape) for _, stored in pieces) > count:
            raise Malformed(f"the slices of {name!r} overlap")
        whole, covered = np.empty(shape, _stored_dtype(type_name)), np.zeros(shape, bool)
        for region, stored in pieces:
            place: Any = (*region, ...)  # With the ellipsis, a scalar too is assigned as an array.
            whole[place], covered[place] = self._read_whole(name, stored), True
        if not covered.all():
            raise Malformed(f"the slices of {name!r} leave part of it out")
        return whole


def _describe(entry: Any) -> TensorInfo:
    type_name = _TYPE_NAMES.get(entry.dtype, f"dtype_{entry.dtype}")
    return TensorInfo(type_name, checked_shape([dim.size for dim in entry.shape.dim]))


def _stored_dtype(type_name: str) -> np.dtype[Any]:
    special = (
        "uint8" if type_name in _SMALL_TYPES else {"string": "object", "bfloat16": "uint16"}.get(type_name)
    )
    return np.dtype(special or type_name.removeprefix("q"))


def _widened(stored: Array, type_name: str) -> Array:
    """The same values in a type that NumPy has."""
    if type_name == "bfloat16":
        wide = stored.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    if type_name not in _SMALL_TYPES:
        return stored
    try:
        import ml_dtypes
    except ImportError:
        raise UnimplementedError(f"reading {type_name} needs the package ml_dtypes; install it") from None
    wider = {"f": np.float32, "i": np.int8, "u": np.uint8}[type_name[0]]
    return stored.view(getattr(ml_dtypes, type_name)).astype(wider)


def _strings(data: bytes, shape: tuple[int, ...], order: _Order) -> tuple[Array, int]:
    """The lengths come first, then a checksum of them, then the bytes. Checksums take the lengths as fixed-width."""
    lengths, at = [], 0
    for _ in range(math.prod(shape)):
        length, at = varint(data, at)
        lengths.append(length)
    if at + 4 + sum(lengths) != len(data):
        raise Malformed("the lengths of a tensor's strings do not add up to its size")
    crc = crc32c(data[at:], crc32c(b"".join(n.to_bytes(8 if n >> 32 else 4, order) for n in lengths)))
    strings, at = np.empty(shape, object), at + 4
    for index, length in enumerate(lengths):
        strings.flat[index] = data[at : at + length]
        at += length
    return strings, crc


def _slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """In TensorFlow's order-preserving code: 0, the name, the rank, then each axis's start and length."""
    escaped = b"".join({0: b"\x00\xff", 255: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return (
        b"\x00"
        + escaped
        + b"\x00\x01"
        + rank
        + b"".join(_ordered_signed(n) for extent in extents for n in extent)
    )


def _ordered_signed(number: int) -> bytes:
    """As many leading ones as the code has bytes, then the number. A negative one is the complement."""
    if number < 0:
        return bytes(255 - byte for byte in _ordered_signed(~number))
    size = number.bit_length() // 7 + 1
    return (((1 << size) - 1) << 7 * size | number).to_bytes(size, "big")
