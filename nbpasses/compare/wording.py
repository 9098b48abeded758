"""Short spellings of types, tensors, attributes and nodes, for the rows of a comparison."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from nbpasses.io.tensors import blob_of

_SHOWN = 8  # items of a tensor or a list


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Sequence[object]) -> str:
    """The first few items, and how many are left out."""
    more = f", and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return ", ".join(map(str, items[:_SHOWN])) + more


def call_text(op: str, operands: Sequence[str], outputs: Sequence[str] = ()) -> str:
    return f"{op}({listed(operands)})" + (f" -> {listed(outputs)}" if outputs else "")


def array_text(dtype: int, dims: Iterable[object]) -> str:
    return f"{_element_text(dtype)}[{', '.join(map(str, dims))}]"


def type_text(declared: onnx.TypeProto) -> str:
    """A declared type in full, so that two types are the same if their texts are."""
    kind = declared.WhichOneof("value")
    if kind is None:
        return "?"
    inner, noun = getattr(declared, kind), kind.removesuffix("_type")
    if noun in ("sequence", "optional"):
        return f"{noun}({type_text(inner.elem_type)})"
    if noun == "map":
        return f"map({_element_text(inner.key_type)}, {type_text(inner.value_type)})"
    if noun == "opaque":
        return f"opaque({inner.domain}, {inner.name})"
    dims = map(_dim_text, inner.shape.dim) if inner.HasField("shape") else ["..."]
    return ("" if noun == "tensor" else "sparse ") + array_text(inner.elem_type, dims)


def tensor_text(tensor: ir.TensorProtocol) -> str:
    """The type and shape of a tensor, and its values if they are few."""
    text = array_text(tensor.dtype, tensor.shape.numpy())
    if not 0 < tensor.size <= _SHOWN:
        return text
    return f"{text} {{{listed(list(map(_item_text, tensor.numpy().ravel())))}}}"


def value_text(value: Any) -> str:
    """What an attribute holds."""
    if isinstance(value, list | tuple):
        return f"[{listed(list(map(value_text, value)))}]"
    if hasattr(value, "tobytes"):  # a tensor; checking its protocol is a hundred times slower
        return tensor_text(value)
    if isinstance(value, onnx.SparseTensorProto):
        return "sparse " + array_text(value.values.data_type, value.dims)
    if isinstance(value, onnx.TypeProto):
        return type_text(value)
    if isinstance(value, onnx.GraphProto | ir.Graph):
        return "a graph"
    return _item_text(np.float32(value) if isinstance(value, float) else value)


def gap_text(old: ir.TensorProtocol, new: ir.TensorProtocol) -> str:
    """How two tensors differ."""
    if old.dtype != new.dtype:
        return "another type"
    if old.shape != new.shape:
        return "another shape"
    if old.dtype == ir.DataType.STRING:
        return "other strings"
    gap = max(map(_largest_gap, _blocks(old), _blocks(new)), default=0.0)
    return f"largest difference {gap:.3g}" if gap else "the same numbers in other bits, as in -0.0"


def _blocks(tensor: ir.TensorProtocol) -> Iterable[np.ndarray]:
    if tensor.dtype.bitwidth < 8:
        return [tensor.numpy()]
    return (np.frombuffer(chunk, tensor.dtype.numpy()) for chunk in blob_of(tensor).chunks())


def _largest_gap(old: np.ndarray, new: np.ndarray) -> float:
    """NaN is infinitely far from any number, and no distance from itself."""
    if old.dtype.kind in "iu":  # exact, where floats would round and signed integers overflow
        gaps = (np.maximum(old, new) - np.minimum(old, new)).view(f"u{old.itemsize}")
        return float(gaps.max(initial=0))
    if old.dtype.kind not in "fc" or old.itemsize < 4:
        old, new = old.astype(np.float32), new.astype(np.float32)
    with np.errstate(all="ignore"):
        gaps = np.abs(old - new)
    gap = gaps.max(initial=0)
    if np.isnan(gap):
        lone = np.isnan(old) != np.isnan(new)
        gap = np.inf if lone.any() else gaps.max(initial=0, where=~np.isnan(gaps))
    return float(gap)


def _element_text(dtype: int) -> str:
    return ir.DataType(dtype).name.lower()


def _dim_text(dim: onnx.TensorShapeProto.Dimension) -> str:
    if dim.HasField("dim_value"):
        return str(dim.dim_value)
    return repr(dim.dim_param) if dim.dim_param.isdigit() else dim.dim_param or "?"


def _item_text(item: object) -> str:
    if isinstance(item, bytes):
        item = item.decode(errors="backslashreplace")
    return f'"{item}"' if isinstance(item, str) else str(item)
