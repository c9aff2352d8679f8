"""Folders of IDX files, the format of MNIST and its relatives."""

import re
import struct
from io import BufferedIOBase

import numpy as np

from ... import io
from ...core.opdef import Array
from ...errors import DataLossError, InvalidArgumentError, NotFoundError
from .dataset import Layout, check_layouts
from .unpacking import check_claim, read_claimed, read_exactly, unpacked

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    r"(?!\.)(.*[-_])?(?P<subset>train|t10k|test)[-_](?P<kind>images|labels)[-_.]idx\d?([-_.]\w+)?( ?\(\d+\))?(\.gz)?",
    re.IGNORECASE,
)


def read_idx_folder(folder: str) -> list[Array]:
    """Training images and labels, then the test set's if the folder has one."""
    found: dict[tuple[str, str], list[str]] = {}
    for name in io.children(folder):
        if (match := _NAME.fullmatch(name)) and not io.is_directory(io.join(folder, name)):
            subset = "train" if match["subset"].lower() == "train" else "t10k"
            found.setdefault((subset, match["kind"].lower()), []).append(name)
    subsets = ["train", "t10k"] if any(subset == "t10k" for subset, _ in found) else ["train"]
    names = [_only_file(found, subset, kind) for subset in subsets for kind in ("images", "labels")]
    paths = [io.join(folder, name) for name in names]
    check_layouts([_checked_layout(path) for path in paths])
    return [_read_idx(path) for path in paths]


def _only_file(found: dict[tuple[str, str], list[str]], subset: str, kind: str) -> str:
    names = found.get((subset, kind))
    if not names:
        raise NotFoundError(
            f"there is no {subset}-{kind}-idx{3 if kind == 'images' else 1}-ubyte, gzipped or not; "
            "for a table or an .npz, give the file and not its folder"
        )
    # A file often lies beside its own archive.
    if len({re.sub(r"[-_.]", "", name.lower().removesuffix(".gz")) for name in names}) > 1:
        raise InvalidArgumentError(
            f"several files could be the {subset} {kind}: {', '.join(names)}; keep one set"
        )
    return names[0]


def _checked_layout(path: str) -> Layout:
    with unpacked(path) as stream:
        layout = _read_header(stream, io.basename(path))
        check_claim(stream, io.basename(path), layout, io.file_size(path))
    return layout


def _read_idx(path: str) -> Array:
    with unpacked(path) as stream:
        layout = _read_header(stream, io.basename(path))
        return read_claimed(stream, io.basename(path), layout).reshape(layout.shape)


def _read_header(stream: BufferedIOBase, name: str) -> Layout:
    zero, also_zero, code, rank = read_exactly(stream, 4)
    if zero or also_zero or code not in _DTYPES or not 1 <= rank <= 4:
        raise DataLossError(
            f"{name} is not an IDX file: it begins with {bytes([zero, also_zero, code, rank])!r}"
        )
    return Layout(struct.unpack(f">{rank}I", read_exactly(stream, 4 * rank)), np.dtype(_DTYPES[code]))
