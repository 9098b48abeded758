"""The record of what is known of one value, and the facts that constants carry."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from nbpasses import io

if TYPE_CHECKING:
    from nbpasses.facts.facts import Facts

# Integer tensors of these types, up to this many elements, are followed element by element.
CONTENT_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
CONTENT_SIZE = 64

_EAGER_BYTES = 16 * 1024
_LONGEST_RECIPE = 16


class Fact:
    """What is known of a value; None is "not known". Only tensors have a dtype."""

    __slots__ = ("content", "dtype", "epoch", "shape", "sketch", "tensor")

    def __init__(
        self,
        dtype: ir.DataType | None = None,
        shape: Sequence[Any] | None = None,
        content: np.ndarray | None = None,
        tensor: ir.TensorProtocol | None = None,
    ) -> None:
        self.dtype = dtype
        # An inference function may put None for a dimension; it becomes a fresh unknown.
        self.shape: tuple[Any, ...] | None = None if shape is None else tuple(shape)
        self.content = content  # an object array of Dim
        self.tensor = tensor
        self.epoch = -1  # of the knowledge that the dimensions are spelled with
        self.sketch: Any = None  # how the record last showed it


Inference = Callable[[ir.Node, "Facts"], Fact | list[Fact] | None]
INFERENCES: dict[str, Inference] = {}


def infers(*ops: str) -> Callable[[Inference], Inference]:
    """Register the function that gives the facts of these operators' outputs.

    It returns None to leave the node to onnx's own inference, and raises ValueError or IndexError
    for a node that can never run.
    """

    def register(function: Inference) -> Inference:
        INFERENCES.update(dict.fromkeys(ops, function))
        return function

    return register


class ConstantFact(Fact):
    """The fact of a constant. Its bytes are read only if its content is asked for."""

    __slots__ = ()

    def __init__(self, tensor: ir.TensorProtocol) -> None:
        self.dtype, self.shape, self.tensor = tensor.dtype, io.dims_of(tensor), tensor
        self.epoch, self.sketch = -1, None

    def __getattr__(self, name: str) -> np.ndarray | None:
        if name != "content" or self.tensor is None or self.shape is None:
            raise AttributeError(name)
        small = (
            self.dtype in CONTENT_TYPES and math.prod(d or 1 for d in self.shape) <= CONTENT_SIZE
        )
        self.content = self.tensor.numpy().astype(np.int64).astype(object) if small else None
        return self.content


_CONSTANT_FORMS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def constant_tensor(node: ir.Node) -> ir.TensorProtocol | None:
    """What a Constant node holds, unless it is sparse."""
    attributes = node.attributes.data
    if len(attributes) != 1:
        return None
    ((name, attr),) = attributes.items()
    if name == "value":
        return attr.value
    if name in _CONSTANT_FORMS:
        return io.stored(np.array(attr.value, _CONSTANT_FORMS[name]))
    if name in ("value_string", "value_strings"):
        return as_tensor(np.array(attr.value, object))
    return None


def as_tensor(array: np.ndarray | np.generic) -> ir.TensorProtocol:
    if array.dtype.kind in "OSU":
        return io.deferred(lambda: np.asarray(array), ir.DataType.STRING, array.shape)
    return io.stored(np.asarray(array))


def size_in_bytes(tensor: ir.TensorProtocol) -> int:
    if tensor.dtype == ir.DataType.STRING:
        return sum(len(item) + 2 for item in tensor.numpy().ravel().tolist())
    return tensor.nbytes


def computed(
    function: Callable[..., np.ndarray],
    sources: Sequence[ir.TensorProtocol],
    dtype: ir.DataType,
    shape: Sequence[int],
) -> ir.TensorProtocol:
    """The tensor `function(*arrays of sources)`, cast to dtype. The function must not fail.

    A large one is kept as a recipe, and computed when it is saved.
    """

    def compute() -> np.ndarray:
        with np.errstate(all="ignore"):
            result = function(*(source.numpy() for source in sources))
            return np.asarray(result).astype(dtype.numpy(), copy=False).reshape(shape)

    # A recipe recomputes its sources each time, so a long one is cut short.
    steps = 1 + sum(source.meta.get("steps", 1) for source in sources if io.is_deferred(source))
    small = dtype == ir.DataType.STRING or math.prod(shape) * dtype.itemsize <= _EAGER_BYTES
    if small or steps > _LONGEST_RECIPE:
        return as_tensor(compute())
    tensor = io.deferred(compute, dtype, shape)
    tensor.meta["steps"] = steps
    return tensor


def reshaped(tensor: ir.TensorProtocol, shape: Sequence[int]) -> ir.TensorProtocol:
    """The same bytes under another shape."""
    view = io.reshaped(tensor, shape)
    if io.is_deferred(tensor):
        view.meta["steps"] = tensor.meta.get("steps", 1)
    return view
