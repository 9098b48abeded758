"""Lazy tensors, and the stubs that stand for the large ones in a skeleton."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from nbpasses.errors import RuleError
from nbpasses.io.blobs import Blob, Bytes, Memory

LARGE = 4096
"""From this many bytes on, a tensor is a reference to its bytes and is never cached."""

_STRIP = 16

EXTERNAL = onnx.TensorProto.EXTERNAL
STRING = ir.DataType.STRING
DTYPES = {int(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}
BITS = {int(dtype): dtype.bitwidth for dtype in DTYPES.values() if dtype != STRING}
DATA_FIELDS = [field.name for field in onnx.TensorProto.DESCRIPTOR.fields if "_data" in field.name]
PACKED_FLOATS = ("float_data", "double_data")
_NUMPY = {dtype: DTYPES[dtype].numpy() for dtype, bits in BITS.items() if bits >= 8}
_OF_NUMPY = {kind.newbyteorder("<"): DTYPES[dtype] for dtype, kind in _NUMPY.items()}


def byte_size(dtype: int, dims: Sequence[int]) -> int:
    """The length of a numeric tensor's raw data."""
    return (math.prod(dims) * BITS[dtype] + 7) // 8


class Inline(Blob):
    """The data of a tensor that is held in the skeleton itself, in whichever field."""

    def __init__(self, proto: onnx.TensorProto, nbytes: int) -> None:
        self.nbytes = nbytes
        self.proto = proto
        self._data: bytes | None = None

    def read(self) -> Bytes:
        if self._data is None:
            self._data = self.proto.raw_data or ir.serde.TensorProtoTensor(self.proto).tobytes()
        return self._data


class Computed(Blob):
    """The bytes of an array that is computed each time it is needed, or once if it is small."""

    def __init__(
        self, compute: Callable[[], np.ndarray], dtype: ir.DataType, dims: tuple[int, ...]
    ) -> None:
        self.nbytes = byte_size(dtype, dims)
        self._compute = compute
        self._dtype = dtype
        self._dims = dims
        self._small: Bytes | None = None

    def read(self) -> Bytes:
        if self._small is not None:
            return self._small
        array = np.asarray(self._compute())
        if array.dtype != self._dtype.numpy() or array.shape != self._dims:
            raise RuleError(
                f"A constant announced as {self._dtype.numpy()}{list(self._dims)} "
                f"was computed as {array.dtype}{list(array.shape)}."
            )
        if self.nbytes < LARGE:
            self._small = ir.Tensor(array, self._dtype).tobytes()
            return self._small
        if self._dtype not in _NUMPY:
            return ir.Tensor(array, self._dtype).tobytes()
        return _in_order(array).reshape(-1).view(np.uint8).data.toreadonly()


def _in_order(array: np.ndarray) -> np.ndarray:
    """The array laid out as in a file. A transposed one is copied in strips that fit the cache."""
    dtype = array.dtype.newbyteorder("<")
    if array.strides[-1] < LARGE // 4:
        return np.ascontiguousarray(array, dtype)
    result = np.empty(array.shape, dtype)
    for start in range(0, array.shape[-1], _STRIP):
        result[..., start : start + _STRIP] = array[..., start : start + _STRIP]
    return result


