"""What a picture says of a value, a constant and an attribute. Nothing here is escaped."""

import numpy as np
import onnx_ir as ir

from nbpasses.engine.record import NodeSketch, ValueSketch
from nbpasses.io import is_deferred
from nbpasses.views.words import shorten

SMALL = 6  # elements up to which a constant shows its values
_GRAPHS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def type_of(value: ValueSketch, dimension_width: int = 60) -> str:
    """Such as "float[batch,384]", or as much of that as is known."""
    return _type(value.dtype, value.shape, dimension_width)


def _type(dtype: ir.DataType | None, shape: tuple[object, ...] | None, width: int = 60) -> str:
    element = "" if dtype is None else dtype.name.lower()
    if shape is None:
        return element
    sizes = (
        str(size) if isinstance(size, int) else shorten(str(size), width, start=1) for size in shape
    )
    return f"{element}[{','.join(sizes)}]"


def constant(tensor: ir.TensorProtocol) -> str:
    """The values of a small constant, and the type of a large one, whose bytes are not read."""
    if not 0 < tensor.size <= SMALL or len(tensor.shape) > 1 or is_deferred(tensor):
        return _type(tensor.dtype, tuple(tensor.shape))
    array = tensor.numpy()
    return _literal(list(array) if array.ndim else array[()])


def _literal(item: object) -> str:
    if isinstance(item, list | tuple):
        return f"[{', '.join([*map(_literal, item[:8])] + ['…'] * (len(item) > 8))}]"
    if type(item) is float:
        return str(np.float32(item))  # an attribute has 32 bits
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, int | str | np.generic):
        return str(item)
    return constant(item) if isinstance(item, ir.TensorProtocol) else "…"


def attributes(node: NodeSketch) -> list[str]:
    return [f"{attribute.name} = {_attribute(node, attribute)}" for attribute in node.attributes]


def _attribute(node: NodeSketch, attribute: ir.Attr) -> str:
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    if (node.op, attribute.name) == ("Cast", "to") and attribute.value in list(ir.DataType):
        return _type(ir.DataType(attribute.value), None)
    return "{…}" if attribute.type in _GRAPHS else _literal(attribute.value)
