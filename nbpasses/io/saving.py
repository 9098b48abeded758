"""Writing a model as one file, with external data, or as text."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from nbpasses.errors import ModelError, OptionError
from nbpasses.io import protos, tensors, text, wire
from nbpasses.io.atomic import Transaction
from nbpasses.io.blobs import Blob, Memory
from nbpasses.io.external import as_path
from nbpasses.io.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES

# Runtimes map tensors that start at a multiple of the page size, which on Windows is 64 KiB.
_ALIGNMENTS = ((1 << 20, 1 << 16), (1 << 16, 1 << 12), (0, 64))
_FOREIGN = ("json", "textproto")  # the formats of onnx that are not written here
_SMALLEST_EXTERNAL = 256
# Shape inference cannot read external data, and sizes and axes are int64.
_SMALLEST_EXTERNAL_INT64 = 1 << 16


def pieces(skeleton: onnx.ModelProto, weights: Mapping[str, Blob]) -> list[wire.Piece]:
    """The model as one file."""
    return wire.splice(protos.serialized(skeleton), weights)


def whole(skeleton: onnx.ModelProto, weights: Mapping[str, Blob]) -> onnx.ModelProto:
    """The model as one message."""
    model = protos.copy_of(skeleton)
    if weights:
        for tensor in protos.tensors(protos.roots(model)):
            if tensor.data_location == tensors.EXTERNAL:
                tensors.fill(tensor, tensors.blob_of_stub(tensor, weights))
    return model


def save(
    skeleton: onnx.ModelProto,
    weights: Mapping[str, Blob],
    path: str | os.PathLike[str],
    external_data: bool | str | None,
    was_external: bool,
) -> Path:
    target = target_path(path)
    data_name = _data_name(target, external_data)
    content: list[wire.Piece] | None = None
    if text.is_text(target):
        if external_data:
            raise OptionError("ONNX text is one file; save to an .onnx file for external data.")
        text.check_size(wire.total_size(pieces(skeleton, weights)), "The model")
        content = [text.spell(whole(skeleton, weights))]
    elif onnx.serialization.registry.get_format_from_file_extension(target.suffix) in _FOREIGN:
        raise OptionError(
            f"onnx.load would read a {target.suffix} file as text of another kind; "
            "save the model as an .onnx or an .onnxtxt file."
        )
    elif not (was_external if external_data is None else external_data):
        content = pieces(skeleton, weights)
        if (size := wire.total_size(content)) > MAX_FILE_BYTES:
            if external_data is not None:
                raise ModelError(
                    f"The model has {size:,} bytes, and one ONNX file holds at most 2 GB; "
                    "save it with external data."
                )
            content = None
    try:
        with Transaction(target) as transaction:
            replaced = _own_data(target, data_name)
            if content is None:
                content = [_write_data(skeleton, weights, transaction, data_name)]
            transaction.commit(content)
    except OSError as error:
        raise ModelError(f"{str(target)!r} cannot be written: {error.strerror}.") from error
    _remove_unused(target.parent, replaced)
    return target


def target_path(path: str | os.PathLike[str]) -> Path:
    """Where to write, unless the name is a slip: that of a folder, or of a model's weights."""
    target = as_path(path)
    if os.fsdecode(path).endswith(("/", os.sep)):
        raise OptionError(f"{os.fsdecode(path)!r} is the name of a folder; add that of a file.")
    if target.suffix.lower() not in (".onnx", ".html", ".json"):
        with contextlib.suppress(OSError):  # the writing says what is wrong with the folder
            for model in target.parent.glob("*.[oO][nN][nN][xX]") if target.is_file() else ():
                if target.name.casefold() in {Path(n).name.casefold() for n in _locations(model)}:
                    raise OptionError(f"{str(target)!r} holds the weights of {model.name!r}.")
    return target


def _data_name(target: Path, external_data: object) -> str:
    if external_data is None or isinstance(external_data, bool):
        return f"{target.name}.data"
    name = os.fspath(external_data) if isinstance(external_data, str | os.PathLike) else ""
    plain = name not in ("", "..") and PureWindowsPath(name).name == name
    if not plain or name.casefold() == target.name.casefold():
        raise OptionError(
            "external_data is True, False, None or the name of another file beside the model, "
            f"not {external_data!r}."
        )
    return name


