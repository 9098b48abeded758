"""Taking large tensors out of a serialized model and putting them back, without parsing it.

Protobuf can only parse and write a message whole, which would copy every weight several times.
"""

import io
from collections.abc import Callable, Iterator, Mapping

import onnx
from google.protobuf.message import DecodeError

from nbpasses.errors import ModelError
from nbpasses.io.blobs import KEY_PREFIX, Blob, Bytes
from nbpasses.io.limits import MAX_FILE_BYTES, MAX_NESTING, TOO_DEEP
from nbpasses.io.tensors import DATA_FIELDS, LARGE, make_stub

Piece = Bytes | Blob
Field = tuple[int, int, int, int]  # its number; where its tag starts, its body starts, and it ends

# The fields that lead to a tensor for which a stub may stand, and the message that each holds.
ROUTES = {
    "ModelProto": {"graph": "GraphProto", "functions": "FunctionProto"},
    "FunctionProto": {"node": "NodeProto", "attribute_proto": "AttributeProto"},
    "GraphProto": {"node": "NodeProto", "initializer": "TensorProto"},
    "NodeProto": {"attribute": "AttributeProto"},
    "AttributeProto": {
        "t": "TensorProto",
        "tensors": "TensorProto",
        "g": "GraphProto",
        "graphs": "GraphProto",
    },
}


def _number(message: str, field: str) -> int:
    return getattr(onnx, message).DESCRIPTOR.fields_by_name[field].number


_ROUTES = {
    message: {_number(message, field): inner for field, inner in routes.items()}
    for message, routes in ROUTES.items()
}
_RAW = _number("TensorProto", "raw_data")
_REFERENCE = {_number("TensorProto", name) for name in ("external_data", "data_location")}
_DATA = {_number("TensorProto", name) for name in DATA_FIELDS}
# Packed floats are the same bytes as raw data.
_RAW_LIKE = {
    _number("TensorProto", "float_data"): (onnx.TensorProto.FLOAT, onnx.TensorProto.COMPLEX64),
    _number("TensorProto", "double_data"): (onnx.TensorProto.DOUBLE, onnx.TensorProto.COMPLEX128),
}
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MODEL_TAGS = {
    field.number << 3 | (_VARINT if field.type == field.TYPE_INT64 else _SIZED)
    for field in onnx.ModelProto.DESCRIPTOR.fields
}
_LONGEST_HEADER = 20
_WINDOW = 8192
MAX_DEPTH = 3 * MAX_NESTING + 5  # node, attribute and graph for each level


class Truncated(DecodeError):
    """A field claims more bytes than there are."""


class Stream:
    """A serialized message of `size` bytes, seen through a window that `read` moves."""

    def __init__(self, read: Callable[[int, int], bytes], size: int, window: bytes = b"") -> None:
        self.size = size
        self._read = read
        self._window = window
        self._base = 0

    @classmethod
    def of(cls, data: bytes) -> "Stream":
        return cls(lambda start, count: data[start : start + count], len(data), data)

    @classmethod
    def of_file(cls, file: io.FileIO, size: int) -> "Stream":
        def read(start: int, count: int) -> bytes:
            if count > MAX_FILE_BYTES:
                raise DecodeError
            file.seek(start)
            return file.read(count)

        return cls(read, size)

    def take(self, start: int, end: int) -> bytes:
        if self._base <= start and end <= self._base + len(self._window):
            return self._window[start - self._base : end - self._base]
        return self._read(start, end - start)

    def fields(self, position: int, end: int, shortest: int = 0) -> Iterator[Field]:
        """The fields in a range whose body has a stated length of at least `shortest`."""
        window, base, safe = b"", 0, -1
        while position < end:
            if position > safe:
                window, base, safe = self._look_at(position)
            try:
                index = position - base + 1
                if (tag := window[index - 1]) > 127:
                    tag, index = _varint(window, index - 1)
                kind = tag & 7
                if kind == _SIZED:
                    index += 1
                    if (length := window[index - 1]) > 127:
                        length, index = _varint(window, index - 1)
                elif kind == _VARINT and tag:
                    length = _varint(window, index)[1] - index
                elif kind in (_FIXED32, _FIXED64):
                    length = 4 if kind == _FIXED32 else 8
                else:
                    raise DecodeError
            except IndexError:
                raise Truncated from None
            start, position = position, base + index + length
            if position > end:
                raise Truncated if end == self.size else DecodeError
            if length >= shortest:
                yield tag >> 3, start, base + index, position

    def _look_at(self, position: int) -> tuple[bytes, int, int]:
        """A window, its offset, and the last position at which it holds a whole header."""
        end = self._base + len(self._window)
        if position < self._base or end < min(position + _LONGEST_HEADER, self.size):
            self._window, self._base = self._read(position, _WINDOW), position
            end = position + len(self._window)
        return self._window, self._base, end if end == self.size else end - _LONGEST_HEADER


