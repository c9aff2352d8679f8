"""NumPy's `.npz` archives, under the array names that people give them."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from ...core.opdef import Array
from ...errors import DataLossError, InvalidArgumentError, OpError
from .dataset import Layout, check_layouts
from .unpacking import Stream, check_claim, read_claimed, read_exactly

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_NAME = re.compile(
    r"(?:(?P<before>train|test)(?:ing)?[-_ ]?)?"
    r"(?:(?P<x>x|images?|imgs|features|data|inputs)|y|labels?|targets?)"
    r"(?:[-_ ]?(?P<after>train|test)(?:ing)?)?",
    re.IGNORECASE,
)
_ROLES = ("x_train", "y_train", "x_test", "y_test")
_MAX_HEADER = 10_000
"""NumPy's own limit."""


def read_npz(path: str, features_only: bool = False) -> list[Array]:
    """Training features and labels, then the test set's if the archive has one. Or only the features to predict for."""
    import zipfile  # Slow to import, and few programs come here.

    with io.open_stream(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
                if members and not any(name.endswith(".npy") for name in archive.namelist()):
                    raise InvalidArgumentError(
                        "this archive holds no NumPy arrays; save a spreadsheet as CSV, and unpack any other"
                    )
                if features_only:
                    member = members[_pick_features(list(members))]
                    _checked_layout(archive, member, io.file_size(path))
                    return [_read_array(archive, member)]
                picked = [members[name] for name in _pick(list(members))]
                check_layouts([_checked_layout(archive, each, io.file_size(path)) for each in picked])
                return [_read_array(archive, each) for each in picked]
        except (OpError, MemoryError):
            raise
        except Exception as error:  # zipfile and NumPy have a dozen ways to say that the bytes are wrong.
            raise DataLossError(f"the archive is truncated or damaged: {error}") from None


def _checked_layout(archive: "ZipFile", member: "ZipInfo", file_size: int) -> Layout:
    with _opened(archive, member) as stream:
        layout, _ = _read_header(stream, member.filename)
        check_claim(stream, member.filename, layout, file_size)
    return layout


def _read_array(archive: "ZipFile", member: "ZipInfo") -> Array:
    """NumPy's own reader would allocate whatever the header claims, and may stop short of the checksum."""
    with _opened(archive, member) as stream:
        layout, fortran_order = _read_header(stream, member.filename)
        values = read_claimed(stream, member.filename, layout)
    return values.reshape(layout.shape, order="F" if fortran_order else "C")


@contextmanager
def _opened(archive: "ZipFile", member: "ZipInfo") -> Iterator[Stream]:
    """zipfile limits what one read unpacks only for deflate, the method that NumPy writes."""
    import zipfile

    if member.compress_type == zipfile.ZIP_BZIP2:  # A kilobyte can hold gigabytes. BZ2File unpacks in steps.
        import bz2

        packed = copy.copy(member)
        packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
        del packed.CRC  # It is that of the unpacked bytes, for which bzip2 has a checksum of its own.
        with archive.open(packed) as raw, bz2.BZ2File(raw) as stream:
            yield stream
    else:
        with archive.open(member) as plain:
            yield _SmallReads(plain) if member.compress_type == zipfile.ZIP_LZMA else plain


class _SmallReads(BufferedIOBase):
    """A read of `n` bytes unpacks `n` bytes of LZMA, which can grow 7,000 times."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def read(self, size: int | None = -1) -> bytes:
        return self._stream.read(min(size or 0, _MAX_HEADER))


def _read_header(stream: Stream, name: str) -> tuple[Layout, bool]:
    """The layout, and whether the order is Fortran's. NumPy would read a header of any length before refusing it."""
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    prefix = read_exactly(stream, 2 if is_first_version else 4)
    if (length := int.from_bytes(prefix, "little")) > _MAX_HEADER:
        raise DataLossError(f"{name} is damaged: it claims a header of {length:,} bytes")
    parse = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, fortran_order, dtype = parse(BytesIO(prefix + read_exactly(stream, length)))
    if dtype.hasobject:
        raise InvalidArgumentError(
            f"{name} holds Python objects, which are never loaded; save it with astype(float) or astype(str)"
        )
    return Layout(shape, dtype), fortran_order


def _pick_features(names: list[str]) -> str:
    """The only array, or else the test features, or else the only features."""
    found = [match for name in names if (match := _NAME.fullmatch(name)) and match["x"]]
    tests = [match for match in found if (match["before"] or match["after"] or "").lower() == "test"]
    candidates = names if len(names) == 1 else [match[0] for match in tests or found]
    if len(candidates) != 1:
        raise InvalidArgumentError(f"name the examples x, or save them alone; the arrays are {names[:20]}")
    return candidates[0]


def _pick(names: list[str]) -> list[str]:
    if names == ["arr_0", "arr_1"]:  # np.savez(path, x, y). With four, the order could be either of two.
        return names
    found: dict[str, list[str]] = {}
    for name in names:
        if match := _NAME.fullmatch(name):
            subset = (match["before"] or match["after"] or "train").lower()
            found.setdefault(f"{'x' if match['x'] else 'y'}_{subset}", []).append(name)
    roles = _ROLES if found.keys() & _ROLES[2:] else _ROLES[:2]
    for role in roles:
        if role not in found:
            raise InvalidArgumentError(
                f"there is no array {role}, only {names[:20]}; "
                "name them x_train, y_train, x_test and y_test, or x and y"
            )
        if len(found[role]) > 1:
            raise InvalidArgumentError(f"any of the arrays {found[role]} could be {role}; keep one")
    return [found[role][0] for role in roles]
