"""The parts of TensorFlow's protocol buffers that we read and write, in a pool apart from TensorFlow's own.

Importing protobuf is slow, so import this module only where it is about to be used.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

TYPE_NAMES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string", 8: "complex64",
    9: "int64", 10: "bool", 11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16", 15: "qint16", 16: "quint16",
    17: "uint16", 18: "complex128", 19: "float16", 20: "resource", 21: "variant", 22: "uint32", 23: "uint64",
    24: "float8_e5m2", 25: "float8_e4m3fn", 26: "float8_e4m3fnuz", 27: "float8_e4m3b11fnuz", 28: "float8_e5m2fnuz",
    29: "int4", 30: "uint4", 31: "int2", 32: "uint2", 33: "float4_e2m1fn",
}  # fmt: skip

# For each field, its number and type. A star marks one that repeats, and a colon a map from strings.
_MESSAGES = {
    "Version": {"producer": (1, "int32"), "min_consumer": (2, "int32"), "bad_consumers": (3, "*int32")},
    "Dim": {"size": (1, "int64")},
    "Shape": {"dim": (2, "*Dim"), "unknown_rank": (3, "bool")},
    # A list of numbers of fixed width is stored as their bytes, which NumPy reads faster than protobuf.
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "Shape"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "bytes"),
        "double_val": (6, "bytes"),
        "int_val": (7, "*int32"),
        "string_val": (8, "*bytes"),
        "scomplex_val": (9, "bytes"),
        "int64_val": (10, "*int64"),
        "bool_val": (11, "*bool"),
        "dcomplex_val": (12, "bytes"),
        "half_val": (13, "*int32"),
    },
    # Checkpoints
    "Header": {"num_shards": (1, "int32"), "endianness": (2, "int32"), "version": (3, "Version")},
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
    "SavedEntry": {
        "name": (1, "bytes"),
        "shape": (2, "Shape"),
        "dtype": (3, "int32"),
        "slices": (4, "*Slice"),
    },
    "SavedHeader": {"entries": (1, "*SavedEntry"), "version": (2, "Version")},
    "SavedSlice": {"values": (3, "Tensor")},
    "Saved": {"header": (1, "SavedHeader"), "slice": (2, "SavedSlice")},
    # Graphs
    "NameAttrList": {"name": (1, "string")},
    "ListValue": {"i": (3, "*int64"), "type": (6, "*int32")},
    "AttrValue": {
        "list": (1, "ListValue"),
        "s": (2, "bytes"),
        "i": (3, "int64"),
        "f": (4, "float"),
        "b": (5, "bool"),
        "type": (6, "int32"),
        "shape": (7, "Shape"),
        "tensor": (8, "Tensor"),
        "func": (10, "NameAttrList"),
    },
    "NodeDef": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, "*string"),
        "attr": (5, ":AttrValue"),
    },
    "ArgDef": {"name": (1, "string"), "type": (3, "int32")},
    "OpDef": {
        "name": (1, "string"),
        "input_arg": (2, "*ArgDef"),
        "output_arg": (3, "*ArgDef"),
        "is_stateful": (17, "bool"),
    },
    "FunctionDef": {"signature": (1, "OpDef"), "node_def": (3, "*NodeDef"), "ret": (4, ":string")},
    "FunctionDefLibrary": {"function": (1, "*FunctionDef")},
    "GraphDef": {"node": (1, "*NodeDef"), "library": (2, "FunctionDefLibrary"), "versions": (4, "Version")},
}


def _add_field(declared: Any, name: str, number: int, kind: str) -> None:
    field = declared.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if kind[0] in "*:" else field.LABEL_OPTIONAL
    if kind.startswith(":"):
        entry = declared.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, kind[1:])
        field.type, field.type_name = field.TYPE_MESSAGE, f".tapewatch.{declared.name}.{entry.name}"
    elif (kind := kind.lstrip("*")) in _MESSAGES:
        field.type, field.type_name = field.TYPE_MESSAGE, f".tapewatch.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="tapewatch.proto", package="tapewatch", syntax="proto2")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            _add_field(declared, field_name, number, kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"tapewatch.{name}"))
        for name in _MESSAGES
    }


CLASSES = _classes()