class Tensor(ir.LazyTensor):
    """A numeric tensor over a blob. Its name is its own, and its arrays are read-only."""

    def __init__(self, blob: Blob, dtype: ir.DataType, dims: Sequence[int]) -> None:
        self.blob = blob
        self.dims = tuple(dims)
        self._size = math.prod(self.dims)
        self._small: np.ndarray | None = None
        super().__init__(_not_called, dtype, _frozen_shape(self.dims))

    @property
    def size(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        return self.blob.nbytes

    def numpy(self) -> np.ndarray:
        if self._small is not None:
            return self._small.view()
        data = self.blob.read()
        if (dtype := _NUMPY.get(self.dtype)) is None:
            packed = onnx.TensorProto(data_type=self.dtype, dims=self.dims, raw_data=bytes(data))
            array = ir.serde.TensorProtoTensor(packed).numpy()
        else:
            array = np.frombuffer(data, dtype.newbyteorder("<")).reshape(self.dims)
            if not array.flags.aligned:
                array = array.copy()
        array.setflags(write=False)
        if self.blob.nbytes < LARGE:
            self._small = array
        return array.view()

    def tobytes(self) -> bytes:
        return bytes(self.blob.read())

    def tofile(self, file: BinaryIO) -> None:
        for chunk in self.blob.chunks():
            file.write(chunk)

    def _evaluate(self) -> ir.TensorProtocol:
        # Whatever else the base class offers goes through here.
        return ir.Tensor(self.numpy(), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Tensor<{self.dtype},{self.shape}>(name={self.name!r})"


@functools.lru_cache(maxsize=1024)
def _frozen_shape(dims: tuple[int, ...]) -> ir.Shape:
    return ir.Shape(dims, frozen=True)


def _not_called() -> ir.TensorProtocol:
    raise NotImplementedError


def make_stub(proto: onnx.TensorProto, blob: Blob, weights: dict[str, Blob]) -> None:
    """Make a tensor that holds no data point at `blob`."""
    weights[blob.key] = blob
    proto.data_location = EXTERNAL
    proto.external_data.add(key="location", value=blob.key)


def blob_of_stub(proto: onnx.TensorProto, weights: Mapping[str, Blob]) -> Blob:
    return weights[proto.external_data[0].value]


def fill(proto: onnx.TensorProto, blob: Blob) -> None:
    """Put the bytes into the tensor itself, in place of any reference."""
    data = bytes(blob.read())
    empty(proto)
    proto.raw_data = data


def empty(proto: onnx.TensorProto) -> None:
    """Take away a tensor's data, and any reference to data."""
    for field in (*DATA_FIELDS, "data_location"):
        proto.ClearField(field)


def from_proto(proto: onnx.TensorProto, weights: Mapping[str, Blob]) -> ir.TensorProtocol:
    """A tensor of a skeleton as a new object, which can be renamed without harm."""
    dtype, dims = DTYPES[proto.data_type], proto.dims[:]
    tensor: Tensor | ir.StringTensor
    if dtype is STRING:
        tensor = _strings(proto.string_data[:], dims)
    elif proto.data_location == EXTERNAL:
        tensor = Tensor(blob_of_stub(proto, weights), dtype, dims)
    else:
        tensor = Tensor(Inline(proto, byte_size(dtype, dims)), dtype, dims)
    tensor.name = proto.name
    if proto.doc_string:
        tensor.doc_string = proto.doc_string
    if proto.metadata_props:
        tensor.metadata_props.update((entry.key, entry.value) for entry in proto.metadata_props)
    return tensor


def _strings(items: Sequence[bytes], dims: Sequence[int]) -> ir.StringTensor:
    # An array of objects: numpy's own bytes type drops trailing zero bytes.
    array = np.array(items, dtype=object).reshape(dims)
    array.setflags(write=False)
    return ir.StringTensor(array)


def string_items(tensor: ir.TensorProtocol) -> list[bytes]:
    """The elements of a string tensor."""
    items = tensor.string_data() if isinstance(tensor, ir.StringTensor) else tensor.numpy().flat
    return [item.encode() if isinstance(item, str) else bytes(item) for item in items]


def blob_of(tensor: ir.TensorProtocol) -> Blob:
    """The bytes of any numeric tensor: a reference if it is one of ours, else a copy."""
    return tensor.blob if type(tensor) is Tensor else Memory(tensor.tobytes())


def reshaped(tensor: ir.TensorProtocol, shape: Sequence[int]) -> ir.TensorProtocol:
    """The same elements in another shape. A lazy tensor is not read."""
    dims = [int(size) for size in shape]
    if math.prod(dims) != tensor.size or min(dims, default=0) < 0:
        raise ValueError(f"A tensor of shape {tensor.shape} cannot take the shape {dims}.")
    if tensor.dtype == STRING:
        return _strings(string_items(tensor), dims)
    return Tensor(blob_of(tensor), tensor.dtype, dims)


def deferred(
    compute: Callable[[], np.ndarray], dtype: ir.DataType, shape: Sequence[int]
) -> ir.TensorProtocol:
    """A tensor that is computed when it is read or saved. One of strings is computed at once."""
    dims = tuple(int(size) for size in shape)
    if dtype == STRING:
        return reshaped(ir.StringTensor(np.asarray(compute())), dims)
    return Tensor(Computed(compute, dtype, dims), dtype, dims)


def stored(array: np.ndarray) -> ir.TensorProtocol:
    """A tensor with a copy of a numeric array's bytes."""
    dtype = _OF_NUMPY.get(array.dtype)
    if dtype is None:  # it packs its elements, or is not in our byte order
        return ir.Tensor(array)
    return Tensor(Memory(array.tobytes()), dtype, array.shape)


def is_deferred(tensor: ir.TensorProtocol) -> bool:
    """Whether reading the tensor runs a computation."""
    return type(tensor) is Tensor and type(tensor.blob) is Computed


def fingerprint(tensor: ir.TensorProtocol) -> Hashable:
    """A cheap key that equal stored tensors share. A deferred tensor is equal only to itself."""
    content: Hashable
    if tensor.dtype == STRING:
        content = tuple(string_items(tensor))
    elif type(blob := blob_of(tensor)) is Computed:
        content = blob
    else:
        content = bytes(blob.read()) if blob.nbytes < LARGE else blob.sample()
    return tensor.dtype, dims_of(tensor), content


def same_bytes(a: ir.TensorProtocol, b: ir.TensorProtocol) -> bool:
    """Whether two tensors have the same type, shape and bits. It reads as little as it can."""
    if a.dtype != b.dtype or dims_of(a) != dims_of(b):
        return False
    if a.dtype == STRING:
        return string_items(a) == string_items(b)
    first, second = blob_of(a), blob_of(b)
    if first is second or first.nbytes < LARGE:
        return first is second or bytes(first.read()) == bytes(second.read())
    if not is_deferred(a) and not is_deferred(b) and first.sample() != second.sample():
        return False
    pairs = zip(first.chunks(), second.chunks(), strict=True)
    return all(bytes(x) == bytes(y) for x, y in pairs)


def dims_of(tensor: ir.TensorProtocol) -> tuple[int, ...]:
    return tensor.dims if type(tensor) is Tensor else tuple(tensor.shape.numpy())
