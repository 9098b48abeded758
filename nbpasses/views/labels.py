"""What a picture says of a value, a constant and an attribute. Nothing here is escaped."""

import onnx_ir as ir

from nbpasses.engine.record import NodeSketch, ValueSketch
from nbpasses.io import is_deferred
from nbpasses.views.words import shorten

SMALL = 6  # elements up to which a constant shows its values
_SPELLING = {"float": "float32", "double": "float64"}
_GRAPHS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def type_of(value: ValueSketch, dimension_width: int = 60) -> str:
    """Such as "float32[batch,384]", or as much of that as is known."""
    return _type(value.dtype, value.shape, dimension_width)


def _type(dtype: ir.DataType | None, shape: tuple[object, ...] | None, width: int = 60) -> str:
    element = "" if dtype is None else dtype.name.lower()
    element = _SPELLING.get(element, element)
    if shape is None:
        return element
    sizes = (str(size) if isinstance(size, int) else shorten(str(size), width) for size in shape)
    return f"{element}[{','.join(sizes)}]"


def constant(tensor: ir.TensorProtocol) -> str:
    """The values of a small constant, and the type of a large one, whose bytes are not read."""
    if not 0 < tensor.size <= SMALL or len(tensor.shape) > 1 or is_deferred(tensor):
        return _type(tensor.dtype, tuple(tensor.shape))
    return _literal(tensor.numpy().tolist())


def _literal(item: object) -> str:
    if isinstance(item, list | tuple):
        return f"[{', '.join([*map(_literal, item[:8])] + ['…'] * (len(item) > 8))}]"
    if isinstance(item, float):
        return str(float(f"{item:.6g}"))
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, int | str | complex):
        return str(item)
    return constant(item) if isinstance(item, ir.TensorProtocol) else "…"


def attributes(node: NodeSketch) -> list[str]:
    return [f"{attribute.name} = {_attribute(attribute)}" for attribute in node.attributes]


def _attribute(attribute: ir.Attr) -> str:
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    return "{…}" if attribute.type in _GRAPHS else _literal(attribute.value)
