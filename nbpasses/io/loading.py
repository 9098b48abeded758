"""From whatever the user gives to a Snapshot."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from nbpasses.errors import ModelError
from nbpasses.io import protos, text, wire
from nbpasses.io.blobs import Blob, FileRange, Memory, SourceFile
from nbpasses.io.check import check
from nbpasses.io.external import Folder, as_path, open_source, real_path
from nbpasses.io.from_ir import Writer
from nbpasses.io.limits import MAX_RANK, TOO_DEEP
from nbpasses.io.names import renamings
from nbpasses.io.snapshot import Snapshot
from nbpasses.io.tensors import LARGE, make_stub

# A file up to this size is read whole, so that its report outlives it.
_READ_WHOLE = 4 << 20
_WIDEST_ELEMENT = 16


def load(model: object) -> Snapshot:
    """A checked and sorted snapshot of a model, which later edits of the model do not reach.

    `model` is a path, a ModelProto, an `onnx_ir.Model`, or what `torch.onnx.export` returns.
    """
    if isinstance(model, Snapshot):
        return model
    weights: dict[str, Blob] = {}
    if isinstance(model, str | os.PathLike):
        if isinstance(model, str) and "=>" in model and "{" in model:
            raise ModelError("A string is a path; read ONNX text with onnx.parser.parse_model.")
        path = as_path(model)
        skeleton = _read(path, weights)
        return _snapshot(skeleton, weights, Folder(path.parent), name=path.name)
    if isinstance(model, onnx.ModelProto):
        return _snapshot(_skeleton_of(model, weights), weights, was_proto=True)
    if isinstance(inner := getattr(model, "model", model), ir.Model):
        writer = Writer(onnx.ModelProto(), renamings(inner))
        return _snapshot(writer.model(inner), writer.weights, external=writer.external)
    raise ModelError(
        "A model is a path, an onnx.ModelProto, an onnx_ir.Model or the result of "
        f"torch.onnx.export, not {type(model).__name__!r}."
    )


def _snapshot(
    skeleton: onnx.ModelProto,
    weights: dict[str, Blob],
    folder: Folder | None = None,
    *,
    name: str = "",
    external: bool = False,
    was_proto: bool = False,
) -> Snapshot:
    survey = check(skeleton, weights, folder)
    return Snapshot(
        skeleton,
        weights,
        name or skeleton.graph.name or "model",
        survey.node_count,
        survey.reserved,
        survey.mutable,
        external or survey.external,
        was_proto,
    )


def _read(path: Path, weights: dict[str, Blob]) -> onnx.ModelProto:
    what = repr(str(path))
    source = open_source(real_path(path), what)
    if not source.size:
        raise ModelError(f"{what} is empty.")
    if text.is_text(path):
        text.check_size(source.size, what)
        try:
            return text.parse(source.path.read_text("utf-8-sig"), what)
        except UnicodeDecodeError:
            raise ModelError(f"{what} is not UTF-8 text.") from None
    try:
        model = onnx.ModelProto.FromString(_extract(source, weights))
    except wire.Truncated:
        raise ModelError(f"{what} is truncated, or is not an ONNX model.") from None
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ModelError(TOO_DEEP) from None
        raise ModelError(f"{what} is not an ONNX model, or is damaged.") from None
    if not model.HasField("graph"):
        raise ModelError(f"{what} has no graph: it is truncated, or is not an ONNX model.")
    return model


def _extract(source: SourceFile, weights: dict[str, Blob]) -> bytes:
    if source.size <= _READ_WHOLE:
        with source.open() as file:
            data = file.readall()
        view = memoryview(data)
        return wire.extract(wire.Stream.of(data), lambda at, n: Memory(view[at : at + n]), weights)
    source.settle()
    with source.open() as file:
        stream = wire.Stream.of_file(file, source.size)
        return wire.extract(stream, lambda at, n: FileRange(source, at, n), weights)


def _skeleton_of(model: onnx.ModelProto, weights: dict[str, Blob]) -> onnx.ModelProto:
    # Copying field by field can take neither unknown fields nor text that is not UTF-8.
    if model.ir_version <= onnx.IR_VERSION:
        with contextlib.suppress(UnicodeDecodeError):
            _copy(model, skeleton := onnx.ModelProto(), weights)
            return skeleton
    return protos.copy_of(model)


def _copy(source: Message, target: Any, weights: dict[str, Blob], depth: int = 0) -> None:
    """Copy a message with its large tensors apart, so that each weight is copied only once."""
    if depth > wire.MAX_DEPTH:
        raise ModelError(TOO_DEEP)
    target.SetInParent()
    routes = wire.ROUTES.get(source.DESCRIPTOR.name, {})
    for field, value in source.ListFields():
        name = field.name
        if name == "raw_data" and len(value) >= LARGE:
            make_stub(target, Memory(value), weights)
        elif name in ("external_data", "data_location") and target.data_location:
            continue
        elif name not in routes:
            if field.is_repeated or field.message_type:
                getattr(target, name).MergeFrom(value)
            else:
                setattr(target, name, value)
        elif not field.is_repeated:
            _copy(value, getattr(target, name), weights, depth + 1)
        else:
            container = getattr(target, name)
            for item in value:
                if _may_be_large(item):
                    _copy(item, container.add(), weights, depth + 1)
                else:
                    container.append(item)


def _may_be_large(message: Message) -> bool:
    if isinstance(message, onnx.NodeProto):
        return any(map(_may_be_large, message.attribute[:]))
    if isinstance(message, onnx.AttributeProto):
        kind = message.type
        return _may_be_large(message.t) if kind == message.TENSOR else kind in protos.HOLDERS
    if isinstance(message, onnx.TensorProto):
        return math.prod(message.dims[:MAX_RANK]) * _WIDEST_ELEMENT >= LARGE
    return True
