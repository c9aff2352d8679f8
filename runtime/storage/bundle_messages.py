"""Parsing the protocol buffers of TensorFlow's checkpoints."""

from typing import Any

from google.protobuf import message, text_format  # type: ignore[import-untyped]

from .. import io
from ..core.protos import CLASSES
from .integrity import Malformed, parsing

_MAX_STATE_FILE = 1 << 24


def decode(kind: str, data: bytes) -> Any:
    try:
        return CLASSES[kind].FromString(data)
    except message.DecodeError as error:
        raise Malformed(str(error)) from None


def latest_prefix(path: str) -> str:
    """What TensorFlow's `checkpoint` file names as the newest."""
    with io.open_random_access(path) as file, parsing(path):
        if (size := file.size()) > _MAX_STATE_FILE:
            raise Malformed(f"it has {size:,} bytes, too many for a list of checkpoints")
        try:
            state = text_format.Parse(file.read(0, size), CLASSES["State"](), allow_unknown_field=True)
        except text_format.Error as error:
            raise Malformed(f"{error!s:.200}") from None
        return state.model_checkpoint_path
