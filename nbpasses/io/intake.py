"""Checking a model's tensors as they come in: the large become stubs, and the small are read."""

import math
from collections.abc import Iterable

import onnx

from nbpasses.errors import ModelError
from nbpasses.io import tensors
from nbpasses.io.blobs import Blob, Memory
from nbpasses.io.external import Folder
from nbpasses.io.limits import MAX_RANK


class Intake:
    """Adds to `weights`, and looks for external data in `folder`."""

    def __init__(self, weights: dict[str, Blob], folder: Folder | None) -> None:
        self.external = False
        self._weights = weights
        self._folder = folder

    def take(self, protos: Iterable[onnx.TensorProto], stub_from: float = tensors.LARGE) -> None:
        for proto in protos:
            if (blob := self._blob(proto, stub_from)) is None:
                continue
            if blob.nbytes < stub_from:
                tensors.fill(proto, blob)
            elif blob.key not in self._weights:
                tensors.empty(proto)
                tensors.make_stub(proto, blob, self._weights)

    def take_whole(self, protos: Iterable[onnx.TensorProto]) -> None:
        """Take in tensors for which no stub may stand."""
        self.take(protos, math.inf)

    def _blob(self, proto: onnx.TensorProto, stub_from: float) -> Blob | None:
        """The bytes of a sound tensor, or None if they can stay where they are."""
        dtype, dims = proto.data_type, proto.dims[:]
        if dtype not in tensors.DTYPES:
            raise _broken(proto, f"has the element type {dtype}, which onnx-ir does not know")
        if len(dims) > MAX_RANK:
            raise _broken(proto, f"has more dimensions than the limit of {MAX_RANK}")
        if dims and min(dims) < 0:
            raise _broken(proto, f"has a negative size in its shape {dims}")
        if dtype == onnx.TensorProto.STRING:
            if proto.data_location == tensors.EXTERNAL:
                raise _broken(proto, "holds strings, which cannot be raw data")
            _check_length(proto, len(proto.string_data), math.prod(dims), "strings")
            return None
        nbytes = tensors.byte_size(dtype, dims)
        if proto.data_location == tensors.EXTERNAL:
            return self._referenced(proto, nbytes)
        if proto.HasField("raw_data"):
            _check_length(proto, len(raw := proto.raw_data), nbytes, "bytes")
            return None if nbytes < stub_from else Memory(raw)
        field = _check_elements(proto, dims)
        # Integers stay as they are, since their encoding can be much smaller than raw data.
        if nbytes < stub_from or field not in tensors.PACKED_FLOATS:
            return None
        return Memory(tensors.Inline(proto, nbytes).read())

    def _referenced(self, proto: onnx.TensorProto, nbytes: int) -> Blob:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location in self._weights:
            _check_length(proto, self._weights[location].nbytes, nbytes, "bytes")
            return self._weights[location]
        if self._folder is None:
            raise _broken(
                proto,
                f"is in the external file {location!r}, but a ModelProto has no folder; "
                "give the model's path, or load it with its data",
            )
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        except ValueError:
            raise _broken(proto, "has an external offset or length that is not a number") from None
        _check_length(proto, length or nbytes, nbytes, "bytes")
        self.external = True
        return self._folder.find(proto.name, location, offset, nbytes)


def _check_elements(proto: onnx.TensorProto, dims: list[int]) -> str:
    """Check a tensor that lists its elements, and name the field that does."""
    dtype, needed = proto.data_type, math.prod(dims)
    if tensors.BITS[dtype] in (2, 4):
        needed = tensors.byte_size(dtype, dims)
    elif dtype in (onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128):
        needed *= 2
    field = onnx.helper.tensor_dtype_to_field(dtype)
    _check_length(proto, len(getattr(proto, field)), needed, "values")
    return field


def _check_length(proto: onnx.TensorProto, found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise _broken(proto, f"holds {found:,} {unit}, but its type and shape need {needed:,}")


def _broken(proto: onnx.TensorProto, fault: str) -> ModelError:
    return ModelError(f"The tensor {proto.name!r} {fault}.")
