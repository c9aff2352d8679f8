"""TensorFlow's V1 checkpoints, from before bundles: each file is a sorted table of tensors' slices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.opdef import Array
from ..errors import UnimplementedError
from .bundle import TensorInfo, check_version, describe, join_slices, locate_slice, stored_dtype, widened
from .bundle_messages import decode
from .integrity import Malformed, parsing
from .sorted_table import TableFile

_RAW = {
    "float32": "float_val",
    "float64": "double_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
}
_LISTED = {
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16", "qint8", "quint8", "qint32"), "int_val"),
    "int64": "int64_val",
    "bool": "bool_val",
    "string": "string_val",
    "float16": "half_val",
    "bfloat16": "half_val",
}


class Version1:
    """The lists of tensors are read and verified at once, and a tensor's slices when it is read."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.path = paths[0]
        self.tensors: dict[str, TensorInfo] = {}
        self._slices: dict[str, list[tuple[tuple[slice, ...], tuple[TableFile, bytes]]]] = {}
        self.size = 0
        for path in paths:
            with parsing(path):
                self._add(TableFile(path))
        self.tensors = dict(sorted(self.tensors.items()))

    def _add(self, table: TableFile) -> None:
        saved = decode("Saved", table.get(b""))
        if not saved.HasField("header"):
            raise Malformed("it has no list of tensors")
        check_version(saved.header.version, table.path)
        self.size += table.size
        for entry in saved.header.entries:
            name, info = entry.name.decode(errors="surrogateescape"), describe(entry)
            if self.tensors.setdefault(name, info) != info:
                raise Malformed(f"{name!r} has another shape or type in another shard")
            for piece in entry.slices:
                region, key = locate_slice(entry.name, piece, info.shape)
                self._slices.setdefault(name, []).append((region, (table, key)))

    def read(self, name: str) -> Array:
        info = self.tensors[name]
        if info.type_name not in _RAW.keys() | _LISTED.keys():
            raise UnimplementedError(
                f"{name!r} in {self.path} has the type {info.type_name}, which cannot be read"
            )

        def read_slice(place: tuple[TableFile, bytes], shape: tuple[int, ...]) -> Array:
            table, key = place
            with parsing(table.path):
                values = _values(decode("Saved", table.get(key)).slice.values, info.type_name)
                if values.size != math.prod(shape):
                    raise Malformed(f"a slice of {name!r} has {values.size:,} values for the shape {shape}")
            return values.reshape(shape)

        with parsing(self.path):
            whole = join_slices(name, info, self._slices.get(name, []), read_slice, self.size)
        return widened(whole, info.type_name)


def _values(tensor: Any, type_name: str) -> Array:
    dtype = stored_dtype(type_name)
    if type_name in _RAW:
        return np.frombuffer(getattr(tensor, _RAW[type_name]), dtype.newbyteorder("<"))
    listed = getattr(tensor, field := _LISTED[type_name])
    return np.fromiter(listed, np.uint16).view(dtype) if field == "half_val" else np.fromiter(listed, dtype)
