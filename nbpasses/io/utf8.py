"""Names and notes that are not UTF-8, which protobuf hands out as bytes and will not take back."""

import functools
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError


def repair(model: onnx.ModelProto, serialized: bytes) -> None:
    """Spell each byte that is not UTF-8 as an escape, in the same way wherever it stands."""
    try:
        _strict_model().FromString(serialized)
    except DecodeError:
        _escape_fields(model)


@functools.cache
def _strict_model() -> Any:
    """ModelProto in the dialect of protobuf whose parser checks text, far faster than a walk."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(
        onnx.ModelProto.DESCRIPTOR.file.serialized_pb
    )
    schema.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _escape_fields(root: onnx.ModelProto) -> None:
    pending: list[Any] = [root]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            if field.message_type:
                pending.extend(value if field.is_repeated else [value])
            elif field.type == field.TYPE_STRING and field.is_repeated:
                value[:] = [_escape(item) for item in value]
            elif field.type == field.TYPE_STRING:
                setattr(message, field.name, _escape(value))


def _escape(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
