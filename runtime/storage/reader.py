"""`tw.train.load_checkpoint`: tensors by name, from our files, TensorFlow's and any in safetensors."""

import weakref
from typing import Any, Self

from .. import dtypes as dt
from .. import io
from ..core.registry import did_you_mean
from ..errors import NotFoundError
from .foreign import Safetensors
from .locating import SHARD_INDEX, find_file, is_bundle, is_version_1, safetensors_shards, version_1_shards
from .meters import CHECKPOINTS
from .tensor_file import ForeignFileError, TensorFile

FOREIGN = "safetensors"
"""The format of files that have no checksums."""

_DTYPES = {dtype.name: dtype for dtype in dt.ALL}
_DEBUG_NAMES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}


class ForeignType(str):
    """A stored type that no tensor of ours has, such as `string`. Like a DType, it equals its name."""

    @property
    def name(self) -> str:
        return str(self)


class CheckpointReader:
    """Opening verifies the list of tensors, and reading a tensor verifies its values."""

    def __init__(self, path: io.PathLike) -> None:
        self._tensors: dict[str, tuple[str, tuple[int, ...]]]
        self._file: TensorFile | Safetensors | None = None
        with CHECKPOINTS.measure("load") as transfer:
            self.path = find_file(path)
            if io.is_directory(self.path):
                self._use_foreign(Safetensors(safetensors_shards(self.path)))
            elif self.path.lower().endswith(SHARD_INDEX):
                self._use_foreign(Safetensors.from_index(self.path))
            elif is_bundle(self.path):
                from .bundle import Bundle  # It imports protobuf, which is slow.

                bundle = Bundle(self.path)
                self._tensors, self._read, self.size = dict(bundle.tensors), bundle.read, bundle.size
                self.format = "TensorFlow tensor bundle"
            elif is_version_1(self.path):
                from .version_1 import Version1

                old = Version1(version_1_shards(self.path))
                self._tensors, self._read, self.size = dict(old.tensors), old.read, old.size
                self.format = "TensorFlow V1 checkpoint"
            else:
                try:
                    self._use_own(TensorFile(self.path))
                except ForeignFileError:
                    self._use_foreign(Safetensors([self.path]))
            if self._file is not None:
                # It stays open, so that a run which deletes its old checkpoints cannot take this one away.
                weakref.finalize(self, self._file.close)
            transfer.size = self.size

    def _use_own(self, file: TensorFile) -> None:
        self._tensors = {name: (x.dtype.name, x.shape) for name, x in sorted(file.entries.items())}
        self._file, self._read, self.size = file, file.read, file.size
        self.format = f"{file.kind}, version {file.version}"

    def _use_foreign(self, files: Safetensors) -> None:
        self._file, self._tensors, self._read, self.size = files, files.tensors, files.read, files.size
        self.format = FOREIGN

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the file again, so that closing one reader leaves the other open."""
        return CheckpointReader, (self.path,)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def has_tensor(self, name: str | bytes) -> bool:
        return _as_text(name) in self._tensors

    def get_tensor(self, name: str | bytes) -> Any:
        """An array or, for rank 0, a scalar. Strings come as bytes, and types that NumPy lacks come widened."""
        name = _as_text(name)
        with CHECKPOINTS.count_errors("load"):
            if name not in self._tensors:
                raise NotFoundError(f"{self.path} has no tensor {name!r}.{did_you_mean(name, self._tensors)}")
            array = self._read(name)
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, (_, shape) in self._tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, dt.DType | ForeignType]:
        return {name: _DTYPES.get(kind) or ForeignType(kind) for name, (kind, _) in self._tensors.items()}

    def debug_string(self) -> bytes:
        lines = [
            f"{name} (DT_{_DEBUG_NAMES.get(kind, kind.upper())}) [{','.join(map(str, shape))}]\n"
            for name, (kind, shape) in self._tensors.items()
        ]
        return "".join(lines).encode(errors="surrogateescape")


def _as_text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def load_checkpoint(ckpt_dir_or_file: io.PathLike) -> CheckpointReader:
    """Takes a file, a prefix, or a directory for its latest checkpoint.

    It reads our checkpoints and saved functions, and TensorFlow's checkpoints and the variables of its
    SavedModels. For TensorFlow's, `get_tensor` gives these:

    - Several shards, or a sliced tensor: The whole tensor.
    - Strings: `bytes`, or an array of them.
    - bfloat16: The same values as float32.
    - Quantized integers: The stored integers.
    - float8, float4, int4 and int2 types: float32, int8 or uint8.
    - Variants, such as a dataset iterator's state: UNIMPLEMENTED.

    Checksums are always verified: the list of tensors on opening, and each tensor when it is read. Damage gives
    DATA_LOSS, and a shard that was cut short OUT_OF_RANGE. In the metrics, opening a reader counts as a load, and
    a `get_tensor` that fails as a load's error.

    TensorFlow's V1 checkpoints, from before bundles, are read too. Name the file, its directory or, for several
    shards, any one of them or the pattern `model.ckpt-?????-of-00002`. A V1 file that was cut short gives
    DATA_LOSS, and one with compressed blocks UNIMPLEMENTED.

    It also opens any safetensors file, an index of shards such as `model.safetensors.index.json`, and a directory
    that holds one file or one set of shards. bfloat16 and the float8 types come as float32, with the same values.
    Types of fewer than 8 bits are listed, and reading one gives UNIMPLEMENTED. These files have no checksums, so
    a file that was cut short is refused, but a changed value cannot be noticed.
    """
    return CheckpointReader(ckpt_dir_or_file)


def list_variables(ckpt_dir_or_file: io.PathLike) -> list[tuple[str, list[int]]]:
    with CheckpointReader(ckpt_dir_or_file) as reader:
        return sorted(reader.get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: io.PathLike, name: str) -> Any:
    with CheckpointReader(ckpt_dir_or_file) as reader:
        return reader.get_tensor(name if reader.has_tensor(name) else name.removesuffix(":0"))