def _write_data(
    skeleton: onnx.ModelProto, weights: Mapping[str, Blob], transaction: Transaction, name: str
) -> bytes:
    """Write the weights beside the target, and return the model that refers to them."""
    model = protos.copy_of(skeleton)
    moved = list(_take_data(model, weights))
    content: list[wire.Piece] = []
    offsets: dict[Blob, int] = {}
    size = 0
    for _, blob in moved:
        if blob not in offsets:
            padding = -size % next(step for least, step in _ALIGNMENTS if blob.nbytes >= least)
            content += bytes(padding), blob
            offsets[blob] = size + padding
            size += padding + blob.nbytes
    if moved:
        stem, suffix = os.path.splitext(name)
        numbered = (f"{stem}.{number}{suffix}" for number in itertools.count(1))
        location = transaction.add(itertools.chain([name], numbered), content)
        for tensor, blob in moved:
            tensor.data_location = tensors.EXTERNAL
            tensor.external_data.add(key="location", value=location)
            tensor.external_data.add(key="offset", value=str(offsets[blob]))
            tensor.external_data.add(key="length", value=str(blob.nbytes))
    return protos.serialized(model)


def _take_data(
    model: onnx.ModelProto, weights: Mapping[str, Blob]
) -> Iterator[tuple[onnx.TensorProto, Blob]]:
    """Empty the tensors that belong in external data, and yield each with its bytes."""
    for tensor in protos.tensors(protos.roots(model)):
        if tensor.data_type == tensors.STRING:
            continue
        blob = tensors.blob_of(tensors.from_proto(tensor, weights))
        is_int64 = tensor.data_type == onnx.TensorProto.INT64
        if blob.nbytes >= (_SMALLEST_EXTERNAL_INT64 if is_int64 else _SMALLEST_EXTERNAL):
            if tensor.data_location != tensors.EXTERNAL:
                blob = Memory(blob.read())
            tensors.empty(tensor)
            yield tensor, blob
        elif tensor.data_location == tensors.EXTERNAL:
            tensors.fill(tensor, blob)


def _own_data(target: Path, name: str) -> set[str]:
    """The data files of the model at `target` that are named as a save to it would name them."""
    stem, suffix = map(re.escape, os.path.splitext(name))
    pattern = re.compile(rf"{stem}(\.\d+)?{suffix}")
    if not target.exists() or not any(map(pattern.fullmatch, os.listdir(target.parent))):
        return set()
    return set(filter(pattern.fullmatch, _locations(target)))


def _remove_unused(folder: Path, names: set[str]) -> None:
    """Remove these data files, but none that a model in the folder uses or may use."""
    if not names:
        return
    try:
        used = {
            os.path.realpath(folder / location).casefold()
            for path in folder.iterdir()
            if path.name not in names and path.is_file()
            for location in _locations(path)
        }
        for name in names:
            if os.path.realpath(folder / name).casefold() not in used:
                (folder / name).unlink()
    except (OSError, ValueError):
        pass  # The save has succeeded, and a leftover file does less harm than a lost one.


def _locations(path: Path) -> set[str]:
    """The external data that a file refers to, if it is a model."""
    with open(path, "rb", buffering=0) as file:
        stream = wire.Stream.of_file(file, os.fstat(file.fileno()).st_size)
        if text.is_text(path) and stream.size <= MAX_TEXT_BYTES:
            quoted = re.findall(rb'"location"\s*:\s*"([^"]*)"', file.readall())
            return set(map(os.fsdecode, quoted))
        weights: dict[str, Blob] = {}
        try:
            model = onnx.ModelProto.FromString(wire.extract(stream, lambda _, n: Blob(n), weights))
        except (DecodeError, ModelError):
            return set()
    bodies = [*protos.roots(model), *protos.training_graphs(model)]
    return {
        os.fsdecode(entry.value)
        for tensor in protos.tensors(bodies, sparse=True)
        for entry in tensor.external_data
        if entry.key == "location" and entry.value not in weights
    }