def _varint(data: bytes, index: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[index]
        index += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, index
    raise DecodeError


def _header(number: int, length: int) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | _SIZED, length):
        while value > 127:
            encoded.append(value & 127 | 128)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def total_size(pieces: list[Piece]) -> int:
    return sum(piece.nbytes if isinstance(piece, Blob) else len(piece) for piece in pieces)


def _rewrite(
    stream: Stream,
    find: Callable[[int, int], Iterator[Field]],
    on_tensor: Callable[[int, int], list[Piece]],
) -> list[Piece]:
    """The model, with each tensor that `find` leads to replaced and the lengths put right."""
    pieces: list[Piece] = []

    def visit(message: str, start: int, end: int, depth: int) -> int:
        if message == "TensorProto":
            pieces.extend(tensor := on_tensor(start, end))
            return total_size(tensor)
        if depth > MAX_DEPTH:
            raise ModelError(TOO_DEEP)
        routes, size = _ROUTES[message], 0
        for number, tag, body, stop in find(start, end):
            if number in routes:
                slot = len(pieces)
                pieces.append(before := stream.take(start, tag))
                length = visit(routes[number], body, stop, depth + 1)
                pieces[slot] = before = before + _header(number, length)
                size += len(before) + length
                start = stop
        if start < end:
            pieces.append(stream.take(start, end))
        return size + end - start

    visit("ModelProto", 0, stream.size, 0)
    return pieces


def extract(stream: Stream, refer: Callable[[int, int], Blob], weights: dict[str, Blob]) -> bytes:
    """A serialized skeleton, in which `refer(offset, length)` stands for each large tensor."""

    def on_tensor(start: int, end: int) -> list[Piece]:
        found: list[Field] = []
        for field in stream.fields(start, end):
            if field[0] in _DATA:
                found.append(field)
                if len(found) > 1:
                    break
        if len(found) == 1:
            number, tag, body, stop = found[0]
            if stop - body >= LARGE and (number == _RAW or number in _RAW_LIKE):
                rest = stream.take(start, tag) + stream.take(stop, end)
                tensor = onnx.TensorProto.FromString(rest)
                if number == _RAW or tensor.data_type in _RAW_LIKE[number]:
                    make_stub(tensor, refer(body, stop - body), weights)
                    return [tensor.SerializeToString()]
        return [stream.take(start, end)]

    # Any other file could read as millions of unknown fields before it fails.
    if _varint(stream.take(0, 2).ljust(3, b"\0"), 0)[0] not in _MODEL_TAGS:
        raise DecodeError
    pieces = _rewrite(stream, lambda start, end: stream.fields(start, end, LARGE), on_tensor)
    return b"".join(pieces)  # type: ignore[arg-type]


def splice(skeleton: bytes, weights: Mapping[str, Blob]) -> list[Piece]:
    """The pieces of the whole serialized model. No weight is read."""
    if not weights:
        return [skeleton]
    stream = Stream.of(skeleton)
    marker = KEY_PREFIX.encode()

    def with_stubs(start: int, end: int) -> Iterator[Field]:
        upcoming = skeleton.find(marker, start, end)
        for field in stream.fields(start, end, len(marker)):
            if upcoming < 0:
                return
            if upcoming < field[3]:
                yield field
                upcoming = skeleton.find(marker, field[3], end)

    def on_tensor(start: int, end: int) -> list[Piece]:
        before, after, blob = b"", b"", None
        for number, tag, body, stop in stream.fields(start, end):
            if number < _RAW:
                before += skeleton[tag:stop]
            elif number not in _REFERENCE:
                after += skeleton[tag:stop]
            elif (key := skeleton.find(marker, body, stop)) >= 0:
                blob = weights[skeleton[key:stop].decode()]
        if blob is None:
            return [skeleton[start:end]]
        return [before + _header(_RAW, blob.nbytes), blob, after]

    return _rewrite(stream, with_stubs, on_tensor)
