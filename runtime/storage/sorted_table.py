"""LevelDB's sorted table, in which TensorFlow keeps a bundle's index and the whole of a V1 checkpoint."""

import bisect
from collections.abc import Iterator

from .. import io
from ..errors import UnimplementedError
from .integrity import Malformed, crc32c

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER, _BLOCK_TRAILER = 48, 5
_MAX_KEY_GROWTH = 64
"""A key borrows a prefix from the one before, so keys can outgrow their block. TensorFlow's stay within 16 times."""


def masked(crc: int) -> int:
    """A checksum as it is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise Malformed("a number does not end")


def check_footer(tail: bytes) -> None:
    if len(tail) < _FOOTER or not tail.endswith(_MAGIC):
        raise Malformed("it does not end as the index of a tensor bundle does")


def read_table(data: bytes) -> dict[bytes, bytes]:
    check_footer(data)
    body, footer = data[:-_FOOTER], data[-_FOOTER:]
    _, _, at = _block_handle(footer, 0)  # Of the metaindex, which is empty.
    offset, size, _ = _block_handle(footer, at)
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(_block(body, offset, size)):
        start, size, _ = _block_handle(handle, 0)
        if start < end:
            raise Malformed("its blocks overlap")
        end = start + size
        table.update(_entries(_block(body, start, size)))
    return table


def is_table(path: str) -> bool:
    with io.open_random_access(path) as file:
        return (size := file.size()) >= _FOOTER and file.read(size - len(_MAGIC), len(_MAGIC)) == _MAGIC


class TableFile:
    """A table that may be too large to read whole. Only its index is kept, and the block that was last read."""

    def __init__(self, path: str) -> None:
        self.path = path
        with io.open_random_access(path) as file:
            self.size = file.size()
            check_footer(footer := file.read(max(self.size - _FOOTER, 0), min(self.size, _FOOTER)))
        self._index = list(self._read_block(footer[_block_handle(footer, 0)[2] :]))
        self._last: tuple[int, dict[bytes, bytes]] = -1, {}

    def get(self, key: bytes) -> bytes:
        """A block's key in the index is at least as large as any that the block holds."""
        at, last = bisect.bisect_left(self._index, key, key=lambda entry: entry[0]), self._last
        if at != last[0]:
            last = self._last = (
                at,
                dict(self._read_block(self._index[at][1]) if at < len(self._index) else ()),
            )
        if key not in last[1]:
            raise Malformed(f"it has no entry {key!r:.100}")
        return last[1][key]

    def _read_block(self, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
        offset, size, _ = _block_handle(handle, 0)
        with io.open_random_access(self.path) as file:
            fits = offset + size + _BLOCK_TRAILER <= self.size - _FOOTER
            return _entries(
                _block(file.read(offset, size + _BLOCK_TRAILER) if fits else b"", offset, size, offset)
            )


def _block_handle(data: bytes, at: int) -> tuple[int, int, int]:
    """A block's offset and size, and where the two numbers end."""
    offset, at = varint(data, at)
    size, at = varint(data, at)
    return offset, size, at


def _block(data: bytes, offset: int, size: int, skipped: int = 0) -> bytes:
    """`data` is the table without its first `skipped` bytes."""
    start, end = offset - skipped, offset - skipped + size
    if end + _BLOCK_TRAILER > len(data):
        raise Malformed(f"it claims a block of {size:,} bytes at {offset:,}, beyond its end")
    if masked(crc32c(data[start : end + 1])) != int.from_bytes(data[end + 1 : end + 5], "little"):
        raise Malformed(f"the block at {offset:,} does not match its checksum")
    if data[end]:
        raise UnimplementedError("a checkpoint with compressed blocks cannot be read")
    return data[start:end]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)  # Restart points serve only searches.
    if end < 0:
        raise Malformed("a block is shorter than its list of restart points")
    key, at, key_bytes = b"", 0, 0
    while at < end:
        shared, at = varint(block, at)
        unshared, at = varint(block, at)
        length, at = varint(block, at)
        if shared > len(key) or at + unshared + length > end:
            raise Malformed("an entry does not fit its block")
        if (key_bytes := key_bytes + shared + unshared) > _MAX_KEY_GROWTH * len(block):
            raise Malformed(
                f"a block of {len(block):,} bytes claims more than {_MAX_KEY_GROWTH} times that in keys"
            )
        key, at = key[:shared] + block[at : at + unshared], at + unshared
        yield key, block[at : at + length]
        at += length
