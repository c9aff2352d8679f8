"""Folders of IDX files, the format of MNIST and its relatives."""

import re
from io import BufferedIOBase

import numpy as np

from .. import io
from ..core.opdef import Array
from ..errors import DataLossError, InvalidArgumentError, NotFoundError
from .unpacking import read_claimed, read_exactly, unpacked

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    r"(?!\.)(.*[-_])?(?P<part>train|t10k|test)[-_](?P<kind>images|labels)[-_.]idx\d?([-_.]\w+)?( ?\(\d+\))?(\.gz)?",
    re.IGNORECASE,
)


def read_idx_folder(folder: str) -> list[Array]:
    """Training images and labels, then the test set's if the folder has one."""
    found: dict[tuple[str, str], list[str]] = {}
    for name in io.children(folder):
        if (match := _NAME.fullmatch(name)) and not io.is_directory(io.join(folder, name)):
            part = "train" if match["part"].lower() == "train" else "t10k"
            found.setdefault((part, match["kind"].lower()), []).append(name)
    parts = ["train", "t10k"] if any(part == "t10k" for part, _ in found) else ["train"]
    names = [_the_one(found, part, kind) for part in parts for kind in ("images", "labels")]
    return [read_idx(io.join(folder, name)) for name in names]


def _the_one(found: dict[tuple[str, str], list[str]], part: str, kind: str) -> str:
    names = found.get((part, kind))
    if not names:
        raise NotFoundError(
            f"there is no {part}-{kind}-idx{3 if kind == 'images' else 1}-ubyte, gzipped or not; "
            "for a table or an .npz, give the file and not its folder"
        )
    # A file often lies beside its own archive.
    if len({re.sub(r"[-_.]", "", name.lower().removesuffix(".gz")) for name in names}) > 1:
        raise InvalidArgumentError(
            f"several files could be the {part} {kind}: {', '.join(names)}; keep one set"
        )
    return names[0]


def read_idx(path: str) -> Array:
    with unpacked(path) as stream:
        return _parse(stream, io.basename(path))


def _parse(stream: BufferedIOBase, name: str) -> Array:
    zero, also_zero, code, rank = read_exactly(stream, 4).tolist()
    if zero or also_zero or code not in _DTYPES or not 1 <= rank <= 4:
        raise DataLossError(
            f"{name} is not an IDX file: it begins with {bytes([zero, also_zero, code, rank])!r}"
        )
    dtype = np.dtype(_DTYPES[code])
    shape = tuple(read_exactly(stream, 4 * rank).view(">u4").tolist())
    return read_claimed(stream, name, shape, dtype).reshape(shape)
