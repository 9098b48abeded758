"""ONNX text in and out."""

import re
from pathlib import Path

import onnx
import onnx.parser
import onnx.printer
from google.protobuf.message import DecodeError

from nbpasses.errors import ModelError
from nbpasses.io.limits import MAX_TEXT_BYTES, TOO_DEEP


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".onnxtxt", ".onnxtext")


def check_size(nbytes: int, what: str) -> None:
    if nbytes > MAX_TEXT_BYTES:
        raise ModelError(f"{what} is past the limit of {MAX_TEXT_BYTES >> 20} MiB for ONNX text.")


def parse(text: str, what: str = "The text") -> onnx.ModelProto:
    """The model that `text` spells. `what` starts the sentence if it spells none."""
    try:
        return onnx.parser.parse_model(text)
    except DecodeError:
        raise ModelError(TOO_DEEP) from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise ModelError(f"{what} is not valid ONNX text{_cause(error)}.") from None


def _cause(error: Exception) -> str:
    message = error.args[0]
    if isinstance(message, bytes):
        message = message.decode(errors="replace")
    place = re.search(r"line: (\d+) column: (\d+)", message)
    where = f" at line {place[1]}, column {place[2]}" if place else ""
    last = message.strip().splitlines()[-1].rstrip(".")
    return f"{where}: {repr(last[:200])[1:-1]}"


def spell(model: onnx.ModelProto) -> bytes:
    return onnx.printer.to_text(model).encode()
