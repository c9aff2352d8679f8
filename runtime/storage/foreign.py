"""Reads safetensors files that other programs wrote: one, or the shards of one model."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .. import io
from ..core.opdef import Array
from ..errors import InvalidArgumentError, NotFoundError, UnimplementedError
from .integrity import Malformed, checked_shape, chunks, expect, parsing
from .tensor_file import MAX_HEADER, METADATA, PLAIN_DTYPES, read_header

_NARROW_FLOATS = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_DTYPES: dict[str, np.dtype[Any]] = {
    **PLAIN_DTYPES,
    "C64": np.dtype("<c8"),
    **{code: np.dtype(kind) for code, kind in _NARROW_FLOATS.items()},
}


class _Entry(NamedTuple):
    path: str
    file: io.Reader
    code: str
    shape: tuple[int, ...]
    offset: int


class Safetensors:
    """The files stay open. The format has no checksums, so only the layout can be verified."""

    def __init__(self, paths: Iterable[str], homes: Mapping[str, str] | None = None) -> None:
        """`homes` gives the file of each tensor, where an index says so."""
        self.size, self._entries = 0, dict[str, _Entry]()
        with ExitStack() as files:
            for path in paths:
                file = files.enter_context(io.open_random_access(path))
                self.size += file.size()
                with parsing(path):
                    for name, entry in _entries(path, file).items():
                        if homes is None or homes.get(name, path) == path:
                            self._add(name, entry)
            for name, path in (homes or {}).items():
                if name not in self._entries:
                    raise NotFoundError(
                        f"the index puts the tensor {name!r} in {path}, which does not hold it"
                    )
            self.close = files.pop_all().close
        self.tensors = {
            name: (_DTYPES[entry.code].name if entry.code in _DTYPES else entry.code.lower(), entry.shape)
            for name, entry in sorted(self._entries.items())
        }

    @classmethod
    def from_index(cls, path: str) -> "Safetensors":
        """Takes a file such as `model.safetensors.index.json`."""
        with io.open_random_access(path) as file, parsing(path):
            if file.size() > MAX_HEADER:
                raise InvalidArgumentError(
                    f"{path} is too large for an index; the limit is {MAX_HEADER:,} bytes"
                )
            index = json.loads(file.read(0, file.size()))
        if not isinstance(index, dict) or not isinstance(names := index.get("weight_map"), dict):
            raise InvalidArgumentError(f"{path} is no index of shards, since it has no weight_map")
        for shard in names.values():
            if not isinstance(shard, str) or {"", ".."} & set(shard.split("/")):
                raise InvalidArgumentError(f"{path} names {shard!r:.200}, which is no file in its directory")
        homes = {name: io.join(io.dirname(path), shard) for name, shard in names.items()}
        return cls(sorted(set(homes.values())), homes)

    def _add(self, name: str, entry: _Entry) -> None:
        if (other := self._entries.setdefault(name, entry)) is not entry:
            raise InvalidArgumentError(f"both {other.path} and {entry.path} hold the tensor {name!r}")

    def read(self, name: str) -> Array:
        path, file, code, shape, offset = self._entries[name]
        if code not in _DTYPES:
            raise UnimplementedError(
                f"the tensor {name!r} in {path} has the type {code}, which cannot be read"
            )
        with parsing(path):
            array = np.empty(shape, _DTYPES[code])
        for chunk in chunks(array):
            file.read_into(offset, chunk.data)
            offset += len(chunk)
        return array.astype(
            np.float32 if code in _NARROW_FLOATS else array.dtype.newbyteorder("="), copy=False
        )


def _entries(path: str, file: io.Reader) -> dict[str, _Entry]:
    size = file.size()
    raw, header = read_header(path, file, size)
    header.pop(METADATA, None)
    found, end = {}, 0
    # The header may list the tensors in any order, but they leave no gap and do not overlap.
    for name, fields in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        code, shape = expect(fields["dtype"], str), checked_shape(expect(fields["shape"], list))
        start, stop = (expect(offset, int) for offset in fields["data_offsets"])
        fits = stop - start == math.prod(shape) * _DTYPES[code].itemsize if code in _DTYPES else stop >= start
        if start != end or not fits:
            raise Malformed(f"the offsets of {name!r} do not fit its shape and its place")
        found[name], end = _Entry(path, file, code, shape, len(raw) + start), stop
    if len(raw) + end != size:
        raise Malformed(f"its header describes {len(raw) + end:,} bytes, and it has {size:,}")
    return found
