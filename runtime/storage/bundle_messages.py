"""The protocol buffers of a tensor bundle. They are in a pool of their own, apart from TensorFlow's."""

from typing import Any

from google.protobuf import (  # type: ignore[import-untyped]
    descriptor_pb2,
    descriptor_pool,
    message,
    message_factory,
    text_format,
)

from .. import io
from .integrity import Malformed, parsing

_MAX_STATE_FILE = 1 << 24

# For each field, its number and type. A star marks one that repeats.
_MESSAGES = {
    "Version": {"producer": (1, "int32"), "min_consumer": (2, "int32"), "bad_consumers": (3, "*int32")},
    "Header": {"num_shards": (1, "int32"), "endianness": (2, "int32"), "version": (3, "Version")},
    "Dim": {"size": (1, "int64")},
    "Shape": {"dim": (2, "*Dim")},
    "Extent": {"start": (1, "int64"), "length": (2, "int64")},
    "Slice": {"extent": (1, "*Extent")},
    "Entry": {
        "dtype": (1, "int32"),
        "shape": (2, "Shape"),
        "shard_id": (3, "int32"),
        "offset": (4, "int64"),
        "size": (5, "int64"),
        "crc32c": (6, "fixed32"),
        "slices": (7, "*Slice"),
    },
    "State": {"model_checkpoint_path": (1, "string")},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="bundle.proto", package="bundle", syntax="proto2")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            field = declared.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".bundle.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"bundle.{name}"))
        for name in _MESSAGES
    }


_CLASSES = _classes()


def decode(kind: str, data: bytes) -> Any:
    try:
        return _CLASSES[kind].FromString(data)
    except message.DecodeError as error:
        raise Malformed(str(error)) from None


def latest_prefix(path: str) -> str:
    """What TensorFlow's `checkpoint` file names as the newest."""
    with io.open_random_access(path) as file, parsing(path):
        if (size := file.size()) > _MAX_STATE_FILE:
            raise Malformed(f"it has {size:,} bytes, too many for a list of checkpoints")
        try:
            state = text_format.Parse(file.read(0, size), _CLASSES["State"](), allow_unknown_field=True)
        except text_format.Error as error:
            raise Malformed(f"{error!s:.200}") from None
        return state.model_checkpoint_path
