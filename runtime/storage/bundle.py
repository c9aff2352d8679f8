"""TensorFlow's tensor bundles: an index, and shards of raw tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from .. import io
from ..core.opdef import Array
from ..core.protos import TYPE_NAMES
from ..errors import OutOfRangeError, UnimplementedError
from .bundle_messages import decode
from .integrity import Malformed, checked_shape, crc32c, parsing, read_array
from .locating import INDEX
from .sorted_table import check_footer, masked, read_table, varint

_Order = Literal["little", "big"]

_VERSION = 1
_SMALL_TYPES = {name for number, name in TYPE_NAMES.items() if number >= 24}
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
            check_version(header.version, index_path)
            self._shards = header.num_shards
            self._order: _Order = "big" if header.endianness else "little"
            self._entries = {key: decode("Entry", value) for key, value in table.items()}
            self.size = size + sum(max(entry.size, 0) for entry in self._entries.values())
            self.tensors = {
                key.decode(errors="surrogateescape"): describe(entry)
                for key, entry in self._entries.items()
                if not key.startswith(b"\0")  # Those are the pieces of sliced tensors.
            }

    def read(self, name: str) -> Array:
        key = name.encode(errors="surrogateescape")
        entry, type_name = self._entries[key], self.tensors[name].type_name
        if type_name in ("resource", "variant") or entry.dtype not in TYPE_NAMES:
            raise UnimplementedError(f"{name!r} in {self.path} has the type {type_name}, which is no array")
        with parsing(self.path):
            stored = self._assemble(name, key, entry) if entry.slices else self._read_whole(name, entry)
        return widened(stored, type_name)

    def _shard(self, entry: Any) -> str:
        if not 0 <= entry.shard_id < self._shards:
            raise Malformed(f"it names shard {entry.shard_id} of {self._shards}")
        return f"{self.path.removesuffix(INDEX)}.data-{entry.shard_id:05d}-of-{self._shards:05d}"

    def _read_whole(self, name: str, entry: Any) -> Array:
        (type_name, shape), path = describe(entry), self._shard(entry)
        dtype, count = stored_dtype(type_name), math.prod(shape)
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
        info, pieces = describe(entry), []
        for piece in entry.slices:
            region, slice_key = locate_slice(key, piece, info.shape)
            stored = self._entries.get(slice_key)
            if stored is None or describe(stored) != TensorInfo(info.type_name, _shape_of(region)):
                raise Malformed(f"a slice of {name!r} is missing, or does not fit it")
            pieces.append((region, stored))
        held = sum(map(io.file_size, {self._shard(stored) for _, stored in pieces}))
        if math.prod(info.shape) > held:
            raise OutOfRangeError(
                f"{name!r} in {self.path} has shape {info.shape}, but its shards hold {held:,} bytes"
            )
        return join_slices(name, info, pieces, lambda stored, shape: self._read_whole(name, stored), held)


def check_version(version: Any, path: str) -> None:
    if version.min_consumer > _VERSION or _VERSION in version.bad_consumers:
        raise UnimplementedError(f"{path} needs a reader of a later version than {_VERSION}")


def locate_slice(name: bytes, piece: Any, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], bytes]:
    """The part of a tensor that a slice covers, and the key under which it is stored."""
    extents = [(x.start, x.length if x.HasField("length") else -1) for x in piece.extent]
    region = tuple(
        slice(start, size if length < 0 else start + length)
        for (start, length), size in zip(extents, shape, strict=True)
    )
    if not all(0 <= x.start <= x.stop <= size for x, size in zip(region, shape, strict=True)):
        raise Malformed(f"the slice {extents} of {name.decode(errors='replace')!r} does not fit it")
    return region, _slice_key(name, extents)


def _shape_of(region: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(x.stop - x.start for x in region)


def join_slices(
    name: str,
    info: TensorInfo,
    pieces: Sequence[tuple[tuple[slice, ...], Any]],
    read: Callable[[Any, tuple[int, ...]], Array],
    held: int,
) -> Array:
    """Each piece is a region and what `read` finds it by. `held` is the size of the files, in bytes."""
    # Each value takes a byte at least, so this bounds what an index can make us allocate.
    if (count := math.prod(info.shape)) > held:
        raise Malformed(f"{name!r} has shape {info.shape}, more than {held:,} bytes can hold")
    if sum(math.prod(_shape_of(region)) for region, _ in pieces) > count:
        raise Malformed(f"the slices of {name!r} overlap")
    whole, covered = np.empty(info.shape, stored_dtype(info.type_name)), np.zeros(info.shape, bool)
    for region, stored in pieces:
        place: Any = (*region, ...)  # With the ellipsis, a scalar too is assigned as an array.
        whole[place], covered[place] = read(stored, _shape_of(region)), True
    if not covered.all():
        raise Malformed(f"the slices of {name!r} leave part of it out")
    return whole


def describe(entry: Any) -> TensorInfo:
    type_name = TYPE_NAMES.get(entry.dtype, f"dtype_{entry.dtype}")
    return TensorInfo(type_name, checked_shape([dim.size for dim in entry.shape.dim]))


def stored_dtype(type_name: str) -> np.dtype[Any]:
    special = (
        "uint8" if type_name in _SMALL_TYPES else {"string": "object", "bfloat16": "uint16"}.get(type_name)
    )
    return np.dtype(special or type_name.removeprefix("q"))


def widened(stored: Array, type_name: str) -> Array:
    """The same values in a type that NumPy has."""
    if type_name == "bfloat16":
        wide = stored.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    if type_name not in _SMALL_TYPES:
        return stored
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
