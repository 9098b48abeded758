"""ONNX text in and out."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import onnx.printer
from google.protobuf.message import DecodeError

from nbpasses.errors import ModelError
from nbpasses.io.limits import MAX_TEXT_BYTES, TOO_DEEP

_NOTES = ("doc_string", "metadata_props", "denotation")


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".onnxtxt", ".onnxtext")


def check_size(nbytes: int, what: str) -> None:
    if nbytes > MAX_TEXT_BYTES:
        raise ModelError(f"{what} is past the limit of {MAX_TEXT_BYTES >> 20} MiB for ONNX text.")


def parse(text: str, what: str = "The text", header: str = "") -> onnx.ModelProto:
    """The model that a one-line `header` and `text` spell. `what` starts the sentence if none."""
    try:
        return onnx.parser.parse_model(header + text)
    except DecodeError:
        raise ModelError(TOO_DEEP) from None
    except onnx.parser.ParseError as error:
        raise ModelError(f"{what} is not valid ONNX text{_cause(error, len(header))}.") from None


def _cause(error: Exception, indent: int) -> str:
    message = error.args[0]
    if isinstance(message, bytes):
        message = message.decode(errors="replace")
    place = re.search(r"line: (\d+) column: (\d+)", message)
    where = ""
    if place:
        line, column = map(int, place.groups())
        where = f" at line {line}, column {column - indent if line == 1 else column}"
    last = message.strip().splitlines()[-1].rstrip(".")
    return f"{where}: {repr(last[:200])[1:-1]}"


def spell(model: onnx.ModelProto) -> bytes:
    """The model as text, if that reads back with nothing lost."""
    try:
        spelled = onnx.printer.to_text(model)
        read_back = parse(spelled)
        faithful = _meaning(read_back) == _meaning(model)
    except (ModelError, UnicodeDecodeError):
        faithful = False
    if not faithful:
        raise ModelError("ONNX text cannot spell all of this model; save it as an .onnx file.")
    if lost := Counter(_notes(model)) - Counter(_notes(read_back)):
        owner, field, _ = next(iter(lost))
        raise ModelError(
            f"ONNX text has no place for the {field} of {owner}; save the model as an .onnx file."
        )
    check_size(len(data := f"{spelled}\n".encode()), "The model")
    return data


def _notes(message: Any) -> Iterator[tuple[str, str, str]]:
    """Every note in a message: what it is on, its field, and what it says."""
    for field, value in message.ListFields():
        if field.name in _NOTES and value:
            kind = message.DESCRIPTOR.name.removesuffix("Proto").lower()
            name = getattr(message, "name", "") or next(iter(getattr(message, "output", ())), "")
            yield f"the {kind} {name!r}" if name else f"a {kind}", field.name, str(value)
        elif field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from _notes(item)


def _meaning(message: Any) -> object:
    """What a message says, whatever its encoding and its notes."""
    if isinstance(message, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(message)
        content = array.tolist() if array.dtype == object else array.tobytes()
        return message.name, message.data_type, array.shape, content
    meaning = {}
    for field, value in message.ListFields():
        if field.name not in _NOTES and value != "":
            items = value if field.is_repeated else [value]
            meaning[field.name] = list(map(_meaning if field.message_type else repr, items))
    return meaning
