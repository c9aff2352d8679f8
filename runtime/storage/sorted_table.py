"""LevelDB's sorted table, in which TensorFlow keeps a bundle's index."""

from collections.abc import Iterator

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


def _block_handle(data: bytes, at: int) -> tuple[int, int, int]:
    """A block's offset and size, and where the two numbers end."""
    offset, at = varint(data, at)
    size, at = varint(data, at)
    return offset, size, at


def _block(data: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _BLOCK_TRAILER > len(data):
        raise Malformed(f"it claims a block of {size:,} bytes at {offset:,}, beyond its end")
    if masked(crc32c(data[offset : end + 1])) != int.from_bytes(data[end + 1 : end + 5], "little"):
        raise Malformed(f"the block at {offset:,} does not match its checksum")
    if data[end]:
        raise UnimplementedError("a bundle with a compressed index cannot be read")
    return data[offset:end]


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
